import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Adapter, AdapterError, type Turn } from "../index.js";
import { approverFor } from "./approver.js";
import type { Output } from "./output.js";
import type { Progress } from "./progress.js";
import { MAX_TEXT } from "./reading.js";
import { Recorder } from "./recorder.js";
import { announcer } from "./requests.js";
import { storePath } from "./store-path.js";
import { AS_OPERATOR, settingsOf, taskStore } from "./task-store.js";
import { type Outcome, POLL_MS, type Task, type Tasks } from "./tasks.js";
import { loadTools } from "./tool-module.js";

const RESUMING =
  "Your earlier run of this task was cut off. Finish it, without repeating what is already done. The task:";
/** How long a killed driver's server may take to let go of the thread. */
const HANDOVER_MS = 10_000;

/** One adapter's work on a task: its turns, until the model has answered and no job is left. */
export class Run {
  readonly #tasks: Tasks;
  readonly #task: Task;
  readonly #progress: Progress;
  readonly #stopper: AbortController;
  /** Stops the running turn, which withdraws its requests for approval. */
  readonly #interrupter = new AbortController();
  readonly #recorder: Recorder;
  readonly #announce: ReturnType<typeof announcer>;
  /** Turns that the server has started, as it does for a job that ends just as a turn does. */
  readonly #unasked: Turn[] = [];
  /** Whether a message may be in the inbox. Results alone wait there for the last job. */
  #hasMessage = false;
  #forwarding: Promise<void> | undefined;

  constructor(tasks: Tasks, task: Task, progress: Progress, output: Output, stopper: AbortController) {
    this.#tasks = tasks;
    this.#task = task;
    this.#progress = progress;
    this.#stopper = stopper;
    this.#recorder = new Recorder(tasks, task.handle, progress);
    this.#announce = announcer(task.handle, output, (text) => progress.say(text));
  }

  /** With `answered`, the prompt has had its answer and only new messages are sent. */
  async toEnd(answered: boolean): Promise<Outcome> {
    const { conversation: key } = this.#task;
    const { signal } = this.#stopper;
    const adapter = await this.#open();
    const done = new AbortController();
    const fail = (error: unknown): void => this.#stopper.abort(error);
    const recording = this.#recorder.follow(adapter.watch(key)).catch(fail);
    const attending = this.#attend(adapter, done.signal).catch(fail);
    signal.addEventListener("abort", () => this.#stop(adapter), { signal: done.signal });
    try {
      await this.#awaitDecisions(adapter);
      let outcome = await this.#ask(adapter, this.#opening(answered));
      // A review's verdict is its answer. What is in the inbox waits for a task that goes on from it.
      while (outcome.state === "succeeded" && !this.#task.flags.review) {
        await this.#forward(adapter);
        const unasked = this.#unasked.shift();
        if (unasked) outcome = await this.#follow(unasked);
        else if (!this.#hasMessage && adapter.jobs(key).length > 0) await sleep(POLL_MS, undefined, { signal });
        else if (await this.#isAnythingWaiting(adapter)) outcome = await this.#ask(adapter, []);
        else if (adapter.jobs(key).length > 0) continue;
        else if (this.#unasked.length === 0) break;
      }
      return outcome;
    } finally {
      done.abort();
      await attending;
      // A task that is stopped for good may have had no turn to take its requests and grants with it.
      if (this.#isStoppedForGood() && this.#task.flags.approver === "wait") await adapter.interrupt(key).catch(fail);
      await adapter.close();
      await recording;
      this.#recorder.save();
    }
  }

  /** A task that will be resumable must go on waiting for its requests, and closing leaves those open. */
  #stop(adapter: Adapter): void {
    if (!this.#isStoppedForGood() && this.#task.flags.approver === "wait") adapter.close().catch(() => {});
    else this.#interrupter.abort();
  }

  /** The reason for a stop is the task's outcome, or an error that leaves it resumable. */
  #isStoppedForGood(): boolean {
    const { aborted, reason } = this.#stopper.signal;
    return aborted && !(reason instanceof Error);
  }

  /** Holds the task until all that an earlier run asked for is decided. The model then hears the decisions. */
  async #awaitDecisions(adapter: Adapter): Promise<void> {
    const { conversation: key, handle } = this.#task;
    const { signal } = this.#stopper;
    for (let asked = this.#tasks.requests(handle); asked.length > 0; asked = this.#tasks.requests(handle)) {
      const pending = new Set((await adapter.pendingApprovals(key)).map(({ id }) => id));
      for (const { id } of asked) if (!pending.has(id)) this.#tasks.removeRequest(handle, id);
      await sleep(POLL_MS, undefined, { signal });
    }
  }

  async #open(): Promise<Adapter> {
    const { handle, flags } = this.#task;
    process.env.CODEX_HOST_TASK_ID = handle;
    // The task's commands run in another folder, where a relative path would mean another store.
    if (process.env.CODEX_HOST_DATA_DIR) process.env.CODEX_HOST_DATA_DIR = dirname(storePath());
    return Adapter.open({
      ...settingsOf(flags),
      tools: flags.tools ? await loadTools(flags.tools) : undefined,
      ...AS_OPERATOR,
      store: taskStore(),
      onApproval: approverFor(this.#tasks, this.#task, this.#progress),
      onTurn: (turn) => {
        this.#unasked.push(turn);
        this.#tasks.addTurn(handle, turn.id);
      },
      onUsage: ({ usage }) => this.#tasks.addUsage(handle, usage),
    });
  }

  /** A turn's input. A killed run's may or may not have reached the model, so the next run restates it. */
  #opening(answered: boolean): string[] {
    const { handle, prompt, runs } = this.#task;
    const tasks = this.#tasks;
    if (tasks.isCancelling(handle)) this.#stopper.abort({ state: "cancelled" });
    this.#stopper.signal.throwIfAborted();
    return tasks.atomically(() => {
      const earlier = answered
        ? []
        : [...(runs > 0 ? [RESUMING] : []), prompt, ...tasks.messages(handle, "prompted").map(({ text }) => text)];
      if (earlier.join("\n\n").length > MAX_TEXT) earlier.shift();
      // What does not fit in one message follows through the inbox.
      let room = MAX_TEXT - earlier.join("\n\n").length + (earlier[0] ? 0 : 2);
      const fresh = tasks.messages(handle, "new").filter(({ text }) => {
        room -= text.length + 2;
        return room >= 0;
      });
      if (runs === 0) tasks.addEvents(handle, [{ type: "prompt", text: prompt }]);
      for (const { position, text } of fresh) {
        tasks.moveMessage(position, "prompted");
        this.#recorder.note({ type: "message", text });
      }
      tasks.countRun(handle);
      this.#recorder.save();
      return [[...earlier, ...fresh.map(({ text }) => text)].join("\n\n")];
    });
  }

  async #ask(adapter: Adapter, input: string[]): Promise<Outcome> {
    const { conversation: key, handle, flags } = this.#task;
    const { signal } = this.#interrupter;
    const options = { signal, outputSchema: flags.outputSchema, ...(flags.plan && { mode: "plan" as const }) };
    for (const deadline = Date.now() + HANDOVER_MS; ; await sleep(POLL_MS)) {
      try {
        const turn = await (flags.review
          ? adapter.review(key, flags.review, { signal })
          : adapter.startTurn(key, input, options));
        this.#tasks.addTurn(handle, turn.id);
        return await this.#follow(turn);
      } catch (error) {
        if (!(error instanceof AdapterError && error.kind === "Busy") || Date.now() > deadline) throw error;
      }
    }
  }

  async #follow(turn: Turn<unknown>): Promise<Outcome> {
    const { signal } = this.#stopper;
    const stop = (): unknown => turn.interrupt();
    this.#interrupter.signal.addEventListener("abort", stop);
    try {
      signal.throwIfAborted();
      const result = await turn.result();
      if (result.status === "completed") return { state: "succeeded", answer: result.text, output: result.output };
      signal.throwIfAborted();
      return { state: "cancelled" };
    } finally {
      this.#interrupter.signal.removeEventListener("abort", stop);
    }
  }

  /** Saves events for `watch`, and acts on what `send` and `cancel` have written. */
  async #attend(adapter: Adapter, done: AbortSignal): Promise<void> {
    const { handle } = this.#task;
    while (await sleep(POLL_MS, true, { signal: done }).catch(() => false)) {
      this.#recorder.saveIfDue();
      if (this.#task.flags.approver === "wait") this.#announce(this.#tasks.requests(handle));
      if (this.#tasks.isCancelling(handle)) this.#stopper.abort({ state: "cancelled" });
      await this.#forward(adapter);
    }
  }

  async #isAnythingWaiting(adapter: Adapter): Promise<boolean> {
    this.#hasMessage = false;
    return (await adapter.inbox(this.#task.conversation).size()) > 0;
  }

  /** Moves new messages to the conversation's inbox, which gives each to the running turn or the next. */
  #forward(adapter: Adapter): Promise<void> {
    const { conversation, handle } = this.#task;
    // One pass at a time, as a message is still new while it is being added.
    this.#forwarding = Promise.resolve(this.#forwarding).then(async () => {
      for (const { position, text } of this.#tasks.messages(handle, "new")) {
        await adapter.inbox(conversation).add(text, { deliver: "now" });
        this.#hasMessage = true;
        this.#tasks.moveMessage(position, "steered");
        this.#recorder.note({ type: "message", text });
      }
    });
    return this.#forwarding;
  }
}
