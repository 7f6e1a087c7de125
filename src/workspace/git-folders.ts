// Where git keeps the repository of a working folder. The agent may have written any of the files that say so.
import { closeSync, constants, openSync, readSync, realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { isWithin } from "../paths.js";
import { look } from "./names.js";

/** `own` has the checkout's HEAD and index, and `common` the objects, refs and config. In a clone both are `.git`. */
export interface GitFolders {
  own: string;
  common: string;
}

/** The git folders of a clone or a linked worktree whose top is `cwd`, which has its links resolved. */
export function gitFoldersOf(cwd: string): GitFolders | undefined {
  const entry = join(cwd, ".git");
  if (look(entry)?.isDirectory()) return look(join(entry, "HEAD")) ? { own: entry, common: entry } : undefined;
  const own = pathIn(entry, "gitdir: ");
  if (!own || basename(dirname(own)) !== "worktrees") return undefined;
  // A `.git` file can name any folder. It counts only if a repository outside `cwd` lists `cwd` as its worktree.
  const common = dirname(dirname(own));
  const isListed = pathIn(join(own, "gitdir")) === entry && pathIn(join(own, "commondir")) === common;
  return isListed && !isWithin(common, cwd) && !isWithin(cwd, own) ? { own, common } : undefined;
}

/** The real path that one of git's one-line files names, after `prefix`. A link or a named pipe names none. */
export function pathIn(file: string, prefix = ""): string | undefined {
  let fd: number | undefined;
  try {
    fd = openSync(file, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    const buffer = Buffer.alloc(8192);
    const line = buffer.toString("utf8", 0, readSync(fd, buffer)).replace(/[\r\n]+$/, "");
    if (!line.startsWith(prefix)) return undefined;
    const path = line.slice(prefix.length);
    // The system must resolve `..`, as it does for git: after a link, that is not the folder which the text suggests.
    return realpathSync.native(path.startsWith("/") ? path : `${resolve(file, "..")}/${path}`);
  } catch {
    return undefined;
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}
