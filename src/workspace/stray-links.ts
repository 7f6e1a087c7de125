// Git follows a symbolic link that has the place of one of its own files, such as a ref's log or COMMIT_EDITMSG. So a
// link that an agent has left there would make the host's git write to any file of the host's.
import { rmSync } from "node:fs";
import { basename, join } from "node:path";
import { Folder } from "./folder.js";
import type { GitFolders } from "./git-folders.js";
import { isFolder, toText } from "./names.js";
import { Pace } from "./pace.js";

/** These are read-only to the agent, or hold only files that are named by their content. */
const SKIPPED = /^(config(\.worktree)?|hooks|info|modules|worktrees|objects|lfs|annex)\/?$/;
/** All that an agent writes in a bare repository, beside objects. */
const SHARED = /^(refs|logs|reftable|rr-cache)\/$/;

/** Deletes the links that were made after `since` among the git files that an agent can write, and gives their paths. */
export async function removeStrayLinks({ own, common }: GitFolders, since: bigint): Promise<string[]> {
  const pace = new Pace();
  const isBare = basename(common) !== ".git";
  const removed: string[] = [];
  async function walk(folder: Folder, path: string): Promise<void> {
    await pace.each((await folder.names(pace)) ?? [], (name) => {
      if ((path === own || path === common) && SKIPPED.test(name)) return undefined;
      // A bare repository may hold worktrees, whose links are their own.
      if (path === common && isBare && !SHARED.test(name)) return undefined;
      if (isFolder(name)) return folder.inside(name, (inner) => walk(inner, join(path, toText(name))));
      const stats = folder.look(name);
      if (!stats?.isSymbolicLink() || stats.ctimeNs < since) return undefined;
      rmSync(folder.place(name), { force: true });
      return removed.push(join(path, toText(name)));
    });
  }
  for (const path of new Set([own, common])) await Folder.at(path, (folder) => walk(folder, path));
  return removed;
}
