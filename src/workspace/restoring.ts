import { createHash } from "node:crypto";
import {
  chmodSync,
  closeSync,
  fchmodSync,
  mkdirSync,
  openSync,
  renameSync,
  rmdirSync,
  symlinkSync,
  unlinkSync,
  writeFileSync,
} from "node:fs";
import { type Difference, type Entry, isSame, LINK } from "./entries.js";
import type { Folder } from "./folder.js";
import { folderOf, hasCode, isFolder } from "./names.js";
import { entryIn, type Plan, type Target } from "./planning.js";
import { save } from "./saving.js";
import type { States } from "./states.js";

const OWNER = 0o700;

/**
 * Carries out a plan, with the files' contents from `source`, and gives the files that it had to leave. What it removes
 * or replaces goes to the folder `saved`.
 */
export async function restore(target: Target, plan: Plan, source: States, saved: string): Promise<Set<string>> {
  const { repository, top } = target;
  const { files } = plan;
  mkdirSync(saved, { recursive: true, mode: 0o700 });
  const folders = [...plan.folders, ...(await readOnlyFolders(target, plan))];
  const left = new Set(plan.conflicts.keys());
  // What we may not change, or what is being moved about as we work, is left. Another try would fare no better.
  const each = (changes: Difference[], change: (difference: Difference) => Promise<unknown> | undefined | false) =>
    repository.pace.each(changes, async (difference) => {
      try {
        await change(difference);
      } catch (error) {
        if (!hasCode(error, "EACCES", "EPERM", "EROFS", "EBUSY", "ENOENT", "EEXIST", "EISDIR", "ENOTDIR")) throw error;
        if (!isFolder(difference.path)) left.add(difference.path);
      }
    });
  const changeMode = (path: string, from: number, to: number) =>
    top.inside(path, (folder) => Number(folder.look()?.mode) === from && chmodSync(folder.place(), to));
  // Making the plan took time, so each file gets another look just before it is moved away.
  const clear = async (folder: Folder, name: string, { path, to }: Difference): Promise<boolean> => {
    if (!isSame(await entryIn(repository, folder, name), to)) return false;
    const stats = folder.look(name);
    if (stats?.isDirectory()) return removeEmptyTree(target, folder, name);
    return !stats || save(repository, saved, folder, name, path);
  };

  // A read-only folder must open before its files can change.
  await each(folders, ({ path, from, to }) => to && changeMode(path, to.mode, (from ?? to).mode | OWNER));
  await each(files, async (file) => {
    if (!file.from && !(await top.beside(file.path, (folder, name) => clear(folder, name, file)))) left.add(file.path);
  });
  await each(folders.toReversed(), ({ path, from }) => !from && top.beside(path, removeIfEmpty));
  await each(folders, async ({ path, from, to }) => {
    if (!from || to) return;
    const make = async (parent: Folder, name: string) =>
      !parent.look(name) && parent.inside(name, (folder) => chmodSync(folder.place(), from.mode | OWNER), OWNER);
    await top.beside(path, make, 0o777);
  });
  await each(files, async (file) => {
    const { path, from, to } = file;
    if (!from) return;
    const put = async (folder: Folder, name: string) =>
      (!to && isSame(await entryIn(repository, folder, name), from)) ||
      putBack(source, folder, name, from, () => clear(folder, name, file));
    if (!(await top.beside(path, put, 0o777))) left.add(path);
  });
  await each(folders.toReversed(), ({ path, from }) => from && changeMode(path, from.mode | OWNER, from.mode));
  return left;
}

/** The read-only folders that hold a file of the plan, and that are to end as they are now. */
async function readOnlyFolders({ repository, top }: Target, { files, folders }: Plan): Promise<Difference[]> {
  const parents = new Set<string>();
  await repository.pace.each(files, ({ path }) => parents.add(folderOf(path)));
  for (const { path } of folders) parents.delete(path);
  const found: Difference[] = [];
  await repository.pace.each(parents, (path) =>
    top.inside(path, (folder) => {
      const entry = { mode: Number(folder.look()?.mode), blob: "" };
      if ((entry.mode & OWNER) !== OWNER) found.push({ path, from: entry, to: entry });
    }),
  );
  return found;
}

/** Writes a draft beside the file and renames it, so nothing is written through a link, hard or symbolic. */
async function putBack(
  source: States,
  folder: Folder,
  name: string,
  { mode, blob }: Entry,
  clear: () => Promise<boolean>,
): Promise<boolean> {
  // The name is the same each time, so a draft that a crash left is cleared by the next try.
  const draft = `.codex-host-${createHash("sha256").update(name).digest("hex").slice(0, 16)}`;
  if (folder.look(draft)) unlinkSync(folder.place(draft));
  try {
    if (mode === LINK) {
      symlinkSync((await source.blobs.read(blob)) ?? source.missing(), folder.place(draft));
      folder.handOver(draft, folder.look(name));
    } else {
      const file = openSync(folder.place(draft), "wx", 0o600);
      try {
        if (!(await source.blobs.copy(blob, (chunk) => writeFileSync(file, chunk)))) source.missing();
        folder.handOver(draft, folder.look(name));
        fchmodSync(file, mode);
      } finally {
        closeSync(file);
      }
    }
    if (!(await clear()) || folder.look(name)) return false;
    renameSync(folder.place(draft), folder.place(name));
    return true;
  } finally {
    if (folder.look(draft)) unlinkSync(folder.place(draft));
  }
}

async function removeEmptyTree(target: Target, parent: Folder, name: string): Promise<boolean> {
  await parent.inside(name, async (folder) => {
    for (const child of (await folder.names(target.repository.pace)) ?? [])
      if (!isFolder(child) || !(await removeEmptyTree(target, folder, child))) return;
  });
  return removeIfEmpty(parent, name);
}

function removeIfEmpty(parent: Folder, name: string): boolean {
  try {
    rmdirSync(parent.place(name));
    return true;
  } catch (error) {
    if (!hasCode(error, "ENOTEMPTY", "EEXIST")) throw error;
    return false;
  }
}
