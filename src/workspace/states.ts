// A state is a tree of listings, one blob for each folder, so two states share all that is the same in them. A listing
// has "MODE BLOB NAME" and a zero byte for each child, in git's order. Git's own trees would not do: they hold neither
// permissions, nor empty folders, nor what was left out.
// A state's id is "2:LISTING:TIME", where 2 is the format and the time is the file system's, in nanoseconds.
import { AdapterError } from "../errors.js";
import { BlobReader } from "./blobs.js";
import { type Difference, type Entry, isSame, LEFT_OUT, SPECIAL } from "./entries.js";
import { listingsOfFormat1 } from "./format-1.js";
import { isFolder, unpacked } from "./names.js";
import type { Repository } from "./repository.js";

const ID = /^2:([0-9a-f]{40}):(\d+)$/;

/** The id of the state with this listing, taken at this time. */
export const stateId = (listing: string, time: bigint): string => `2:${listing}:${time}`;

/** An entry as a line of its folder's listing. */
export const lineOf = (name: string, { mode, blob }: Entry): string => `${mode.toString(8)} ${blob} ${name}\0`;

/** When a state was taken. One in format 1 does not say. */
export function timeOf(id: string | undefined): bigint | undefined {
  const time = ID.exec(id ?? "")?.[2];
  return time === undefined ? undefined : BigInt(time);
}

/** A state's folder, as an iterator over its children. */
type Listing = Iterator<[name: string, entry: Entry], undefined>;

/** The stored states of one repository. */
export class States {
  readonly repository: Repository;
  readonly blobs: BlobReader;
  /** The listings that were made up from states in format 1. */
  readonly #converted = new Map<string, [string, Entry][]>();

  constructor(repository: Repository) {
    this.repository = repository;
    this.blobs = new BlobReader(repository);
  }

  /**
   * What differs between two states, in git's order. A folder's entries have no `blob` here. Of a path that either
   * state left out nothing is known, so it goes to `unknown` instead. The second state may be another repository's.
   */
  async differences(
    before: string,
    after: string,
    unknown: (difference: Difference) => void = () => {},
    other: States = this,
  ): Promise<Difference[]> {
    const { pace } = this.repository;
    const found: Difference[] = [];
    const compare = async (folder: string, old: string | undefined, now: string | undefined): Promise<void> => {
      if (old === now) return;
      const [olds, nows] = [await this.#list(old), await other.#list(now)];
      for (let [a, b] = [olds.next().value, nows.next().value]; a || b; ) {
        const name = a && (!b || a[0] <= b[0]) ? a[0] : (b?.[0] as string);
        let [from, to] = [a?.[0] === name ? a[1] : undefined, b?.[0] === name ? b[1] : undefined];
        if (from) a = olds.next().value;
        if (to) b = nows.next().value;
        if (pace.due) await pace.rest();
        if (isSame(from, to)) continue;
        const path = folder + name;
        if (from?.blob === "" || to?.blob === "") unknown({ path, from, to });
        if (isSame(from, LEFT_OUT) || isSame(to, LEFT_OUT)) continue;
        [from, to] = [from, to].map((entry) => (isSame(entry, SPECIAL) ? undefined : entry));
        if (!isFolder(name)) {
          if (from || to) found.push({ path, from, to });
          continue;
        }
        if (from?.mode !== to?.mode)
          found.push({ path, from: from && { ...from, blob: "" }, to: to && { ...to, blob: "" } });
        await compare(path, from?.blob, to?.blob);
      }
    };
    await compare("", await this.#top(before), await other.#top(after));
    return found;
  }

  /** All that some states left out. */
  async leftOut(ids: string[]): Promise<Set<string>> {
    const [found, seen] = [new Set<string>(), new Set<string>()];
    const visit = async (folder: string, blob: string): Promise<void> => {
      if (seen.has(blob + folder)) return;
      seen.add(blob + folder);
      const listing = await this.#list(blob);
      await this.repository.pace.each({ [Symbol.iterator]: () => listing }, ([name, entry]) => {
        if (isSame(entry, LEFT_OUT)) return found.add(folder + name);
        return isFolder(name) && visit(folder + name, entry.blob);
      });
    };
    for (const id of ids) await visit("", await this.#top(id));
    return found;
  }

  async #top(id: string): Promise<string> {
    const listing = ID.exec(id)?.[1];
    if (listing) return listing;
    if (Number.parseInt(/^\d+:/.exec(id)?.[0] ?? "", 10) > 2)
      throw new Error("a newer codex-host took this checkpoint. Upgrade to use it");
    if (!this.#converted.has(id) && !(await listingsOfFormat1(this.repository, id, this.#converted))) this.missing();
    return id;
  }

  async #list(blob: string | undefined): Promise<Listing> {
    const converted = blob === undefined ? [] : this.#converted.get(blob);
    return converted?.values() ?? this.#parse((await this.blobs.read(blob as string)) ?? this.missing());
  }

  *#parse(listing: Buffer): Listing {
    for (const line of unpacked(listing)) {
      const [, mode, blob, name] = /^([0-7]+) ([0-9a-f]{40}|) ((?!(?:\.|\.\.|\.git)\/?$)[^/]+\/?)$/i.exec(line) ?? [];
      if (!mode || blob === undefined || !name)
        throw new Error(`the checkpoints in ${this.repository.path} are damaged`);
      yield [name, { mode: Number.parseInt(mode, 8), blob }];
    }
  }

  /** Throws the error for a state, or a part of one, that the repository does not have. */
  missing(): never {
    const message = `a checkpoint is not in ${this.repository.path}: it was deleted, or taken on another machine. Rewind without files`;
    throw new AdapterError("InvalidArgument", message, { code: "checkpointMissing" });
  }
}
