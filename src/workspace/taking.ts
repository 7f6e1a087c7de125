import { closeSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { AdapterError } from "../errors.js";
import { BlobWriter } from "./blobs.js";
import { type Entry, LEFT_OUT, LINK, SPECIAL } from "./entries.js";
import { chunksOf, Folder } from "./folder.js";
import { RULE_BYTES, Rules } from "./ignoring.js";
import { isTooNew, loadLatest, saveLatest, Watched } from "./latest.js";
import { UPLOAD } from "./leftovers.js";
import { isFolder, look, toBytes } from "./names.js";
import type { Repository } from "./repository.js";
import { withSharedPacks } from "./sharing.js";
import { IndexReader, IndexWriter } from "./stat-index.js";
import { lineOf, stateId } from "./states.js";

/** What lies deeper is left out. The bytes are those of the absolute path, which the system must be able to take. */
export const MAX_DEPTH = 200;
const MAX_PATH_BYTES = process.platform === "linux" ? 4000 : 1000;
/** Git tells times apart by the second, so it could miss a further change to a file that is newer than this. */
const FRESH_MS = 2000;
/** With more fresh files than this, one more walk is cheaper than watching them all from now on. */
const MAX_FRESH = 500;
const LINES_IN_CHUNK = 2000;

/** How a state is taken. */
export interface Taking {
  /** Whether it has all that the last state had, even what the turn has made ignored. */
  endsTurn?: boolean;
  /** Other conversations' repositories for the same folder, or where they would be. */
  others?: () => Promise<string[]>;
}

/** Stores the working folder as it is, and gives the state's id. */
export async function take(repository: Repository, { endsTurn = false, others }: Taking = {}): Promise<string> {
  const latest = await loadLatest(repository);
  let listing = latest && (await latest.holds()) ? latest.listing : undefined;
  const store = async (): Promise<string[]> => {
    const known = latest && (await IndexReader.load(latest.index, repository.pace));
    const walk = new Walk(repository, known, endsTurn);
    listing = await walk.run();
    const packs = await walk.blobs.finish();
    await saveLatest(repository, listing, walk.index, walk.watched);
    return packs;
  };
  if (!listing) await (latest || !others ? store() : withSharedPacks(repository, others, store));
  // The system's clock runs a little ahead of the times that files get, so we ask a file.
  const clock = join(repository.path, "looked");
  await writeFile(clock, "\n");
  return stateId(listing as string, look(clock)?.ctimeNs ?? 0n);
}

/** One pass over the working folder, in git's order. It reads only the files that the last state does not have. */
class Walk {
  readonly blobs: BlobWriter;
  readonly index = new IndexWriter();
  readonly watched = new Watched();
  readonly #repository: Repository;
  readonly #known: IndexReader | undefined;
  readonly #endsTurn: boolean;
  readonly #maxPath: number;
  #entries = 0;
  #newBytes = 0;
  #fresh = 0;

  constructor(repository: Repository, known: IndexReader | undefined, endsTurn: boolean) {
    this.#repository = repository;
    this.#known = known;
    this.#endsTurn = endsTurn;
    this.#maxPath = MAX_PATH_BYTES - Buffer.byteLength(repository.cwd);
    this.blobs = new BlobWriter(repository);
  }

  /** Gives the listing of the working folder. */
  async run(): Promise<string> {
    const { cwd } = this.#repository;
    const rules = await Rules.of(this.#repository, (file) =>
      this.watched.add(toBytes(relative(cwd, file)), look(file)),
    );
    const top = await Folder.at(cwd, (folder) => this.#folder(folder, "", rules, false));
    if (!top?.blob) throw new Error(`${cwd} is not a folder that can be read`);
    return top.blob;
  }

  /** A folder that is `ignored` is entered only for what is tracked in it, or was recorded. */
  async #folder(folder: Folder, path: string, outer: Rules, ignored: boolean): Promise<Entry> {
    const { pace, isOurs } = this.#repository;
    const stats = folder.look();
    this.watched.add(path, stats);
    const names = await folder.names(pace);
    if (!stats || !names) return LEFT_OUT;
    this.#count(names.length);
    const nested = path !== "" && (names.includes(".git") || names.includes(".git/"));
    let rules = nested ? await outer.nested(path) : outer;
    if (names.includes(".gitignore")) {
      this.watched.add(`${path}.gitignore`, folder.look(".gitignore"));
      rules = await rules.with(folder.readSmall(".gitignore", RULE_BYTES));
    }
    const tooDeep = path.split("/").length > MAX_DEPTH;
    const chunks: Buffer[] = [];
    const lines: string[] = [];
    const closeChunk = () => chunks.push(Buffer.from(lines.splice(0).join(""), "latin1"));
    for (const name of names) {
      if (pace.due) await pace.rest();
      const child = path + name;
      if (/^\.git\/?$/i.test(name) || name.startsWith(UPLOAD) || isOurs(child)) continue;
      while (this.#known?.stepTowards(child)) if (pace.due) await pace.rest();
      const matched = (ignored && !nested) || (await rules.matches(name));
      let entry: Entry | undefined = LEFT_OUT;
      if (!tooDeep && child.length <= this.#maxPath && (!matched || (await rules.tracks(name)) || this.#holds(child))) {
        entry = isFolder(name)
          ? await this.#subfolder(folder, name, child, rules.below(name), matched)
          : await this.#file(folder, name, child);
      }
      if (entry && lines.push(lineOf(name, entry)) === LINES_IN_CHUNK) closeChunk();
    }
    closeChunk();
    const size = chunks.reduce((sum, { length }) => sum + length, 0);
    return { mode: Number(stats.mode), blob: (await this.blobs.add(size, chunks)) as string };
  }

  async #subfolder(parent: Folder, name: string, path: string, rules: Rules, ignored: boolean): Promise<Entry> {
    const entry = await parent.enter(name)?.use((folder) => this.#folder(folder, path, rules, ignored));
    if (!entry) this.watched.add(path, parent.look(name));
    return entry ?? LEFT_OUT;
  }

  /** Gives `undefined` if the file has gone. */
  async #file(folder: Folder, name: string, path: string): Promise<Entry | undefined> {
    const stats = folder.look(name);
    if (!stats) return folder.look(".") ? undefined : LEFT_OUT;
    const isLink = stats.isSymbolicLink();
    if (!isLink && !stats.isFile()) return SPECIAL;
    // The times are judged before the file is read, as a change during the read must not go unnoticed.
    const [trusted, fresh] = [!isTooNew(stats), Number(stats.ctimeMs) > Date.now() - FRESH_MS];
    if (fresh && ++this.#fresh < MAX_FRESH) this.watched.add(path, stats);
    else if (fresh && this.#fresh === MAX_FRESH) this.watched.expire();
    const blob =
      this.#known?.blobOf(path, stats) ?? (await (isLink ? this.#link(folder, name) : this.#read(folder, name)));
    if (!blob) {
      this.watched.add(path, stats);
      return LEFT_OUT;
    }
    this.index.add(path, stats, blob, trusted);
    return { mode: isLink ? LINK : Number(stats.mode), blob };
  }

  async #link(folder: Folder, name: string): Promise<string | undefined> {
    // Git refuses to put a link with this name in a tree, so it could have no patch.
    const target = name.toLowerCase() === ".gitmodules" ? undefined : folder.readLink(name);
    return target && this.blobs.add(target.length, [target]);
  }

  async #read(folder: Folder, name: string): Promise<string | undefined> {
    const { maxCheckpointFileBytes, maxCheckpointBytes } = this.#repository.limits;
    const file = folder.openFile(name);
    if (!file) return undefined;
    try {
      const size = Number(file.stats.size);
      if (size > Math.min(maxCheckpointFileBytes, maxCheckpointBytes - this.#newBytes)) return undefined;
      this.#newBytes += size;
      return await this.blobs.add(size, chunksOf(file));
    } finally {
      closeSync(file.fd);
    }
  }

  /** Whether an ignored path stays in because the turn began with it. The next state will leave it out. */
  #holds(path: string): boolean {
    const next = this.#endsTurn ? this.#known?.path : undefined;
    const held = isFolder(path) ? !!next?.startsWith(path) : next === path;
    if (held) this.watched.expire();
    return held;
  }

  #count(entries: number): void {
    const { cwd, limits } = this.#repository;
    this.#entries += entries;
    if (this.#entries <= limits.maxCheckpointFiles) return;
    const message = `${cwd} has more than ${limits.maxCheckpointFiles} files and folders (limits.maxCheckpointFiles). List some in a .gitignore, or raise the limit`;
    throw new AdapterError("LimitExceeded", message, { code: "checkpointFailed" });
  }
}
