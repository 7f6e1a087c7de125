import { createHash } from "node:crypto";
import { constants } from "node:fs";
import { AdapterError } from "../errors.js";
import type { MovedIn } from "./moved-in.js";
import { parentsOf, unpacked } from "./names.js";
import type { Repository } from "./repository.js";

/** A state as it is stored: git's tree, and what a tree cannot hold. Its id is the hash of this. */
export interface Manifest {
  version: 1;
  tree: string;
  /** The permissions of the files that have neither 644 nor 755. */
  permissions: [string, number][];
  folders: [string, number][];
  leftOut: string[];
  /** The files that came, since the look before, from where no state has them. */
  movedIn?: MovedIn[];
}

/** One version of a file, link or folder. `mode` has the type and the permissions; a folder has an empty `blob`. */
export interface Entry {
  mode: number;
  blob: string;
}

/** How a path differs between two states. A side on which it does not exist is `undefined`. */
export interface Difference {
  path: string;
  from: Entry | undefined;
  to: Entry | undefined;
}

export const LINK = 0o120000;

const hashOf = (text: string) => createHash("sha256").update(text).digest("hex");

export const isSame = (a: Entry | undefined, b: Entry | undefined): boolean =>
  a?.mode === b?.mode && a?.blob === b?.blob;

export function saveState(repository: Repository, manifest: Manifest): string {
  const text = JSON.stringify(manifest);
  const id = hashOf(text);
  repository.write(`states/${id}`, text);
  return id;
}

/** The stored text of a state, if it is there and whole. */
export function storedState(repository: Repository, id: string): string | undefined {
  const text = /^[0-9a-f]{64}$/.test(id) ? repository.read(`states/${id}`) : undefined;
  return text !== undefined && hashOf(text) === id ? text : undefined;
}

export function manifestOf(repository: Repository, id: string): Manifest {
  const text = storedState(repository, id);
  if (text === undefined) {
    const message = `the checkpoint ${JSON.stringify(id)} is not in ${repository.path}: it was deleted, or taken on another machine. Rewind without files`;
    throw new AdapterError("InvalidArgument", message, { code: "checkpointMissing" });
  }
  const manifest: Manifest = JSON.parse(text);
  if (manifest.version !== 1) throw new Error("a newer codex-host took this checkpoint. Upgrade to use it");
  return manifest;
}

/** What differs between two states, in git's order. Of a path that either left out nothing is known, so it is skipped. */
export async function differences(repository: Repository, before: string, after: string): Promise<Difference[]> {
  const old = manifestOf(repository, before);
  if (before === after) return [];
  const now = manifestOf(repository, after);
  const [from, to] = await Promise.all([entriesOf(repository, old), entriesOf(repository, now)]);
  const leftOut = new Set([...old.leftOut, ...now.leftOut]);
  return Array.from(new Set([...from.keys(), ...to.keys()]))
    .filter((path) => !isSame(from.get(path), to.get(path)))
    .filter((path) => ![path, ...parentsOf(path)].some((each) => leftOut.has(each)))
    .sort()
    .map((path) => {
      if (/(^|\/)(\.\.|\.git)(\/|$)/i.test(path)) throw new Error(`the checkpoints in ${repository.path} are damaged`);
      return { path, from: from.get(path), to: to.get(path) };
    });
}

async function entriesOf(repository: Repository, manifest: Manifest): Promise<Map<string, Entry>> {
  const entries = new Map(manifest.folders.map(([path, mode]) => [path, { mode: constants.S_IFDIR | mode, blob: "" }]));
  const permissions = new Map(manifest.permissions);
  for (const line of unpacked(await repository.git(["ls-tree", "-r", "-z", manifest.tree]))) {
    // A line is "MODE blob HASH\tPATH", and all before the path has a fixed width.
    const path = line.slice(53);
    const own = permissions.get(path);
    const mode = own === undefined ? Number.parseInt(line.slice(0, 6), 8) : constants.S_IFREG | own;
    entries.set(path, { mode, blob: line.slice(12, 52) });
  }
  return entries;
}
