// One adapter's work on a task: its turns, until the model has answered and no job is left.

import { dirname } from "node:path";
import { Adapter, AdapterError, type Turn } from "../index.js";
import { asOperator, settingsOf } from "./adapters.js";
import { approverFor } from "./approver.js";
import { follow, record } from "./events.js";
import type { Progress } from "./progress.js";
import { MAX_TEXT } from "./reading.js";
import { storePath } from "./store-path.js";
import type { Outcome, Task } from "./task.js";
import { POLL_MS, type Tasks, taskStore } from "./tasks.js";
import { loadTools } from "./tool-module.js";
import { check } from "./until.js";

const RESUMING =
  "Your earlier run of this task was cut off. Finish it, without repeating what is already done. The task:";
/** How long a killed driver's server may take to let go of the thread. */
const HANDOVER_MS = 10_000;

/** What the runs of one driver share. */
export interface Driver {
  tasks: Tasks;
  progress: Progress;
  /** Stops the task. The abort's reason is the task's outcome, or an error that leaves the task resumable. */
  stopper: AbortController;
  /** Throws once the task is stopped or cancelled, and otherwise waits a moment. */
  pause(ms?: number): Promise<void>;
  /** The position of the task's latest message when the inbox was last looked at. */
  heard: number;
}

/** Runs a task. With an `earlier` outcome, the prompt has had its answer and only the inbox is left. */
export async function run(driver: Driver, task: Task, earlier: Outcome | undefined): Promise<Outcome> {
  const { tasks, progress, stopper, pause } = driver;
  const { conversation: key, handle, flags } = task;
  const { until } = flags;
  /** Turns that the server has started, as it does for a job that ends just as a turn does. */
  const unasked: Turn[] = [];
  process.env.CODEX_HOST_TASK_ID = handle;
  // The task's commands run in another folder, where a relative path would mean another store.
  if (process.env.CODEX_HOST_DATA_DIR) process.env.CODEX_HOST_DATA_DIR = dirname(storePath());
  const adapter = await Adapter.open({
    ...settingsOf(flags),
    tools: flags.tools ? await loadTools(flags.tools) : undefined,
    ...asOperator(flags),
    store: taskStore(),
    // An adapter that is not lazy would take up other tasks' stored work, and run it with this task's settings.
    lazy: true,
    onApproval: approverFor(tasks, task, progress),
    // A plan changes nothing that the command could pass on.
    beforeStop: until && !flags.plan ? (_, { signal }) => check(tasks, task, until, signal) : undefined,
    limits: { maxStopRounds: flags.maxRounds },
    onTurn: (turn) => {
      unasked.push(turn);
      tasks.addTurn(handle, turn.id);
    },
    onUsage: (report) => report.key === key && !report.recovered && tasks.addUsage(handle, report.usage),
  });

  driver.heard = tasks.latest("messages", handle);
  const done = new AbortController();
  const fail = (error: unknown): void => stopper.abort(error);
  const recording = record(tasks, handle, adapter.watch(key)).catch(fail);
  const showing = follow(tasks, task, adapter, progress, done.signal).catch(fail);
  const halt = async (): Promise<unknown> => {
    if (!(stopper.signal.reason instanceof Error)) return adapter.interrupt(key);
    // A task that will be resumable must go on waiting for its requests, and only closing leaves those open.
    return (flags.approver !== "wait" && adapter.activeTurn(key)?.interrupt()) || adapter.close();
  };
  stopper.signal.addEventListener("abort", () => halt().catch(fail), { signal: done.signal });
  try {
    // The model is asked nothing until all that an earlier run asked for is decided. It then hears the decisions.
    while ((await tasks.requests(adapter, task)).length > 0) await pause(POLL_MS);
    // A server that cannot start must fail here, before the run is counted.
    if (task.runs === 0) await adapter.prepare(key);
    await pause();
    let outcome = earlier ?? (await ask(driver, task, adapter, [opening(tasks, task)]));
    // A review's verdict is its answer. What is in the inbox waits for a task that goes on from it.
    while (outcome.state === "succeeded" && !flags.review) {
      driver.heard = tasks.latest("messages", handle);
      const hasJobs = adapter.jobs(key).length > 0;
      const entries = await adapter.inbox(key).list();
      await pause();
      const turn = unasked.shift();
      if (turn) outcome = await outcomeOf(turn, stopper.signal);
      // If the inbox has only jobs' results, the next turn waits until every job has ended.
      else if (entries.some(({ refused, result }) => !refused && !(result && hasJobs)))
        outcome = await ask(driver, task, adapter, []);
      else if (hasJobs) await pause(POLL_MS);
      else break;
    }
    return outcome;
  } finally {
    if (stopper.signal.aborted) await halt().catch(fail);
    await adapter.close().finally(() => recording.then(() => done.abort()).then(() => showing));
  }
}

/** A run's first input. A killed run's may or may not have reached the model, so the next run restates it. */
function opening(tasks: Tasks, { handle, prompt, runs }: Task): string {
  return tasks.atomically(() => {
    let input = [prompt, ...tasks.messages(handle, "prompted").map(({ text }) => text)].join("\n\n");
    const fits = (text: string): boolean => input.length + 2 + text.length <= MAX_TEXT;
    if (runs === 0) tasks.addEvent(handle, { type: "prompt", text: prompt });
    for (const message of tasks.messages(handle, "new")) {
      // What does not fit in one message follows through the inbox.
      if (!fits(message.text)) break;
      input += `\n\n${message.text}`;
      tasks.takeMessage(handle, message, "prompted");
    }
    tasks.countRun(handle);
    return runs > 0 && fits(RESUMING) ? `${RESUMING}\n\n${input}` : input;
  });
}

async function ask({ tasks, stopper, pause }: Driver, task: Task, adapter: Adapter, input: string[]): Promise<Outcome> {
  const { conversation: key, handle, flags } = task;
  const options = { outputSchema: flags.outputSchema, ...(flags.plan && { mode: "plan" as const }) };
  for (const deadline = Date.now() + HANDOVER_MS; ; await pause(POLL_MS)) {
    try {
      const turn = await (flags.review ? adapter.review(key, flags.review) : adapter.startTurn(key, input, options));
      // From here on, `send` uses the inbox itself.
      tasks.addTurn(handle, turn.id);
      for (const message of tasks.messages(handle, "new")) {
        await adapter.inbox(key).add(message.text, { deliver: "now" });
        tasks.takeMessage(handle, message, "steered");
      }
      return await outcomeOf(turn, stopper.signal);
    } catch (error) {
      if (!(error instanceof AdapterError && error.kind === "Busy") || Date.now() > deadline) throw error;
    }
  }
}

async function outcomeOf(turn: Turn<unknown>, stopped: AbortSignal): Promise<Outcome> {
  stopped.throwIfAborted();
  const result = await turn.result();
  if (result.status === "completed") return { state: "succeeded", answer: result.text, output: result.output };
  stopped.throwIfAborted();
  return { state: "cancelled" };
}
