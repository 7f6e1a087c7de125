// `--until`: the user's own command says whether the agent is done.

import { spawn } from "node:child_process";
import { once } from "node:events";
import type { StopRuling } from "../index.js";
import { CODEX_KEYS, isClaudeKey } from "../secrets.js";
import type { Task } from "./task.js";
import type { Tasks } from "./tasks.js";

/** How much of the end of the command's output the agent is given. */
const TAIL = 16_000;

/** Runs the command in the task's folder. If it fails, the agent is sent back with its output. */
export async function check(
  tasks: Tasks,
  task: Task,
  command: string,
  signal: AbortSignal,
): Promise<StopRuling | undefined> {
  // The command may run code that the agent wrote, and the model reads what it prints.
  const isKey = (name: string): boolean =>
    CODEX_KEYS.includes(name) || (task.flags.dialect === "claude" && isClaudeKey(name));
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !isKey(name)));
  const detached = process.platform !== "win32";
  const child = spawn(command, {
    shell: true,
    cwd: task.flags.folder,
    env,
    detached,
    stdio: ["ignore", "pipe", "pipe"],
  });
  let tail = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text) => {
      tail = (tail + text).slice(-TAIL);
    });
  }
  const endGroup = (): void => {
    try {
      if (child.pid) process.kill(detached ? -child.pid : child.pid, "SIGKILL");
    } catch {
      // Nothing was left.
    }
  };
  // What the command leaves running would hold its output open.
  child.once("exit", endGroup);
  signal.addEventListener("abort", endGroup);
  const [code, killedBy] = await once(child, "close", { signal }).finally(() =>
    signal.removeEventListener("abort", endGroup),
  );
  tasks.addEvent(task.handle, { type: "check", command, passed: code === 0 });
  if (code === 0) return undefined;
  const how = killedBy ? `was ended by ${killedBy}` : `exited with ${code}`;
  return {
    continue: `This command must pass, and it ${how}: ${command}\nFix the cause. The end of its output:\n${tail.toWellFormed()}`,
  };
}
