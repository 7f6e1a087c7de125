// A gitlink is an entry of git's index that stands for a nested repository. Paths here are bytes, as latin1 text.
import { constants, readdirSync } from "node:fs";
import { copyFile, mkdtemp, open, rename, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { AdapterError } from "../errors.js";
import { isWithin } from "../paths.js";
import { pathIn } from "./git-folders.js";
import { ownName } from "./leftovers.js";
import { locateGit } from "./locate-git.js";
import { look, packed, toBytes, toText } from "./names.js";

/** The gitlinks of an index as it was last read, so that an unchanged one is not read again. */
export interface Seen {
  stamp?: string;
  gitlinks?: string[];
}

const GIT_MS = 30_000;

/** Removes the gitlinks of repositories that were set up after `since` from the index in `own`, and gives their paths. */
export async function unstageNested(cwd: string, own: string, since: bigint, seen: Seen): Promise<string[]> {
  const stats = look(join(own, "index"));
  if (!stats) return [];
  const untrusted = (): string[] => seen.gitlinks?.filter((path) => !isHosts(cwd, path, own, since)) ?? [];
  const stamp = `${own} ${stats.ino} ${stats.ctimeNs}`;
  if (seen.stamp === stamp && untrusted().length === 0) return [];

  const program = locateGit(cwd);
  if (!program)
    throw new AdapterError("Unsupported", "PATH has no git outside the working folder", { code: "gitMissing" });
  // Git works on a copy, since the agent can leave a link in the index's place, or a lock beside it.
  const scratch = await mkdtemp(join(tmpdir(), "codex-host-index-"));
  const copy = join(scratch, "index");
  const git = async (args: string[], paths: string[] = []): Promise<string> => {
    const config = ["core.fsmonitor=false", "core.hooksPath=/dev/null", "core.splitIndex=false"];
    const { stdout } = await execa(program, [...config.flatMap((each) => ["-c", each]), ...args], {
      cwd,
      env: { PATH: process.env.PATH, GIT_DIR: own, GIT_WORK_TREE: cwd, GIT_INDEX_FILE: copy },
      extendEnv: false,
      input: packed(paths),
      encoding: "latin1",
      timeout: GIT_MS,
    });
    return stdout;
  };
  try {
    const index = await open(join(own, "index"), constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    try {
      if (!(await index.stat()).isFile()) return [];
      await copyFile(`/proc/self/fd/${index.fd}`, copy);
    } finally {
      await index.close();
    }
    const entries = (await git(["ls-files", "-z", "--stage"])).matchAll(/(?:^|\0)160000 [^\t]*\t([^\0]*)/g);
    Object.assign(seen, { stamp, gitlinks: [...new Set(Array.from(entries, ([, path]) => path))] });
    const paths = untrusted();
    if (paths.length === 0) return [];
    await git(["update-index", "-z", "--force-remove", "--stdin"], paths);
    const draft = join(own, ownName());
    await copyFile(copy, draft, constants.COPYFILE_EXCL);
    await rename(draft, join(own, "index"));
    return paths.map(toText);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

/** Whether a gitlink has no repository, one in the read-only `modules`, or one whose settings are older than `since`. */
function isHosts(cwd: string, path: string, own: string, since: bigint): boolean {
  const at = (name = ""): Buffer => Buffer.from(`${toBytes(cwd)}/${path}/.git${name}`, "latin1");
  const stats = look(at());
  if (!stats) return true;
  if (!stats.isDirectory()) return isWithin(pathIn(at().toString(), "gitdir: ") ?? "", join(own, "modules"));
  const hooks = look(at("/hooks"))?.isDirectory() ? readdirSync(at("/hooks"), "latin1") : [];
  const settings = ["config", "config.worktree", "commondir", "hooks", ...hooks.map((name) => `hooks/${name}`)];
  return settings.every((name) => (look(at(`/${name}`))?.ctimeNs ?? 0n) <= since);
}
