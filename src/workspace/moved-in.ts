// A file that was moved in from an ignored place, or from outside the folder, looks like a new one. But no state holds
// its earlier self, so undoing its arrival would delete the only copy. It is told by being older than the last look.
import { lstatSync, type Stats } from "node:fs";
import { join } from "node:path";
import { look, onDisk } from "./names.js";
import type { Repository } from "./repository.js";

/** A path, and the identity of the file that was there. */
export type MovedIn = [path: string, identity: string];

/** What stays the same when a file is renamed or edited in place. */
export const identityOf = (stats: Stats): string => `${stats.ino} ${stats.birthtimeMs}`;

/** Notes that the folder has been looked at. A file's time is used, as the system's clock runs ahead of that. */
export const noteLook = (repository: Repository): void => repository.write("looked", "");

/** Those of the files that were there at the last look, and are none of the `known` ones that `index` holds. */
export async function findMovedIn(
  repository: Repository,
  files: [string, Stats][],
  known: Set<string>,
  index: string,
): Promise<MovedIn[]> {
  const lookedAt = look(join(repository.path, "looked"))?.mtimeMs ?? 0;
  // A file system that keeps no time of birth gives 0.
  const old = files.filter(
    ([path, { birthtimeMs, mtimeMs, nlink }]) =>
      birthtimeMs > 0 && birthtimeMs < lookedAt && nlink === 1 && (mtimeMs < lookedAt || !known.has(path)),
  );
  if (old.length === 0) return [];
  const listing = (await repository.git(["ls-files", "--debug"], { index })).toString("latin1");
  const inodes = new Set(listing.match(/(?<=\tino: )\d+/g));
  // Git for Windows keeps none.
  if (inodes.has("0")) return [];
  return old.flatMap<MovedIn>(([path, stats]) => {
    const { ino = 0n } = lstatSync(onDisk(repository.cwd, path), { bigint: true, throwIfNoEntry: false }) ?? {};
    return inodes.has(String(BigInt.asUintN(32, ino))) ? [] : [[path, identityOf(stats)]];
  });
}
