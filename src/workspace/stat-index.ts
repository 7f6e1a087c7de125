// The size, times and blob of each recorded file, in git's index format (version 2). We write it, so that git need not
// read the files. `git diff-files` can then say whether any has changed, several times faster than Node could.
import { createHash } from "node:crypto";
import type { BigIntStats } from "node:fs";
import { readFile, utimes, writeFile } from "node:fs/promises";
import type { Pace } from "./pace.js";

const HEADER_BYTES = 12;
/** An entry is ten 32-bit numbers, the blob's id, the path's length and the path. */
const [BLOB_AT, LENGTH_AT, PATH_AT] = [40, 60, 62];
const HASH_BYTES = 20;
const CHUNK_BYTES = 256 * 1024;
const SECOND = 1_000_000_000n;

const entryBytes = (pathBytes: number): number => (PATH_AT + pathBytes + 8) & ~7;

function numbersOf(stats: BigIntStats): number[] {
  const { ctimeNs, mtimeNs, dev, ino, uid, gid, size } = stats;
  const mode = stats.isSymbolicLink() ? 0o120000n : stats.mode & 0o100n ? 0o100755n : 0o100644n;
  const all = [ctimeNs / SECOND, ctimeNs % SECOND, mtimeNs / SECOND, mtimeNs % SECOND, dev, ino, mode, uid, gid, size];
  return all.map((value) => Number(BigInt.asUintN(32, value)));
}

/** Builds an index. Paths must be added in order. */
export class IndexWriter {
  readonly #full: Buffer[] = [];
  #chunk = Buffer.alloc(CHUNK_BYTES);
  #used = 0;
  #count = 0;

  /** Without `trusted`, the file will count as changed, whatever its times. */
  add(path: string, stats: BigIntStats, blob: string, trusted: boolean): void {
    if (this.#used + entryBytes(path.length) > CHUNK_BYTES) {
      this.#full.push(this.#chunk.subarray(0, this.#used));
      [this.#chunk, this.#used] = [Buffer.alloc(CHUNK_BYTES), 0];
    }
    const [chunk, start] = [this.#chunk, this.#used];
    for (const [place, value] of numbersOf(stats).entries()) chunk.writeUInt32BE(value, start + 4 * place);
    if (!trusted) chunk.writeUInt32BE(0, start);
    chunk.write(blob, start + BLOB_AT, "hex");
    chunk.writeUInt16BE(path.length, start + LENGTH_AT);
    chunk.write(path, start + PATH_AT, "latin1");
    this.#used += entryBytes(path.length);
    this.#count++;
  }

  async save(file: string, pace: Pace): Promise<void> {
    const header = Buffer.from("DIRC\0\0\0\x02\0\0\0\0", "latin1");
    header.writeUInt32BE(this.#count, 8);
    const chunks = [header, ...this.#full, this.#chunk.subarray(0, this.#used)];
    const hash = createHash("sha1");
    await pace.each(chunks, (chunk) => hash.update(chunk));
    await writeFile(file, [...chunks, hash.digest()], { flag: "wx" });
    // Git opens each file that is as new as the index, unless the index has no time at all.
    await utimes(file, 0, 0);
  }
}

/** Goes through an index, in step with a walk of the folder. */
export class IndexReader {
  readonly #bytes: Buffer;
  #start = HEADER_BYTES;
  #path: string | undefined;

  private constructor(bytes: Buffer) {
    this.#bytes = bytes;
    this.#path = this.#pathHere();
  }

  /** Gives `undefined` if the file is missing or damaged. */
  static async load(file: string, pace: Pace): Promise<IndexReader | undefined> {
    const bytes = await readFile(file).catch(() => Buffer.alloc(0));
    const body = bytes.subarray(0, -HASH_BYTES);
    const hash = createHash("sha1");
    for (let start = 0; start < body.length; start += CHUNK_BYTES) {
      hash.update(body.subarray(start, start + CHUNK_BYTES));
      if (pace.due) await pace.rest();
    }
    return hash.digest().equals(bytes.subarray(-HASH_BYTES)) ? new IndexReader(body) : undefined;
  }

  /** The path that the reader has come to, unless it is at the end. */
  get path(): string | undefined {
    return this.#path;
  }

  /** Moves one entry on if the reader is still before this path, and says whether it did. */
  stepTowards(path: string): boolean {
    if (this.#path === undefined || this.#path >= path) return false;
    this.#start += entryBytes(this.#path.length);
    this.#path = this.#pathHere();
    return true;
  }

  /** The blob of a file, if the reader has come to it and it is unchanged. */
  blobOf(path: string, stats: BigIntStats): string | undefined {
    if (this.#path !== path) return undefined;
    const [bytes, start] = [this.#bytes, this.#start];
    const same = numbersOf(stats).every((value, place) => bytes.readUInt32BE(start + 4 * place) === value);
    return same ? bytes.toString("hex", start + BLOB_AT, start + LENGTH_AT) : undefined;
  }

  #pathHere(): string | undefined {
    const [bytes, start] = [this.#bytes, this.#start];
    if (start >= bytes.length) return undefined;
    return bytes.toString("latin1", start + PATH_AT, start + PATH_AT + bytes.readUInt16BE(start + LENGTH_AT));
  }
}
