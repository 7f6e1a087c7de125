// The commands that act on a task from outside. Its driver, if it has one, finds what they write.

import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../errors.js";
import { hintAfter } from "./follow.js";
import { Failure, type Output } from "./output.js";
import { readText } from "./reading.js";
import { POLL_MS, type Task, Tasks } from "./tasks.js";

/** Longer than a driver takes to stop a turn whose server and tools all ignore it. */
const CANCEL_MS = 30_000;

/** `send`. */
export async function send(handle: string, argument: string, output: Output): Promise<void> {
  const text = await readText(argument, "text", "send --help", output);
  await Tasks.use(handle, async (tasks) => {
    const { state } = tasks.atomically(() => {
      const task = tasks.get(handle);
      if (task.outcome) throw finished(task);
      if (task.flags.review) {
        const details = { task: handle, state: task.state };
        throw new Failure(`task ${handle} is a review, which takes no messages`, `wait ${handle}`, details);
      }
      tasks.addMessage(handle, text);
      return task;
    });
    if (state === "running") output.succeed({ task: handle, state }, `task ${handle}: sent`, `watch ${handle}`);
    else output.succeed({ task: handle, state }, `task ${handle}: kept for its next run`, `wait ${handle}`);
  });
}

/** `cancel`. It returns once the task has stopped. */
export function cancel(handle: string, output: Output): Promise<void> {
  return Tasks.use(handle, async (tasks) => {
    for (const deadline = Date.now() + CANCEL_MS; Date.now() < deadline; await sleep(POLL_MS)) {
      const [before, task] = tasks.atomically(() => {
        const { state } = tasks.get(handle);
        if (state === "resumable") tasks.finish(handle, { state: "cancelled" });
        if (state === "running") tasks.askToCancel(handle);
        return [state, tasks.get(handle)] as const;
      });
      if (task.state === "running") continue;
      if (task.state !== "cancelled") throw finished(task);
      if (before === "resumable" && task.flags.approver === "wait" && task.runs > 0) await withdraw(task, output);
      return output.succeed({ task: handle, state: task.state }, `task ${handle}: cancelled`, hintAfter(task));
    }
    const message = `task ${handle} is told to stop, but its process has not done so. It may be suspended`;
    throw new Failure(message, `watch ${handle}`, { task: handle, state: "running" });
  });
}

/** Takes back the requests and grants of a task that had no driver to do so, or the next task would get them. */
async function withdraw({ conversation }: Task, output: Output): Promise<void> {
  const { withAdapter } = await import("./task-store.js");
  await withAdapter((adapter) => adapter.interrupt(conversation)).catch((error) =>
    output.note(`warning: an approved action may still be allowed once in its conversation: ${messageOf(error)}`),
  );
}

/** The refusal of a command that needs an unfinished task. */
export function finished(task: Task): Failure {
  const { handle, state } = task;
  return new Failure(`task ${handle} has finished (${state})`, hintAfter(task), { task: handle, state });
}
