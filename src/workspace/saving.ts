// Nothing is deleted from a working folder. It is moved to a folder of ours, under the same relative path.
import {
  closeSync,
  fchmodSync,
  openSync,
  realpathSync,
  renameSync,
  symlinkSync,
  unlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { chunksOf, Folder } from "./folder.js";
import { hasCode, look, toBytes } from "./names.js";
import type { Repository } from "./repository.js";

/** Whether a file with this path has been saved. */
export function isSaved(saved: string, path: string): boolean {
  return look(Buffer.from(toBytes(join(saved, "/")) + path, "latin1"))?.isDirectory() === false;
}

/** Moves what has a name in `folder`, whatever it is by now, to `path` in `saved`. False if it is still there. */
export async function save(
  repository: Repository,
  saved: string,
  folder: Folder,
  name: string,
  path: string,
): Promise<boolean> {
  const moveInto = async (into: Folder, [wanted = "", ...rest]: string[]): Promise<boolean | undefined> => {
    // A name is taken if turns ran in two folders, or if a crash cut off an earlier try.
    const fits = (each: string) => (rest.length > 0 ? into.look(each)?.isDirectory() !== false : !into.look(each));
    let free = wanted;
    for (let count = 1; !fits(free); count++) free = `${wanted.slice(0, 240)}~${count}`;
    if (rest.length > 0) return into.inside(free, (inner) => moveInto(inner, rest), 0o700);
    try {
      renameSync(folder.place(name), into.place(free));
      return true;
    } catch (error) {
      if (hasCode(error, "EXDEV")) return moveByCopy(repository, folder, name, into.place(free));
      if (hasCode(error, "ENOENT")) return !folder.look(name);
      throw error;
    }
  };
  return (await Folder.at(realpathSync.native(saved), (top) => moveInto(top, path.split("/")))) ?? false;
}

/** Between two file systems. The original goes only if it has not changed during the copy. */
async function moveByCopy(repository: Repository, folder: Folder, name: string, to: Buffer): Promise<boolean> {
  const stats = folder.look(name);
  if (!stats || stats.isDirectory()) return !stats;
  const [target, file] = [folder.readLink(name), folder.openFile(name)];
  if (file) {
    const draft = repository.draft();
    let copy: number | undefined;
    try {
      copy = openSync(draft, "wx", 0o600);
      await repository.pace.each(chunksOf(file), (chunk) => writeFileSync(copy as number, chunk));
      fchmodSync(copy, Number(stats.mode) & 0o777);
    } finally {
      closeSync(file.fd);
      if (copy !== undefined) closeSync(copy);
    }
    renameSync(draft, to);
  } else if (target) symlinkSync(target, to);
  else if (stats.isFile() || stats.isSymbolicLink()) return false;
  const now = folder.look(name);
  if (now?.ino !== stats.ino || now.ctimeNs !== stats.ctimeNs) return !now;
  unlinkSync(folder.place(name));
  return true;
}
