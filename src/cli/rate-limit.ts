// What a driver does when the provider says "not now".

import { AdapterError } from "../index.js";
import { Failure } from "./output.js";
import type { Driver } from "./run.js";
import { POLL_MS } from "./tasks.js";

/** By convention, a failure that may pass (EX_TEMPFAIL). */
const TRY_LATER = 75;
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [2000, 300_000];
const LIMITS = new Set<unknown>(["rateLimitExceeded", "usageLimitExceeded", "flexUnavailable"]);

/**
 * Gives a function that takes a run's error, and resolves when it is time to try again. It throws if the error is no
 * limit, or if its waits would add up to more than `allowedMs`.
 */
export function limitWaiter(
  { progress, pause }: Driver,
  task: string,
  allowedMs: number,
): (error: unknown) => Promise<undefined> {
  let [leftMs, pauseMs] = [allowedMs, FIRST_PAUSE_MS];
  return async (error) => {
    await pause();
    if (!(error instanceof AdapterError && LIMITS.has(error.code))) throw error;
    const { message, code, resetsAt } = error;
    const untilReset = Math.max((resetsAt?.getTime() ?? 0) - Date.now(), 0);
    if (leftMs <= untilReset) {
      const when = resetsAt ? `. The limit resets at ${resetsAt.toISOString()}` : "";
      const why = `${message.replace(/\.$/, "")}${when}. Task ${task} is resumable`;
      const next = `wait --sit-out ${Math.ceil(untilReset / 3_600_000) + 1}h ${task}`;
      throw new Failure(why, next, { task, state: "resumable", code, resetsAt }, TRY_LATER);
    }
    const ms = Math.min(Math.max(untilReset, pauseMs), leftMs);
    const end = Date.now() + ms;
    leftMs -= ms;
    pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
    progress.say(`task ${task}: met a limit, and tries again at ${new Date(end).toISOString()}`);
    while (Date.now() < end) await pause(POLL_MS);
  };
}
