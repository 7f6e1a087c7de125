// What a driver does when the provider says "not now".

import { setTimeout as sleep } from "node:timers/promises";
import { AdapterError } from "../index.js";
import { Failure } from "./output.js";
import type { Progress } from "./progress.js";
import { POLL_MS } from "./tasks.js";

/** By convention, a failure that may pass (EX_TEMPFAIL). */
const TRY_LATER = 75;
const FIRST_PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 300_000;

/** Whether an error is a rate or usage limit. */
export function isRateLimit(error: unknown): error is AdapterError {
  if (!(error instanceof AdapterError && error.kind === "Server")) return false;
  if (error.code === "usageLimitExceeded" || error.code === "rateLimitExceeded") return true;
  // A bare 429 gets the code of any request that kept failing. The server's own account has the status.
  return /"httpStatusCode":429\b/.test(JSON.stringify(error.cause) ?? "");
}

/** The time that one driver may spend waiting for limits to pass. */
export class Patience {
  readonly #handle: string;
  readonly #progress: Progress;
  #leftMs: number;
  #pauseMs = FIRST_PAUSE_MS;

  constructor(handle: string, allowedMs: number, progress: Progress) {
    this.#handle = handle;
    this.#leftMs = allowedMs;
    this.#progress = progress;
  }

  /** Resolves when it is time to try again, or `isStopped`. If that is too far off, it throws at once. */
  async sitOut(limit: AdapterError, isStopped: () => boolean): Promise<void> {
    const untilReset = (limit.resetsAt?.getTime() ?? 0) - Date.now();
    if (this.#leftMs <= Math.max(untilReset, 0)) throw this.#giveUp(limit, untilReset);
    const ms = Math.min(Math.max(untilReset, this.#pauseMs), this.#leftMs);
    this.#leftMs -= ms;
    this.#pauseMs = Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS);
    const end = Date.now() + ms;
    this.#progress.say(`task ${this.#handle}: met a limit, and tries again at ${new Date(end).toISOString()}`);
    while (Date.now() < end && !isStopped()) await sleep(POLL_MS);
  }

  #giveUp({ message, code, resetsAt }: AdapterError, untilReset: number): Failure {
    const task = this.#handle;
    const when = resetsAt ? `. The limit resets at ${resetsAt.toISOString()}` : "";
    return new Failure(
      `${message.replace(/\.$/, "")}${when}. Task ${task} is resumable`,
      `wait --sit-out ${Math.ceil(Math.max(untilReset, 0) / 3_600_000) + 1}h ${task}`,
      { task, state: "resumable", code: code === "usageLimitExceeded" ? code : "rateLimitExceeded", resetsAt },
      TRY_LATER,
    );
  }
}
