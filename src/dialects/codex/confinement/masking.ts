// The server has no switch for the AGENTS.md and the rules in its home. So where there are any, the child runs in a
// mount namespace in which they are empty. Where that cannot be had, a thread that would take them is refused.

import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { realOr } from "../../../paths.js";

type Command = { executable: string; args: string[] };

const PROBE_MS = 2000;

/** The command, inside bubblewrap if there is something to hide and that works here. */
export function masked(command: Command, env: NodeJS.ProcessEnv, cwd = "."): Command {
  if (process.platform !== "linux") return command;
  const home = resolve(cwd, env.CODEX_HOME || join(env.HOME || homedir(), ".codex"));
  const present = (...names: string[]): string[] =>
    names
      .map((name) => join(home, name))
      .filter(existsSync)
      .map(realOr);
  const masks = [
    ...present("AGENTS.md", "AGENTS.override.md").flatMap((file) => ["--ro-bind", "/dev/null", file]),
    ...present("rules").flatMap((folder) => ["--tmpfs", folder]),
  ];
  if (masks.length === 0) return command;
  const folders = [resolve(realOr(command.executable), "../../codex-resources"), ...(env.PATH ?? "").split(delimiter)];
  const bwrap = folders
    .filter(Boolean)
    .map((folder) => join(folder, "bwrap"))
    .find(existsSync);
  if (!bwrap) return command;
  const flags = ["--dev-bind", "/", "/", ...masks, "--"];
  // The server's own sandbox must still work inside, which some systems' security modules forbid.
  const sandboxed = [bwrap, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "/bin/sh", "-c", ":"];
  if (spawnSync(bwrap, [...flags, ...sandboxed], { stdio: "ignore", timeout: PROBE_MS, env }).status !== 0)
    return command;
  return { executable: bwrap, args: [...flags, command.executable, ...command.args] };
}
