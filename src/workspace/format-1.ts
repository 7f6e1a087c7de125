// Reads a state in format 1: a JSON file under states/, named by its hash, that refers to a git tree.
import { createHash } from "node:crypto";
import { constants } from "node:fs";
import { type Entry, LEFT_OUT } from "./entries.js";
import { folderOf, isFolder, unpacked } from "./names.js";
import type { Repository } from "./repository.js";

interface Manifest {
  version: 1;
  tree: string;
  /** The permissions of the files that have neither 644 nor 755. */
  permissions: [string, number][];
  folders: [string, number][];
  leftOut: string[];
}

/** Adds the state's listings, each under its id and its folder's path. False if the state is missing or damaged. */
export async function listingsOfFormat1(
  repository: Repository,
  id: string,
  listings: Map<string, [string, Entry][]>,
): Promise<boolean> {
  const text = /^[0-9a-f]{64}$/.test(id) ? repository.read(`states/${id}`) : undefined;
  if (text === undefined || createHash("sha256").update(text).digest("hex") !== id) return false;
  const { pace } = repository;
  const manifest: Manifest = JSON.parse(text);
  const permissions = new Map(manifest.permissions);
  const entries = new Map<string, Entry>();
  for (const [path, mode] of manifest.folders) entries.set(path, { mode: constants.S_IFDIR | mode, blob: id + path });
  await pace.each(unpacked(await repository.git(["ls-tree", "-r", "-z", manifest.tree])), (line) => {
    // A line is "MODE blob HASH\tPATH", and all before the path has a fixed width.
    const path = line.slice(53);
    const own = permissions.get(path);
    const mode = own === undefined ? Number.parseInt(line.slice(0, 6), 8) : constants.S_IFREG | own;
    entries.set(path, { mode, blob: line.slice(12, 52) });
  });
  for (const path of manifest.leftOut) entries.set(path, LEFT_OUT);
  listings.set(id, []);
  await pace.each(await pace.sorted([...entries.keys()]), (path) => {
    if (/(^|\/)(\.\.|\.git)(\/|$)/i.test(path)) throw new Error(`the checkpoints in ${repository.path} are damaged`);
    if (isFolder(path)) listings.set(id + path, []);
    listings.get(id + folderOf(path))?.push([path.slice(folderOf(path).length), entries.get(path) as Entry]);
  });
  return true;
}
