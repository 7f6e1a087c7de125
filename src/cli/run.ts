import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Adapter, AdapterError, type Turn } from "../index.js";
import { merge } from "../turns/event-stream.js";
import { approverFor } from "./approver.js";
import type { Progress } from "./progress.js";
import { MAX_TEXT } from "./reading.js";
import { storePath } from "./store-path.js";
import { taskStore } from "./task-store.js";
import { type Outcome, POLL_MS, type Task, type TaskEvent, type Tasks } from "./tasks.js";
import { loadTools } from "./tool-module.js";

const RESUMING =
  "Your earlier run of this task was cut off. Finish it, without repeating what is already done. The task:";
/** How long a killed driver's server may take to let go of the thread. */
const HANDOVER_MS = 10_000;
/** How long streamed text is gathered into one stored event. */
const DELTAS_MS = 500;

/** One adapter's work on a task: its turns, until the model has answered and no job is left. */
export class Run {
  readonly #tasks: Tasks;
  readonly #task: Task;
  readonly #progress: Progress;
  readonly #stopper: AbortController;
  #unsaved: TaskEvent[] = [];
  #savedAt = 0;
  /** Turns that the server has started, as it does for a job that ends just as a turn does. */
  readonly #unasked: Turn[] = [];
  /** Whether a message may be in the inbox. Results alone wait there for the last job. */
  #hasMessage = false;
  #forwarding: Promise<void> | undefined;

  constructor(tasks: Tasks, task: Task, progress: Progress, stopper: AbortController) {
    this.#tasks = tasks;
    this.#task = task;
    this.#progress = progress;
    this.#stopper = stopper;
  }

  /** With `answered`, the prompt has had its answer and only new messages are sent. */
  async toEnd(answered: boolean): Promise<Outcome> {
    const { conversation: key } = this.#task;
    const { signal } = this.#stopper;
    const adapter = await this.#open();
    const done = new AbortController();
    const attending = this.#attend(adapter, done.signal).catch((error) => this.#stopper.abort(error));
    try {
      let outcome = await this.#ask(adapter, this.#opening(answered));
      while (outcome.state === "succeeded") {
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
      await adapter.close();
      this.#save();
    }
  }

  async #open(): Promise<Adapter> {
    const { handle, flags } = this.#task;
    const { folder: cwd, model, sandbox, baseUrl } = flags;
    process.env.CODEX_HOST_TASK_ID = handle;
    // The task's commands run in another folder, where a relative path would mean another store.
    if (process.env.CODEX_HOST_DATA_DIR) process.env.CODEX_HOST_DATA_DIR = dirname(storePath());
    return Adapter.open({
      ...{ cwd, model, sandbox },
      provider: baseUrl ? { baseUrl, apiKey: process.env.CODEX_HOST_API_KEY || undefined } : undefined,
      tools: flags.tools ? await loadTools(flags.tools) : undefined,
      inheritEnv: true,
      store: taskStore(),
      onSettingsChange: "migrate",
      onApproval: approverFor(this.#progress),
      onTurn: (turn) => this.#unasked.push(turn),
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
      if (runs === 0) this.#unsaved.push({ type: "prompt", text: prompt });
      for (const { position, text } of fresh) {
        tasks.moveMessage(position, "prompted");
        this.#note({ type: "message", text });
      }
      tasks.countRun(handle);
      this.#save();
      return [[...earlier, ...fresh.map(({ text }) => text)].join("\n\n")];
    });
  }

  async #ask(adapter: Adapter, input: string[]): Promise<Outcome> {
    const { conversation: key, flags } = this.#task;
    const options = { signal: this.#stopper.signal, outputSchema: flags.outputSchema };
    for (const deadline = Date.now() + HANDOVER_MS; ; await sleep(POLL_MS)) {
      try {
        return await this.#follow(await adapter.startTurn(key, input, options));
      } catch (error) {
        if (!(error instanceof AdapterError && error.kind === "Busy") || Date.now() > deadline) throw error;
      }
    }
  }

  async #follow(turn: Turn<unknown>): Promise<Outcome> {
    const { signal } = this.#stopper;
    const stop = (): unknown => turn.interrupt();
    signal.addEventListener("abort", stop);
    try {
      signal.throwIfAborted();
      for await (const event of turn) if (event.type !== "done") this.#note(event);
      const result = await turn.result();
      if (result.status === "completed") return { state: "succeeded", answer: result.text, output: result.output };
      signal.throwIfAborted();
      return { state: "cancelled" };
    } finally {
      signal.removeEventListener("abort", stop);
    }
  }

  /** Saves events for `watch`, and acts on what `send` and `cancel` have written. */
  async #attend(adapter: Adapter, done: AbortSignal): Promise<void> {
    const { handle } = this.#task;
    while (await sleep(POLL_MS, true, { signal: done }).catch(() => false)) {
      const isStreaming = this.#unsaved.every((event) => "delta" in event);
      if (!isStreaming || Date.now() - this.#savedAt >= DELTAS_MS) this.#save();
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
        this.#note({ type: "message", text });
      }
    });
    return this.#forwarding;
  }

  #note(event: TaskEvent): void {
    if (!merge(this.#unsaved.at(-1), event)) this.#unsaved.push({ ...event });
    this.#progress.show(event);
  }

  #save(): void {
    this.#tasks.addEvents(this.#task.handle, this.#unsaved);
    this.#unsaved = [];
    this.#savedAt = Date.now();
  }
}
