// What a key needs of its repository in order to commit. The files that make git run a program, or look for its
// config elsewhere, stay read-only, because the host's own git reads them too.

import { mkdirSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { isWithin } from "../paths.js";
import { gitFoldersOf } from "./git-folders.js";
import { look } from "./names.js";

/** What a sandbox allows, by path. The longest path decides. */
export type Access = Record<string, "read" | "write">;

// In these lists a folder's name ends in a slash.
/** What a commit writes in the common folder. */
const DATA = ["objects/", "refs/", "logs/"];
/** What a commit also writes there, in a repository that has these folders. */
const OPTIONAL_DATA = ["reftable/", "lfs/", "rr-cache/"];
/** What else git reads in the common folder. That is not shown whole, as a bare repository may hold other worktrees. */
const SHARED = ["HEAD", "config", "packed-refs", "shallow", "hooks/", "info/"];
const GUARDED_IN_WORKTREE = ["commondir", "gitdir", "config.worktree", "modules/"];
const GUARDED_IN_CLONE = ["commondir", "config", "config.worktree", "hooks/", "info/", "modules/", "worktrees/"];
/** This folder holds `alternates`, the list of other repositories whose objects git reads. */
const OBJECTS_INFO = "objects/info/";

/** What a key whose `cwd` is read-only needs to see of a repository that lies outside it. */
export function accessToRead(cwd: string): Access {
  const { own, common } = gitFoldersOf(cwd) ?? {};
  if (!own || !common || own === common) return {};
  return { ...present(common, [...SHARED, ...DATA, ...OPTIONAL_DATA], "read"), [own]: "read" };
}

/**
 * What a key needs to commit in `cwd`. A repository that cannot be guarded stays read-only. `nests` says whether the
 * sandbox can make a path writable inside one that it keeps read-only.
 */
export function accessToCommit(cwd: string, isolated: boolean, nests = true): Access {
  const folders = gitFoldersOf(cwd);
  if (!folders) return isolated ? accessToInit(cwd) : {};
  const { own, common } = folders;
  const isClone = own === common;
  const guarded = isClone ? GUARDED_IN_CLONE : GUARDED_IN_WORKTREE;
  // Without a `packed-refs` to fail on, `git gc` in an isolated key would move the refs to a file that only it sees.
  const needed = [...DATA, OBJECTS_INFO, ...(isClone ? [] : ["packed-refs"])];
  if (!needed.every((name) => ensure(common, name)) || !guarded.every((name) => ensure(own, name)))
    return accessToRead(cwd);
  // To delete a ref, as a rebase does, git makes a lock file in the common folder. A bare one cannot be opened for that:
  // it may hold other keys' worktrees, and with a `commondir` git would no longer take it for bare.
  const opensCommon =
    nests &&
    !isClone &&
    basename(common) === ".git" &&
    isPresent(common, "index") &&
    GUARDED_IN_CLONE.every((name) => ensure(common, name));
  return {
    ...(isolated && !opensCommon && accessToRead(cwd)),
    // The repository may lie where the key writes anyway, such as in /tmp.
    ...(!isolated && !isWithin(cwd, common) && { [common]: "read" }),
    ...(!isolated && !isClone && present(common, ["config", "hooks/", "info/"], "read")),
    ...(opensCommon && { [common]: "write", ...present(common, [...GUARDED_IN_CLONE, "HEAD", "index"], "read") }),
    ...(!isClone && { [join(cwd, ".git")]: "read" }),
    [own]: "write",
    // Each entry is a mount point, so it cannot be moved away with the read-only paths in it, or swapped for a link.
    ...present(common, [...DATA, ...OPTIONAL_DATA], "write"),
    ...present(common, [OBJECTS_INFO], "read"),
    ...present(own, guarded, "read"),
  };
}

/** The sandbox keeps `.git` read-only unless it is named. It must be a real folder by then, which cannot be swapped. */
function accessToInit(cwd: string): Access {
  return ensure(cwd, ".git/") ? present(cwd, [".git/"], "write") : {};
}

/** Only what exists can be kept read-only, so this makes what is missing. False if something else has its place. */
function ensure(folder: string, name: string): boolean {
  const path = pathOf(folder, name);
  try {
    if (name.endsWith("/")) mkdirSync(path);
    // Git refuses an empty `commondir`. This one names the folder that it is in, and so changes nothing.
    else writeFileSync(path, name === "commondir" ? "./\n" : "", { flag: "wx" });
  } catch {
    // The path exists already, or the host cannot write there.
  }
  return isPresent(folder, name);
}

function present(folder: string, names: string[], mode: Access[string]): Access {
  return Object.fromEntries(names.flatMap((name) => (isPresent(folder, name) ? [[pathOf(folder, name), mode]] : [])));
}

/** A link does not count, as it may lead anywhere. */
function isPresent(folder: string, name: string): boolean {
  const stats = look(pathOf(folder, name));
  return Boolean(name.endsWith("/") ? stats?.isDirectory() : stats?.isFile());
}

function pathOf(folder: string, name: string): string {
  return join(folder, name.replace(/\/$/, ""));
}
