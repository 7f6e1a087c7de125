import { existsSync } from "node:fs";
import { messageOf } from "../errors.js";
import { AdapterError, type ApprovalRequest } from "../index.js";
import { Failure, type Output } from "./output.js";
import { Progress } from "./progress.js";
import { isRateLimit, Patience } from "./rate-limit.js";
import { describeRequest } from "./requests.js";
import { Run } from "./run.js";
import type { Outcome, Tasks } from "./tasks.js";

const SIGNALS = { SIGHUP: 129, SIGINT: 130, SIGTERM: 143 };

/** Runs a task that this process has claimed, and records its outcome. If it throws, the task is resumable. */
export async function drive(tasks: Tasks, handle: string, output: Output, sitOutMs?: number): Promise<void> {
  const { flags } = tasks.get(handle);
  const { deadlineMs, folder } = flags;
  const resumable = { task: handle, state: "resumable" };
  if (!existsSync(folder))
    throw new Failure(`the workspace ${folder} is gone. Restore it, or cancel the task`, `cancel ${handle}`, resumable);
  // A driver has nobody waiting at a prompt, and a task should not stop for a passing lock.
  tasks.waitForLocks(30_000);
  const stopper = new AbortController();
  const stop = (reason: Outcome | Failure): void => stopper.abort(reason);
  const listeners = Object.entries(SIGNALS).map(([name, code]) => {
    const listener = (): void =>
      stop(new Failure(`task ${handle} was interrupted, and is resumable`, `wait ${handle}`, resumable, code));
    // Once only: a second signal ends the process at once, which leaves the task resumable too.
    process.once(name, listener);
    return { name, listener };
  });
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
      return { state: "failed", error: inOurWords(error), code: error.code ?? error.kind };
    }
    // The fault is this machine's rather than the task's, and can be mended.
    const next =
      error instanceof AdapterError && !error.retryable && tasks.get(handle).runs === 0 ? "doctor" : `wait ${handle}`;
    throw new Failure(`${messageOf(reason ?? error)}. Task ${handle} is resumable`, next, resumable);
  };

  const progress = await Progress.open(output);
  const patience = new Patience(handle, sitOutMs ?? flags.sitOutMs ?? 0, progress);
  const isStopped = (): boolean => {
    if (tasks.isCancelling(handle)) stop({ state: "cancelled" });
    return stopper.signal.aborted;
  };
  const run = async (answered: boolean): Promise<Outcome> => {
    try {
      return await new Run(tasks, tasks.get(handle), progress, output, stopper).toEnd(answered);
    } catch (error) {
      if (!isRateLimit(error)) return judge(error);
      if (!isStopped()) await patience.sitOut(error, isStopped);
      return isStopped() ? judge(error) : run(false);
    }
  };
  let outcome: Outcome | undefined;
  try {
    // The adapter is closed before the task ends, so that the conversation is free as soon as the task is seen to be.
    // Text that is sent in between gets another run.
    while (!tasks.get(handle).outcome) {
      const ended = await run(outcome !== undefined);
      outcome = ended;
      tasks.atomically(() => {
        if (ended.state !== "succeeded" || tasks.messages(handle, "new").length === 0)
          tasks.finish(handle, flags.failOnDecline ? unlessDeclined(ended, tasks.declined(handle)) : ended);
      });
    }
  } finally {
    for (const { name, listener } of listeners) process.off(name, listener);
    progress.close(outcome?.state === "succeeded" && tasks.get(handle).state !== "failed");
  }
}

/** An error's message, with `budget.modelCalls` as `--max-model-calls`, and so on. */
function inOurWords({ message, code }: AdapterError): string {
  if (code !== "budgetExceeded") return message;
  return message.replace(/budget\.(\w+)/, (_, name) => `--max-${name.replace("Calls", "-calls")}`);
}

/** The outcome under `--fail-on-decline`. */
function unlessDeclined(outcome: Outcome, [first, ...others]: ApprovalRequest[]): Outcome {
  if (outcome.state !== "succeeded" || !first) return outcome;
  const more = others.length > 0 ? `, and ${others.length} more` : "";
  const error = `the agent was not allowed to ${describeRequest(first)}${more}. Allow more with --sandbox, or decide later with --approval wait`;
  return { state: "failed", error, code: "declined", answer: outcome.answer };
}
