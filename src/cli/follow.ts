// The commands that see a task to its end.

import { setTimeout as sleep } from "node:timers/promises";
import type { Adapter } from "../index.js";
import { follow } from "./events.js";
import { Failure, type Output } from "./output.js";
import { Progress } from "./progress.js";
import { readDuration } from "./reading.js";
import { announcer, describeRequest, hintTo } from "./requests.js";
import type { Task } from "./task.js";
import { POLL_MS, Tasks } from "./tasks.js";
import { flagFor } from "./workspace.js";

/** `wait`. It sees the tasks through one after another, past any that fail. */
export async function wait(given: string[], sitOut: string | undefined, output: Output): Promise<void> {
  const sitOutMs = sitOut === undefined ? undefined : readDuration(sitOut, "--sit-out", undefined, "wait --help");
  const handles = [...new Set(given)];
  const caller = process.env.CODEX_HOST_TASK_ID;
  if (caller && handles.includes(caller)) throw new Failure(`task ${caller} cannot wait for itself`, "list");
  const isSeveral = handles.length > 1;
  // A mistyped handle should not show only after hours of waiting for the others.
  if (isSeveral) for (const handle of handles) await Tasks.use(handle, async (tasks) => void tasks.get(handle));
  const exitCodes: number[] = [];
  for (const handle of handles) {
    if (isSeveral) output.print(undefined, `==> ${handle} <==`);
    await waitFor(handle, sitOutMs, output).catch((error) => {
      const wasSignalled = error instanceof Failure && error.exitCode > 128;
      if (wasSignalled) throw error;
      output.fail(error);
      exitCodes.push(Number(process.exitCode));
      // The exit code of a permanent failure (1) wins over that of a temporary one (75).
      process.exitCode = Math.min(...exitCodes);
    });
  }
}

function waitFor(handle: string, sitOutMs: number | undefined, output: Output): Promise<void> {
  return Tasks.use(handle, async (tasks) => {
    const task = tasks.get(handle);
    let isClaimed = !task.outcome && (await tasks.claim(task));
    // `spawn --detached` waits for this message.
    process.send?.("started", undefined, undefined, () => {});
    if (!task.outcome && !isClaimed) {
      output.note(`task ${handle}: waiting for the process that is running its conversation`);
      const announce = announcer(handle, output);
      await withoutServer(async (adapter) => {
        for (; !isClaimed && !tasks.get(handle).outcome; isClaimed = await tasks.claim(task)) {
          announce(await tasks.requests(adapter, task));
          await sleep(POLL_MS);
        }
      });
    }
    if (isClaimed) await driveHere(tasks, handle, output, sitOutMs);
    conclude(tasks, handle, output);
  });
}

/** `watch`. It never drives. */
export function watch(handle: string, output: Output): Promise<void> {
  return Tasks.use(handle, async (tasks) => {
    let task = tasks.get(handle);
    const progress = await Progress.open(output, handle, true);
    let next = `wait ${handle}`;
    try {
      if (task.outcome) for (const { event } of tasks.events(handle)) progress.show(event);
      else {
        await withoutServer(async (adapter) => {
          task = await follow(tasks, task, adapter, progress);
          const [request] = await tasks.requests(adapter, task);
          if (request) next = hintTo("approve", handle, request);
        });
      }
    } finally {
      progress.close(
        task.state === "succeeded" || (task.outcome?.state === "failed" && task.outcome.code === "findings"),
      );
    }
    if (task.outcome) return conclude(tasks, handle, output, hintAfter(task));
    output.note(`task ${handle}: resumable; nothing is running it`);
    output.succeed({ task: handle, state: task.state, usage: task.usage }, undefined, next);
  });
}

/** Loads the library only when it is called, as reading a finished task does not need it. */
async function withoutServer(work: (adapter: Adapter) => Promise<void>): Promise<void> {
  await (await import("./adapters.js")).withoutServer(work);
}

/** Drives a task that this process has claimed. */
export async function driveHere(tasks: Tasks, handle: string, output: Output, sitOutMs?: number): Promise<void> {
  output.note(`task ${handle}: running`);
  await (await import("./drive.js")).drive(tasks, handle, output, sitOutMs);
}

/** Prints how a task ended. */
export function conclude(tasks: Tasks, handle: string, output: Output, afterFailure = `watch ${handle}`): void {
  const task = tasks.get(handle);
  const { outcome, usage } = task;
  const declined = tasks.declined(handle);
  const fields = { task: handle, ...outcome, usage, ...(declined.length > 0 && { declined }) };
  for (const request of declined) output.note(`task ${handle}: was not allowed to ${describeRequest(request)}`);
  if (outcome?.state === "failed" && outcome.code === "findings") output.print(undefined, outcome.answer);
  if (outcome?.state === "failed") throw new Failure(outcome.error, afterFailure, fields);
  if (outcome?.state !== "succeeded") throw new Failure(`task ${handle} was cancelled`, hintAfter(task), fields);
  output.note(`task ${handle}: succeeded, ${usage.input_tokens} tokens in, ${usage.output_tokens} out`);
  output.succeed(fields, outcome.answer, hintAfter(task));
}

/** How to go on from a task that has ended. */
export function hintAfter({ handle, runs, flags }: Task): string {
  return `spawn ${runs > 0 ? `--session ${handle} ` : ""}<PROMPT>${flagFor(flags.folder)}`;
}
