// What lets the next state be taken without reading every file. If it is lost, all are read again.
import { randomUUID } from "node:crypto";
import { type BigIntStats, lstatSync } from "node:fs";
import { readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { ifReachable, look, toBytes, unpacked, withoutSlash } from "./names.js";
import type { Repository } from "./repository.js";
import type { IndexWriter } from "./stat-index.js";

/** The file `latest` is this as JSON, and then each watched path and its stamp. A zero byte ends each of them. */
interface Heading {
  version: 2;
  /** The working folder and the limits. With others, the same files would give another state. */
  terms: string;
  listing: string;
  index: string;
}

/** The latest state. `index` is the file with the sizes and times of its files. */
export interface Latest {
  listing: string;
  index: string;
  /** Whether the folder is still in this state. That takes one run of git, and a look at each watched path. */
  holds(): Promise<boolean>;
}

/** After this long we stop waiting for git, and look at every file ourselves. */
const PATIENCE_MS = 10_000;
const STAMPS_IN_CHUNK = 2000;

const termsOf = ({ cwd, limits }: Repository): string =>
  [cwd, limits.maxCheckpointFileBytes, limits.maxCheckpointBytes, limits.maxCheckpointFiles].join();
/** Watched paths are many, so they are looked at without big integers. The time is in whole milliseconds. */
const stampOf = (stats: { ino: number | bigint; ctimeMs: number | bigint } | undefined): string =>
  stats ? `${Number(stats.ino)} ${Math.floor(Number(stats.ctimeMs))}` : "none";

/** Whether something changed so lately that another change could get the same time. */
export function isTooNew({ ctimeNs, ctimeMs }: BigIntStats): boolean {
  const tickMs = ctimeNs % 10_000_000n === 0n ? 2000 : 20;
  return Number(ctimeMs) > Date.now() - tickMs;
}

/** The paths whose changes git would not see: folders, files with rules, and files that git cannot tell by time. */
export class Watched {
  readonly #chunks: Buffer[] = [];
  #stamps: string[] = [];

  /** The path of a file outside the working folder starts with "..". */
  add(path: string, stats: BigIntStats | undefined): void {
    this.#stamps.push(`${withoutSlash(path)}\0${stats && isTooNew(stats) ? "unknown" : stampOf(stats)}\0`);
    if (this.#stamps.length === STAMPS_IN_CHUNK) this.chunks();
  }

  /** Makes the next state walk the folder, even if nothing changes. */
  expire(): void {
    this.#stamps.push("\0unknown\0");
  }

  chunks(): Buffer[] {
    this.#chunks.push(Buffer.from(this.#stamps.join(""), "latin1"));
    this.#stamps = [];
    return this.#chunks;
  }
}

/** Reads what the latest state left behind. It gives nothing if that is missing, damaged or made on other terms. */
export async function loadLatest(repository: Repository): Promise<Latest | undefined> {
  try {
    const file = join(repository.path, "latest");
    if (!look(file)?.isFile()) return undefined;
    const bytes = await readFile(file);
    const end = bytes.indexOf(0);
    const { version, terms, listing, index: name }: Heading = JSON.parse(bytes.toString("utf8", 0, end));
    const index = join(repository.path, "indexes", basename(name));
    if (version !== 2 || terms !== termsOf(repository) || !look(index)?.isFile()) return undefined;
    return { listing, index, holds: () => holds(repository, index, bytes.subarray(end + 1)) };
  } catch {
    return undefined;
  }
}

/** Stores a state as the latest, and deletes the index of the one before. */
export async function saveLatest(
  repository: Repository,
  listing: string,
  files: IndexWriter,
  watched: Watched,
): Promise<void> {
  const heading: Heading = { version: 2, terms: termsOf(repository), listing, index: randomUUID() };
  const [index, latest, indexes] = [repository.draft(), repository.draft(), join(repository.path, "indexes")];
  await files.save(index, repository.pace);
  await writeFile(latest, [`${JSON.stringify(heading)}\0`, ...watched.chunks()], { flag: "wx" });
  // Replacing or deleting a large file can wait for the disk, so these calls are asynchronous.
  await rename(index, join(indexes, heading.index));
  await rename(latest, join(repository.path, "latest"));
  for (const name of await readdir(indexes)) if (name !== heading.index) await rm(join(indexes, name), { force: true });
}

/** Whether the folder is unchanged. These checks may follow a link that the agent has just made, which is safe, as they can only cause a full walk. */
async function holds(repository: Repository, index: string, watched: Buffer): Promise<boolean> {
  const { cwd, pace } = repository;
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(), PATIENCE_MS);
  try {
    const run = { workTree: cwd, index, input: "", signal: stop.signal };
    const git = repository.start(["diff-files", "--quiet", "--ignore-submodules"], run);
    git.stdout.resume();
    const [top, stamps] = [toBytes(cwd), unpacked(watched)];
    for (const path of stamps) {
      const stats = ifReachable(() => lstatSync(Buffer.from(`${top}/${path}`, "latin1"), { throwIfNoEntry: false }));
      if (stampOf(stats) !== stamps.next().value) return false;
      if (pace.due) await pace.rest();
    }
    return (await git.ended) === undefined;
  } finally {
    clearTimeout(timer);
    stop.abort();
  }
}
