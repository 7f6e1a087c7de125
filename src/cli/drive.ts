import { existsSync } from "node:fs";
import { messageOf } from "../errors.js";
import { AdapterError } from "../index.js";
import { Failure, type Output } from "./output.js";
import { Progress } from "./progress.js";
import { Run } from "./run.js";
import type { Outcome, Tasks } from "./tasks.js";

const SIGNALS = { SIGHUP: 129, SIGINT: 130, SIGTERM: 143 };

/** Runs a task that this process has claimed, and records its outcome. If it throws, the task is resumable. */
export async function drive(tasks: Tasks, handle: string, output: Output): Promise<void> {
  const { deadlineMs, folder } = tasks.get(handle).flags;
  const resumable = { task: handle, state: "resumable" };
  if (!existsSync(folder))
    throw new Failure(`the workspace ${folder} is gone. Restore it, or cancel the task`, `cancel ${handle}`, resumable);
  // A driver has nobody waiting at a prompt, and a task should not stop for a passing lock.
  tasks.waitForLocks(30_000);
  const stopper = new AbortController();
  const stop = (reason: Outcome | Failure): void => stopper.abort(reason);
  for (const [name, code] of Object.entries(SIGNALS)) {
    // Once only: a second signal ends the process at once, which leaves the task resumable too.
    process.once(name, () =>
      stop(new Failure(`task ${handle} was interrupted, and is resumable`, `wait ${handle}`, resumable, code)),
    );
  }
  const late: Outcome = {
    state: "failed",
    error: `the deadline of ${(deadlineMs ?? 0) / 1000}s passed`,
    code: "deadline",
  };
  if (deadlineMs) setTimeout(stop, deadlineMs, late).unref();

  const judge = (error: unknown): Outcome => {
    const reason: Outcome | Error | undefined = stopper.signal.reason;
    if (reason instanceof Failure) throw reason;
    if (reason && !(reason instanceof Error)) return reason;
    if (
      error instanceof AdapterError &&
      ["Server", "Protocol", "InvalidOutput", "LimitExceeded"].includes(error.kind)
    ) {
      return { state: "failed", error: error.message, code: error.code ?? error.kind };
    }
    // The fault is this machine's rather than the task's, and can be mended.
    const next =
      error instanceof AdapterError && !error.retryable && tasks.get(handle).runs === 0 ? "doctor" : `wait ${handle}`;
    throw new Failure(`${messageOf(reason ?? error)}. Task ${handle} is resumable`, next, resumable);
  };

  const progress = await Progress.open(output);
  let outcome: Outcome | undefined;
  try {
    // The adapter is closed before the task ends, so that the conversation is free as soon as the task is seen to be.
    // Text that is sent in between gets another run.
    while (!tasks.get(handle).outcome) {
      const ended = await new Run(tasks, tasks.get(handle), progress, output, stopper)
        .toEnd(outcome !== undefined)
        .catch(judge);
      outcome = ended;
      tasks.atomically(() => {
        if (ended.state !== "succeeded" || tasks.messages(handle, "new").length === 0) tasks.finish(handle, ended);
      });
    }
  } finally {
    progress.close(outcome?.state === "succeeded");
  }
}
