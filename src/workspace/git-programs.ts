// A repository's config can name files in the working folder that git runs, or reads as more config. The host's git
// would run whatever an agent wrote there, so these are read-only to it, as `.git/hooks` and `.git/config` are.

import { execFile } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { AdapterError } from "../errors.js";
import { isWithin, realOr } from "../paths.js";
import type { Access } from "./git-access.js";
import type { GitFolders } from "./git-folders.js";
import { locateGit } from "./locate-git.js";
import { ifReachable, look } from "./names.js";

/** What a config names: the folder of the hooks, if it is not the usual one, and single files. */
type Named = { hooks?: string; files: string[] };

const SETTINGS = "^(core\\.hookspath|core\\.fsmonitor|include\\.path|includeif\\..*\\.path)$";
/** The sandbox keeps these read-only, unless it is told that one is writable. */
const NEVER_OPENED = /\/\.(git|codex|agents|claude|gemini|opencode)(\/|$)/;
const [GIT_MS, REMEMBERED, MAX_LINKS] = [10_000, 1000, 40];

/** By repository, what its config named when it was last read. */
const known = new Map<string, { stamp: string; named: Promise<Named> }>();

/** What a sandbox must allow, by path, so that an agent in `cwd` cannot change what git runs. `hidden` paths stay so. */
export async function accessAroundPrograms(cwd: string, folders: GitFolders, hidden: string[]): Promise<Access> {
  const { hooks = join(folders.common, "hooks"), files } = await namedBy(cwd, folders);
  const linked = (ifReachable(() => readdirSync(hooks, { withFileTypes: true })) ?? []).flatMap((entry) =>
    entry.isSymbolicLink() ? join(hooks, entry.name) : [],
  );
  // Husky's hooks are in `.husky/_`, and each runs the script of its name in `.husky`.
  const scripts = basename(hooks) === "_" ? dirname(hooks) : hooks;
  const isOpen = (path: string): boolean =>
    path !== cwd && isWithin(path, cwd) && ![...hidden, join(folders.common, "hooks")].some((it) => isWithin(path, it));
  const [folder, ...others] = [scripts, ...files, ...linked].map((path) => followed(path));
  const paths = [folder ?? cwd, ...others].filter((path) => isOpen(path) && ensure(path, path === folder));
  const access: Access = {};
  for (const path of paths.filter((each) => !paths.some((other) => other !== each && isWithin(each, other)))) {
    access[path] = "read";
    // Each folder on the way becomes a mount point, so it cannot be moved away for another.
    for (let parent = dirname(path); parent !== cwd; parent = dirname(parent))
      if (!NEVER_OPENED.test(parent.slice(cwd.length))) access[parent] = "write";
  }
  return access;
}

function namedBy(cwd: string, { own, common }: GitFolders): Promise<Named> {
  const configs = [join(common, "config"), join(own, "config.worktree")].map(look);
  // A missing file counts as an empty one, which the sandbox's setup makes of it.
  const stamp = configs.map((stats) => (stats?.size ? `${stats.ino} ${stats.ctimeNs}` : "")).join();
  const last = known.get(cwd);
  if (last?.stamp === stamp) return last.named;
  if (known.size >= REMEMBERED) known.clear();
  const named = readConfig(cwd, own);
  known.set(cwd, { stamp, named });
  named.catch(() => known.delete(cwd));
  return named;
}

/** Git that is missing, or cannot read the config, runs nothing for the host either. */
async function readConfig(cwd: string, own: string): Promise<Named> {
  const git = locateGit(cwd);
  const args = ["config", "--null", "--show-origin", "--type=path", "--get-regexp", SETTINGS];
  const options = { cwd, env: { ...process.env, GIT_DIR: own }, timeout: GIT_MS };
  const output = await new Promise<string>((done, fail) => {
    if (!git) return done("");
    const late = `git did not read the repository's config within ${GIT_MS} ms, so its hooks cannot be guarded. Look at what that includes`;
    execFile(git, args, options, (error, text) =>
      error?.killed ? fail(new AdapterError("Timeout", late)) : done(text),
    );
  });
  const named: Named = { files: [] };
  for (const [, origin = "", name, value = ""] of output.matchAll(/(?:file:)?([^\0]*)\0([^\0\n]*)\n([^\0]*)\0/g)) {
    if (name === "core.hookspath") named.hooks = resolve(cwd, value);
    else if (name !== "core.fsmonitor") named.files.push(resolve(cwd, dirname(origin), value));
    // The monitor may also be `true`, or a command line.
    else if (look(resolve(cwd, value))) named.files.push(resolve(cwd, value));
  }
  return named;
}

/** A path with its links resolved, also if it or a link's target does not exist yet. */
function followed(path: string, links = { left: MAX_LINKS }): string {
  if (existsSync(path) || dirname(path) === path) return realOr(path);
  const place = join(followed(dirname(path), links), basename(path));
  const target = look(place)?.isSymbolicLink() && links.left-- > 0 && ifReachable(() => readlinkSync(place));
  return target ? followed(resolve(dirname(place), target), links) : place;
}

/** Only what exists can be kept read-only, so this makes what is missing. False for links that form a loop. */
function ensure(path: string, isFolder: boolean): boolean {
  try {
    if (!look(path)) mkdirSync(isFolder ? path : dirname(path), { recursive: true });
    if (!look(path)) writeFileSync(path, "", { flag: "wx" });
  } catch {
    // The host cannot write there, and so neither can the agent.
  }
  return look(path)?.isSymbolicLink() === false;
}
