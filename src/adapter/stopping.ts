// What a host can stop from outside a turn.

import { AdapterError } from "../errors.js";
import type { Job } from "./conversation.js";
import type { Core } from "./core.js";
import { dropQuestions } from "./questions.js";

/** Interrupts a key's turn, and drops its queued turns and its jobs. */
export async function interruptKey(core: Core, key: string): Promise<void> {
  dropQuestions(core, key);
  const conversation = core.keys.peek(key);
  if (!conversation) return;
  const { tickets, active, jobs } = conversation;
  conversation.waking = [];
  for (const ticket of tickets) {
    if (ticket !== active?.ticket)
      ticket.abort(new AdapterError("Interrupted", "the key was interrupted before this turn started"));
  }
  await Promise.all([active?.turn.interrupt(), ...jobs.map((job) => job.cancel("dropped"))]);
}

/** The running jobs of one key, or of all. */
export function jobsOf({ keys }: Core, key: string | undefined): Job[] {
  const chosen = key === undefined ? keys.all() : [keys.peek(key)];
  return chosen.flatMap((conversation) => conversation?.jobs ?? []).map(({ cancel, ...job }) => job);
}

/** Cancels a job. False if it was not running. */
export async function cancelJob({ keys }: Core, id: string): Promise<boolean> {
  const job = keys
    .all()
    .flatMap(({ jobs }) => jobs)
    .find((each) => each.id === id);
  await job?.cancel("cancelled");
  return job !== undefined;
}
