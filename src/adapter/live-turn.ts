import type { Outcome, TurnEffect } from "../conversations/effects.js";
import type { Progress } from "../conversations/events.js";
import type { Inquiry } from "../conversations/requests.js";
import type { Ask, Ending } from "../conversations/signals.js";
import type { Thread } from "../dialects/dialect.js";
import { AdapterError } from "../errors.js";
import type { Sandbox } from "../tools/code-mode/sandbox.js";
import type { Invocation, Launch } from "../tools/dispatch.js";
import type { Toolbox } from "../tools/toolbox.js";
import { deferred, ignore, within } from "../waiting.js";
import type { Options } from "./arguments.js";
import { type Caller, Calls } from "./calls.js";
import type { Link, TurnHandle } from "./link.js";
import type { Log } from "./log.js";
import { EventStream } from "./stream.js";

/** What a turn runs on, and whom it reports to. */
export interface TurnSetup {
  key: string;
  context: unknown;
  model: string | undefined;
  options: Options;
  log: Log;
  link: Link;
  thread: Thread;
  toolbox: Toolbox;
  sandbox: Sandbox;
  trace: Caller["trace"];
  journal(turn: LiveTurn, invocation: Invocation, background: boolean): Launch;
  /** Sees each event before the consumer does. */
  observe(turn: LiveTurn, event: Progress): void;
  recorded(turn: LiveTurn, receipt: string | undefined): void;
  asked(turn: LiveTurn, inquiry: Inquiry & { type: "questions" }): void;
  count(text: string): void;
}

/** A turn that the server has been asked for. It carries out the state machine's effects until the turn settles. */
export class LiveTurn implements TurnHandle, Caller {
  id = "";
  model: string | undefined;
  readonly key: string;
  readonly context: unknown;
  readonly options: Options;
  readonly log: Log;
  readonly thread: Thread;
  readonly toolbox: Toolbox;
  readonly sandbox: Sandbox;
  readonly trace: Caller["trace"];
  readonly stream: EventStream;
  readonly calls: Calls;
  /** Resolves when the server has named the turn. It rejects if the turn is bound to fail before that. */
  readonly named = deferred();
  readonly #setup: TurnSetup;
  readonly #settled = deferred<Outcome>();
  #phase: "running" | "stopping" | "settled" = "running";
  #failure: AdapterError | undefined;
  #ranCommand = false;
  #verifying: NodeJS.Timeout | undefined;

  constructor(setup: TurnSetup) {
    this.#setup = setup;
    this.key = setup.key;
    this.context = setup.context;
    this.model = setup.model;
    this.options = setup.options;
    this.log = setup.log;
    this.thread = setup.thread;
    this.toolbox = setup.toolbox;
    this.sandbox = setup.sandbox;
    this.trace = setup.trace;
    this.stream = new EventStream(setup.options.limits, (error) => this.stop(error));
    this.calls = new Calls(this);
  }

  /** Whether the server would still take input for this turn. */
  get steerable(): boolean {
    return this.#phase === "running" && this.id !== "";
  }

  /** The server has named the turn. */
  confirm(id: string): void {
    const { link } = this.#setup;
    this.id = id;
    this.named.resolve();
    link.perform(link.machine.confirm(this, id));
  }

  /** The server has started another turn after this one, and may not have announced it yet. */
  yieldTo(turnId: string): void {
    const { link } = this.#setup;
    // Its reply can overtake this turn's end, and a thread has one turn at a time.
    if (this.#phase !== "settled") return void this.#settled.promise.then(() => this.yieldTo(turnId));
    link.perform(link.machine.receive({ type: "started", threadId: this.thread.id, turnId }));
  }

  /** Settles the turn without the server's word on it. */
  conclude(ending: Ending): void {
    const { link } = this.#setup;
    link.perform(link.machine.conclude(this, ending));
  }

  /** Stops the turn from our side. With an error it fails, even if the server has just completed it. */
  stop(error?: AdapterError): void {
    const { link } = this.#setup;
    this.#failure ??= error;
    if (this.#phase !== "settled") this.calls.recall();
    link.perform(link.machine.stop(this, error));
  }

  interrupt(): void {
    this.stop();
  }

  /** How the turn ended, once its tools and commands have stopped too. */
  async ended(): Promise<Outcome> {
    const outcome = await this.#settled.promise;
    const cleaning = outcome.status !== "completed" && this.#endLeftovers();
    await this.calls.drain();
    if (cleaning) await within(cleaning, this.options.timeouts.interruptMs);
    return this.#failure ? { status: "failed", error: this.#failure } : outcome;
  }

  apply(effect: TurnEffect<TurnHandle>): void {
    switch (effect.type) {
      case "emit":
        return void this.emit(effect.event);
      case "ask":
        return void (this.#phase === "running" && this.calls.take(effect.ask));
      case "withdraw":
        return void this.calls.abort(effect.ask);
      case "recorded":
        return void this.#setup.recorded(this, effect.receipt);
      case "asked":
        return void this.#setup.asked(this, effect.inquiry);
      case "rerouted":
        this.model = effect.model;
        return;
      case "abort":
        this.#phase = "stopping";
        this.#failure ??= effect.error;
        if (effect.error) this.named.reject(effect.error);
        return void this.calls.abort();
      case "interrupt":
        return void this.#interruptOnServer();
      case "verify":
        return void this.#verifyLater(effect.error);
      case "settle":
        this.#phase = "settled";
        clearTimeout(this.#verifying);
        this.calls.abort();
        return void this.#settled.resolve(effect.outcome);
    }
  }

  emit(event: Progress): void {
    if (event.type === "item" && event.item.type === "command") this.#ranCommand = true;
    this.#setup.observe(this, event);
    this.stream.push(event);
  }

  journal(invocation: Invocation, background: boolean): Launch {
    return this.#setup.journal(this, invocation, background);
  }

  answer(ask: Ask, result: unknown): Promise<void> {
    return this.#setup.link.answer(ask, result);
  }

  count(text: string): void {
    this.#setup.count(text);
  }

  /** Warns if the server will cut a tool's output on its way to the model. */
  async checkLength({ name, callId, output }: { name: string; callId: string; output: string }): Promise<void> {
    const limit = await this.thread.outputLimit?.(this.model).catch(ignore);
    const bytes = Buffer.byteLength(output);
    if (!limit || bytes <= limit) return;
    const message = `the output of ${name} is ${bytes} bytes, and the server gives the model about ${limit} of them. Return less, or raise \`tool_output_token_limit\` in \`config\``;
    this.log("warn", { key: this.key, callId, bytes, limit, code: "toolOutputCut" }, message);
    this.emit({ type: "warning", code: "toolOutputCut", message });
  }

  /** The server lets commands and sub-agents run on after their turn has been cut short. */
  #endLeftovers(): Promise<unknown> {
    const { thread } = this;
    return Promise.allSettled([
      this.#ranCommand && thread.endCommands?.(),
      ...this.#setup.link.machine.subAgentsOf(thread.id).map((id) => thread.stopSubAgent?.(id)),
    ]);
  }

  async #interruptOnServer(): Promise<void> {
    const settled = this.#settled.promise;
    const insist = async (): Promise<unknown> => {
      // The server refuses an interrupt until the turn has begun, and may never say when that is.
      for (let delay = 10; this.#phase !== "settled"; delay = Math.min(2 * delay, 250)) {
        const verdict = await this.thread.interrupt(this.id).catch(ignore);
        // With nobody waiting for the turn's last events, its being stopped is enough.
        if (verdict === "stopped" && (this.#failure || this.stream.consumer === "finished")) return;
        if (verdict === "stopped" || verdict === "stopping") return settled;
        await within(settled, delay);
      }
    };
    const heeded = await within(Promise.race([insist(), settled]), this.options.timeouts.interruptMs);
    if (!heeded) this.log("warn", { key: this.key, turnId: this.id }, "the server did not end an interrupted turn");
    this.conclude({ status: "interrupted" });
  }

  #verifyLater(error: AdapterError | undefined): void {
    if (this.#verifying && !error) return;
    clearTimeout(this.#verifying);
    this.#verifying = setTimeout(async () => {
      this.#verifying = undefined;
      const ending = await this.thread.inspect(this.id).catch((cause): Ending => {
        const unknown = new AdapterError("Protocol", "the turn went quiet, and the server could not say how it ended", {
          cause,
        });
        return { status: "failed", error: error ?? unknown };
      });
      if (ending) this.conclude(error && ending.status !== "completed" ? { status: "failed", error } : ending);
      else if (error) this.stop(error);
      // The server's list can lag behind its status, and nothing else would end this turn.
      else if (this.#phase !== "settled") this.#verifyLater(undefined);
    }, this.options.timeouts.graceMs);
  }
}
