import { readdirSync, readFileSync } from "node:fs";
import { onTestFinished } from "vitest";
import { open } from "../support/open.js";
import { AGENTS } from "./agents.js";

/** An adapter on Claude's real agent, with a scripted model. */
export async function onClaude(script, options = {}) {
  const claude = await AGENTS.claude.offline(script);
  onTestFinished(() => claude.close());
  const env = { ...claude.options.env, ...options.env };
  const reopen = (more = {}) => open({ ...claude.options, ...options, env, ...more });
  return { adapter: await reopen(), model: claude.model, env, reopen };
}

/** The step with which the model runs a command. */
export const bash = (command, more = {}) => ({ toolCall: "Bash", arguments: { command, ...more } });

/** The children of this process that have a thread loaded. */
export function childrenWith(threadId) {
  return readdirSync("/proc/self/task")
    .flatMap((task) => readFileSync(`/proc/self/task/${task}/children`, "utf8").split(" ").filter(Boolean))
    .filter((pid) => readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(threadId))
    .map(Number);
}

/** Sends a signal to the child of a key. */
export async function signalChild(adapter, key, signal = "SIGKILL") {
  const { threadId } = (await adapter.conversations()).find((each) => each.key === key);
  const [pid] = childrenWith(threadId);
  process.kill(pid, signal);
  return pid;
}
