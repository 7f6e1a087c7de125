import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../errors.js";
import { AdapterError } from "../index.js";
import { Failure, type Output } from "./output.js";
import { Progress } from "./progress.js";
import { limitWaiter } from "./rate-limit.js";
import { type Driver, run } from "./run.js";
import type { Flags, Outcome } from "./task.js";
import type { Tasks } from "./tasks.js";
import { judged } from "./verdicts.js";

const SIGNALS = { SIGHUP: 129, SIGINT: 130, SIGTERM: 143 };
const FAULTS_OF_THE_TASK = ["Server", "Protocol", "InvalidOutput", "LimitExceeded"];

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
  if (deadlineMs) {
    const late: Outcome = { state: "failed", error: `the deadline of ${deadlineMs / 1000}s passed`, code: "deadline" };
    setTimeout(stop, deadlineMs, late).unref();
  }
  const pause = async (ms?: number): Promise<void> => {
    // `cancel` interrupts a turn through the library. Between turns, its mark on the task is what stops the driver.
    if (tasks.isCancelling(handle)) stop({ state: "cancelled" });
    stopper.signal.throwIfAborted();
    if (ms) await sleep(ms);
  };

  const judge = (error: unknown): Outcome => {
    const reason = stopper.signal.reason ?? error;
    if (reason instanceof Failure) throw reason;
    if (stopper.signal.aborted && !(reason instanceof Error)) return reason;
    if (error instanceof AdapterError && FAULTS_OF_THE_TASK.includes(error.kind))
      return { state: "failed", error: inOurWords(error, flags), code: error.code ?? error.kind };
    // The fault is this machine's rather than the task's, and can be mended.
    const next =
      error instanceof AdapterError && !error.retryable && tasks.get(handle).runs === 0 ? "doctor" : `wait ${handle}`;
    throw new Failure(`${messageOf(reason)}. Task ${handle} is resumable`, next, resumable);
  };

  const progress = await Progress.open(output, handle);
  const driver: Driver = { tasks, progress, stopper, pause, heard: 0 };
  const sitOut = limitWaiter(driver, handle, sitOutMs ?? flags.sitOutMs ?? 0);
  let outcome: Outcome | undefined;
  try {
    // The adapter is closed before the task ends, so that the conversation is free as soon as the task is seen to be.
    // Text that is sent in between gets another run.
    while (!tasks.get(handle).outcome) {
      outcome = await run(driver, tasks.get(handle), outcome).catch(sitOut).catch(judge);
      tasks.atomically(() => {
        if (!outcome || (outcome.state === "succeeded" && tasks.latest("messages", handle) > driver.heard)) return;
        tasks.finish(handle, judged(outcome, flags, tasks.declined(handle)));
      });
    }
  } finally {
    for (const { name, listener } of listeners) process.off(name, listener);
    progress.close(
      outcome?.state === "succeeded" && (flags.review !== undefined || tasks.get(handle).state !== "failed"),
    );
  }
}

/** An error's message, with `budget.modelCalls` as `--max-model-calls`, and so on. */
function inOurWords({ message, code }: AdapterError, { until }: Flags): string {
  if (code === "stopRounds") return `the agent has used up its --max-rounds, and this still fails: ${until}`;
  if (code !== "budgetExceeded") return message;
  return message.replace(/budget\.(\w+)/, (_, name) => `--max-${name.replace("Calls", "-calls")}`);
}
