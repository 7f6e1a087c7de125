// The commands that act on a task from outside. They reach its driver as any process reaches a key's owner.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { withoutServer } from "./adapters.js";
import { hintAfter } from "./follow.js";
import { type Failure, type Output, refusal } from "./output.js";
import { readText } from "./reading.js";
import type { Task } from "./task.js";
import { POLL_MS, Tasks } from "./tasks.js";

/** Longer than a driver takes to stop a turn whose server and tools all ignore it. */
const CANCEL_MS = 30_000;

/** `send`. */
export async function send(handle: string, argument: string, output: Output): Promise<void> {
  const text = await readText(argument, "text", "send --help", output);
  await Tasks.use(handle, async (tasks) => {
    const { state, conversation, steers } = tasks.atomically(() => {
      const task = tasks.get(handle);
      if (task.outcome) throw finished(task);
      if (task.flags.review)
        throw refusal(task, `task ${handle} is a review, which takes no messages`, `wait ${handle}`);
      // In the inbox, the text would go before a prompt that has not been sent, or to another task of the conversation.
      const steers = task.state === "running" && [...tasks.ownersOfTurns(task).values()].includes(handle);
      if (steers) tasks.addEvent(handle, { type: "message", text });
      else tasks.addMessage(handle, text, "new");
      return { ...task, steers };
    });
    if (steers) {
      await withoutServer(async (adapter) => {
        const id = randomUUID();
        await adapter.inbox(conversation).add(text, { id, deliver: "now" });
        // A driver that finds this row looks at the inbox once more before it ends the task.
        tasks.addMessage(handle, text, "steered");
        const task = tasks.get(handle);
        if (task.outcome && (await adapter.inbox(conversation).remove(id))) throw finished(task);
      });
    }
    if (state === "running") output.succeed({ task: handle, state }, `task ${handle}: sent`, `watch ${handle}`);
    else output.succeed({ task: handle, state }, `task ${handle}: kept for its next run`, `wait ${handle}`);
  });
}

/** `cancel`. It returns once the task has stopped. */
export function cancel(handle: string, output: Output): Promise<void> {
  return Tasks.use(handle, async (tasks) => {
    const late = sleep(CANCEL_MS, "late", { ref: false });
    const { conversation, state: before } = tasks.get(handle);
    let task = tasks.cancel(handle);
    if (before === "running" || (before === "resumable" && task.flags.approver === "wait")) {
      await withoutServer(async (adapter) => {
        // Again and again, as the driver may have been about to start a turn, or may die.
        for (; task.state === "running"; task = tasks.cancel(handle)) {
          const stopping = Promise.allSettled([adapter.interrupt(conversation), sleep(POLL_MS)]);
          if ((await Promise.race([stopping, late])) === "late")
            throw refusal(task, `task ${handle} is told to stop, but its process has not done so. It may be suspended`);
        }
        // This withdraws the task's requests and grants, or the next task would get them.
        if (task.state === "cancelled" && tasks.runningIn(conversation) === undefined)
          await adapter.interrupt(conversation);
      });
    }
    if (task.state !== "cancelled") throw finished(task);
    output.succeed({ task: handle, state: task.state }, `task ${handle}: cancelled`, hintAfter(task));
  });
}

/** The refusal of a command that needs an unfinished task. */
export function finished(task: Task): Failure {
  return refusal(task, `task ${task.handle} has finished (${task.state})`, hintAfter(task));
}
