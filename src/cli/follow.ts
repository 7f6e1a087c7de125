// The commands that see a task to its end.

import { setTimeout as sleep } from "node:timers/promises";
import { Failure, type Output } from "./output.js";
import { Progress } from "./progress.js";
import { readDuration } from "./reading.js";
import { announcer, describeRequest, hintTo } from "./requests.js";
import { POLL_MS, type Task, Tasks } from "./tasks.js";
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
    output.print(
      () => [],
      () => (isSeveral ? [`==> ${handle} <==`] : []),
    );
    await waitFor(handle, sitOutMs, output).catch((error) => {
      const wasSignalled = error instanceof Failure && error.exitCode > 128;
      if (wasSignalled) throw error;
      output.fail(error);
      exitCodes.push(Number(process.exitCode));
      // A failure for good counts before one that may pass.
      process.exitCode = Math.min(...exitCodes);
    });
  }
}

function waitFor(handle: string, sitOutMs: number | undefined, output: Output): Promise<void> {
  return Tasks.use(handle, async (tasks) => {
    const announce = announcer(handle, output);
    for (let first = true; !tasks.get(handle).outcome; first = false) {
      const claimed = tasks.get(handle).state === "resumable" && tasks.claim(handle);
      // `spawn --detached` waits for this word.
      if (first) process.send?.("started", undefined, undefined, () => {});
      if (claimed) await driveHere(tasks, handle, output, sitOutMs);
      else if (first) output.note(`task ${handle}: waiting for the process that is running its conversation`);
      else {
        announce(tasks.requests(handle));
        await sleep(POLL_MS);
      }
    }
    conclude(tasks, handle, output);
  });
}

/** `watch`. It never drives. */
export function watch(handle: string, output: Output): Promise<void> {
  return Tasks.use(handle, async (tasks) => {
    let task = tasks.get(handle);
    const progress = await Progress.open(output);
    const announce = announcer(handle, output, (text) => progress.say(text));
    // A decision is recorded by the command that makes it, and again by a turn that was there to get it.
    const decided = new Set<string>();
    try {
      // The state is read before the events, so that a task's last events are not missed.
      for (let seen = 0; ; task = tasks.get(handle)) {
        const requests = tasks.requests(handle);
        for (const { position, event } of tasks.events(handle, seen)) {
          seen = position;
          if (event.type === "decision") {
            if (decided.has(event.requestId)) continue;
            decided.add(event.requestId);
          }
          output.print(
            () => [{ task: handle, ...event }],
            () => [],
          );
          progress.show(event);
        }
        announce(requests);
        if (task.state !== "running") break;
        await sleep(POLL_MS);
      }
    } finally {
      progress.close(task.state === "succeeded");
    }
    if (task.outcome) return conclude(tasks, handle, output, hintAfter(task));
    output.note(`task ${handle}: resumable; nothing is running it`);
    const [request] = tasks.requests(handle);
    const next = request ? hintTo("approve", handle, request) : `wait ${handle}`;
    output.succeed({ task: handle, state: task.state, usage: task.usage }, undefined, next);
  });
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
  if (outcome?.state === "failed") throw new Failure(outcome.error, afterFailure, fields);
  if (outcome?.state !== "succeeded") throw new Failure(`task ${handle} was cancelled`, hintAfter(task), fields);
  output.note(`task ${handle}: succeeded, ${usage.input_tokens} tokens in, ${usage.output_tokens} out`);
  output.succeed(fields, outcome.answer, hintAfter(task));
}

/** How to go on from a task that has ended. */
export function hintAfter({ handle, runs, flags }: Task): string {
  return `spawn ${runs > 0 ? `--session ${handle} ` : ""}<PROMPT>${flagFor(flags.folder)}`;
}
