import { createHash } from "node:crypto";
import {
  chmodSync,
  lchownSync,
  mkdirSync,
  readdirSync,
  renameSync,
  rmdirSync,
  type Stats,
  symlinkSync,
  unlinkSync,
} from "node:fs";
import { open } from "node:fs/promises";
import { hasCode, isFolder, look, onDisk, parentsOf } from "./names.js";
import { entryAt, type Plan, reach } from "./planning.js";
import type { Repository } from "./repository.js";
import { type Difference, type Entry, isSame, LINK } from "./states.js";

const OWNER = 0o700;

const folderOf = (path: string): string => parentsOf(path).at(-1) ?? "";

/** Carries out a plan, and gives the files that it had to leave. Each file changes in one step, or not at all. */
export async function restore(repository: Repository, plan: Plan): Promise<string[]> {
  const { cwd } = repository;
  const { files } = plan;
  const folders = [...plan.folders, ...readOnlyFolders(cwd, plan)];
  const left = [...plan.conflicts.keys()];
  // Making the plan took time, so each file gets another look just before it is changed.
  const isAsLeft = async ({ path, to }: Difference) => isSame(await entryAt(cwd, path), to);
  // What we may not change would be refused at every try, and so is left.
  const each = async (changes: Difference[], change: (difference: Difference) => unknown): Promise<void> => {
    for (const difference of changes) {
      try {
        await change(difference);
      } catch (error) {
        if (!hasCode(error, "EACCES", "EPERM", "EROFS")) throw error;
        if (!isFolder(difference.path)) left.push(difference.path);
      }
    }
  };

  // A read-only folder must open before its files can change.
  await each(folders, ({ path, from, to }) => {
    if (to && reach(cwd, path)?.mode === to.mode) chmodSync(onDisk(cwd, path), (from ?? to).mode | OWNER);
  });
  await each(files, async (file) => {
    if (file.from) return;
    if (await isAsLeft(file)) unlinkSync(onDisk(cwd, file.path));
    else left.push(file.path);
  });
  await each(folders.toReversed(), ({ path, from }) => {
    if (!from && reach(cwd, path)?.isDirectory()) removeIfEmpty(onDisk(cwd, path));
  });
  await each(folders, ({ path, from, to }) => {
    if (from && !to && makeParents(cwd, path) && !look(onDisk(cwd, path))) {
      makeFolder(cwd, path, OWNER);
      chmodSync(onDisk(cwd, path), from.mode | OWNER);
    }
  });
  await each(files, async (file) => {
    if (!file.from || (!file.to && isSame(await entryAt(cwd, file.path), file.from))) return;
    if (!(await putBack(repository, file.path, file.from, () => isAsLeft(file)))) left.push(file.path);
  });
  await each(folders.toReversed(), ({ path, from }) => {
    if (from && reach(cwd, path)?.mode === (from.mode | OWNER)) chmodSync(onDisk(cwd, path), from.mode);
  });
  return left.sort();
}

/** The read-only folders that hold a file of the plan, and that are to end as they are now. */
function readOnlyFolders(cwd: string, { files, folders }: Plan): Difference[] {
  const parents = new Set(files.map(({ path }) => folderOf(path)));
  for (const { path } of folders) parents.delete(path);
  return [...parents].flatMap((path) => {
    const stats = reach(cwd, path);
    if (!stats?.isDirectory() || (stats.mode & OWNER) === OWNER) return [];
    const entry = { mode: stats.mode, blob: "" };
    return { path, from: entry, to: entry };
  });
}

/** Writes a draft beside the file and renames it, so nothing is written through a link, hard or symbolic. */
async function putBack(
  repository: Repository,
  path: string,
  { mode, blob }: Entry,
  isAsLeft: () => Promise<boolean>,
): Promise<boolean> {
  const { cwd } = repository;
  if (!makeParents(cwd, path)) return false;
  // The name is the same each time, so a draft that a crash left is cleared by the next try.
  const name = `.codex-host-${createHash("sha256").update(path).digest("hex").slice(0, 16)}`;
  const folder = folderOf(path);
  const [place, draft] = [onDisk(cwd, path), onDisk(cwd, folder + name)];
  if (look(draft)) unlinkSync(draft);
  try {
    if (mode === LINK) {
      symlinkSync(await repository.git(["cat-file", "blob", blob]), draft);
      handOver(draft, look(place) ?? look(onDisk(cwd, folder)));
    } else {
      const file = await open(draft, "wx", 0o600);
      try {
        await repository.git(["cat-file", "blob", blob], { into: file.fd });
        handOver(draft, look(place) ?? look(onDisk(cwd, folder)));
        await file.chmod(mode);
      } finally {
        await file.close();
      }
    }
    if (!(await isAsLeft())) return false;
    if (look(place)?.isDirectory() && !removeEmptyTree(cwd, `${path}/`)) return false;
    renameSync(draft, place);
    return true;
  } finally {
    if (look(draft)) unlinkSync(draft);
  }
}

/** False if something other than a folder is in the way. */
function makeParents(cwd: string, path: string): boolean {
  return parentsOf(path).every((folder) => {
    const stats = look(onDisk(cwd, folder));
    if (!stats) makeFolder(cwd, folder);
    return !stats || stats.isDirectory();
  });
}

function makeFolder(cwd: string, path: string, mode?: number): void {
  mkdirSync(onDisk(cwd, path), mode);
  handOver(onDisk(cwd, path), look(onDisk(cwd, folderOf(path))));
}

/** What root makes would be root's, so it gets the owner of what it replaces, or of its folder. */
function handOver(place: Buffer, like: Stats | undefined): void {
  if (like && process.getuid?.() === 0) lchownSync(place, like.uid, like.gid);
}

function removeEmptyTree(cwd: string, folder: string): boolean {
  const entries = readdirSync(onDisk(cwd, folder), { withFileTypes: true, encoding: "latin1" });
  const emptied = entries.every((entry) => entry.isDirectory() && removeEmptyTree(cwd, `${folder}${entry.name}/`));
  return emptied && removeIfEmpty(onDisk(cwd, folder));
}

function removeIfEmpty(folder: Buffer): boolean {
  try {
    rmdirSync(folder);
    return true;
  } catch (error) {
    if (!hasCode(error, "ENOTEMPTY", "EEXIST")) throw error;
    return false;
  }
}
