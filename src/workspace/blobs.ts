// Bytes go to and from the repository through git's standard streams, so git never opens a file of the agent's.
import { createHash, type Hash } from "node:crypto";
import type { Git, Repository } from "./repository.js";

const WRITTEN_AT_ONCE = 256 * 1024;

/** The hash that gives git's id for a blob of this size, once it has been fed the bytes. */
export const blobHash = (size: number | bigint): Hash => createHash("sha1").update(`blob ${size}\0`);

/** Stores blobs in one new pack. Git skips those that the repository has. */
export class BlobWriter {
  readonly #repository: Repository;
  readonly #git: Git;
  #waiting: Buffer[] = [];
  #waitingBytes = 0;

  constructor(repository: Repository) {
    this.#repository = repository;
    // With no threshold, git would hold a file of many megabytes in memory, several times over.
    const args = ["fast-import", "--quiet", "--depth=0", "--big-file-threshold=4m"];
    this.#git = repository.start(args, { writes: true });
    this.#git.stdout.resume();
  }

  /** Gives the blob's id, or `undefined` if the chunks end early because their file has shrunk. */
  async add(size: number, chunks: Iterable<Buffer>): Promise<string | undefined> {
    const hash = blobHash(size);
    let missing = size;
    this.#hold(Buffer.from(`blob\ndata ${size}\n`));
    for (const chunk of chunks) {
      hash.update(chunk);
      missing -= chunk.length;
      if (this.#hold(chunk)) await this.#flush();
    }
    // Git waits for the size that it was promised.
    for (let due = missing; due > 0; due -= WRITTEN_AT_ONCE) {
      if (this.#hold(Buffer.alloc(Math.min(due, WRITTEN_AT_ONCE)))) await this.#flush();
    }
    return missing === 0 ? hash.digest("hex") : undefined;
  }

  /** Makes the blobs part of the repository, and gives the names of the new files. */
  async finish(): Promise<string[]> {
    await this.#flush();
    this.#git.stdin.end();
    const error = await this.#git.ended;
    if (error) throw error;
    return this.#repository.keepPacks();
  }

  /** True once enough waits to be worth a write. */
  #hold(chunk: Buffer): boolean {
    this.#waiting.push(chunk);
    this.#waitingBytes += chunk.length;
    return this.#waitingBytes >= WRITTEN_AT_ONCE;
  }

  async #flush(): Promise<void> {
    const bytes = Buffer.concat(this.#waiting);
    [this.#waiting, this.#waitingBytes] = [[], 0];
    const failure = await new Promise((resolve) => this.#git.stdin.write(bytes, resolve));
    if (failure) throw (await this.#git.ended) ?? failure;
    if (this.#repository.pace.due) await this.#repository.pace.rest();
  }
}

/** Reads blobs, one at a time, from one git that starts with the first. */
export class BlobReader {
  readonly #repository: Repository;
  #git: (Git & { chunks: AsyncIterator<Buffer> }) | undefined;
  #unread: Buffer = Buffer.alloc(0);

  constructor(repository: Repository) {
    this.#repository = repository;
  }

  /** Hands a blob to `take` in pieces. False if the repository does not have it. */
  async copy(blob: string, take: (chunk: Buffer) => void): Promise<boolean> {
    if (!this.#git) {
      const git = this.#repository.start(["cat-file", "--batch"]);
      this.#git = { ...git, chunks: git.stdout[Symbol.asyncIterator]() };
    }
    this.#git.stdin.write(`${blob}\n`);
    while (!this.#unread.includes("\n")) await this.#readMore();
    const heading = this.#take(this.#unread.indexOf("\n") + 1).toString();
    const size = /^\w+ blob (\d+)\n$/.exec(heading)?.[1];
    if (size === undefined) return false;
    // A newline follows the bytes.
    for (let due = Number(size) + 1; due > 0; ) {
      if (this.#unread.length === 0) await this.#readMore();
      const chunk = this.#take(due);
      due -= chunk.length;
      take(due === 0 ? chunk.subarray(0, -1) : chunk);
    }
    return true;
  }

  async read(blob: string): Promise<Buffer | undefined> {
    const chunks: Buffer[] = [];
    return (await this.copy(blob, (chunk) => chunks.push(chunk))) ? Buffer.concat(chunks) : undefined;
  }

  #take(bytes: number): Buffer {
    const taken = this.#unread.subarray(0, bytes);
    this.#unread = this.#unread.subarray(bytes);
    return taken;
  }

  async #readMore(): Promise<void> {
    const next = await this.#git?.chunks.next();
    if (!next || next.done) throw (await this.#git?.ended) ?? new Error("git cat-file ended early");
    this.#unread = Buffer.concat([this.#unread, next.value]);
  }
}
