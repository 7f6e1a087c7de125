import { randomUUID } from "node:crypto";
import type { Outcome, TurnEffect } from "../../conversations/effects.js";
import { type Progress, startsWork, type Warning } from "../../conversations/events.js";
import type { Input, Parts } from "../../conversations/input.js";
import type { Ask, Ending } from "../../conversations/signals.js";
import { defined } from "../../defined.js";
import type { Thread, TurnQuery } from "../../dialects/contract/thread.js";
import { AdapterError } from "../../errors.js";
import type { ServerSession, TurnHandle } from "../../servers/session.js";
import type { Settings } from "../../settings/settings.js";
import { Stop } from "../../tools/stop.js";
import type { Toolbox } from "../../tools/toolbox.js";
import { deferred, ignore, within } from "../../waiting.js";
import { toNote } from "../inbox/notes.js";
import type { Key, Shared } from "../key.js";
import type { Loaded } from "../thread.js";
import { Actions } from "./actions.js";
import { Calls } from "./calls.js";
import { EventStream } from "./event-stream.js";
import type { TurnRequest } from "./request.js";

/** A turn that the server has been asked for. It carries out the state machine's effects until the turn settles. */
export class RunningTurn implements TurnHandle {
  /** The key's name. */
  readonly key: string;
  readonly parts: Key;
  readonly shared: Shared;
  readonly request: TurnRequest;
  readonly context: unknown;
  readonly session: ServerSession;
  readonly thread: Thread;
  readonly settings: Settings;
  readonly toolbox: Toolbox;
  /** The calls that an earlier host began in this turn, by id. */
  readonly begun: ReadonlySet<string> | undefined;
  readonly warnings: Warning[] = [];
  readonly stream: EventStream;
  readonly actions: Actions;
  readonly calls: Calls;
  /** Resolves when the server has named the turn. It rejects if the turn is bound to fail before that. */
  readonly named = deferred();
  readonly #onSettled: () => void;
  readonly #observers: ((event: Progress) => void)[];
  readonly #settled = deferred<Outcome>();
  readonly #cutShort = new Stop();
  #id = "";
  #model: string | undefined;
  #phase: "running" | "stopping" | "settled" = "running";
  #failure: AdapterError | undefined;
  #successor: string | undefined;
  #ranCommand = false;
  #verifying: NodeJS.Timeout | undefined;

  /** `onSettled` hears when the server's part is over. `ended` says when ours is. */
  constructor(parts: Key, request: TurnRequest, loaded: Loaded, onSettled: () => void, begun?: ReadonlySet<string>) {
    this.key = parts.name;
    this.parts = parts;
    this.shared = parts.shared;
    this.request = request;
    this.context = request.context;
    this.session = loaded.session;
    this.thread = loaded.thread;
    this.settings = loaded.settings;
    this.toolbox = loaded.settings.toolbox;
    this.begun = begun;
    this.#onSettled = onSettled;
    this.#observers = request.hooks.flatMap(({ event }) => event ?? []);
    this.#model = request.options.model ?? loaded.thread.model ?? loaded.settings.thread.model;
    this.stream = new EventStream(parts.shared.limits, (error) => this.stop(error));
    this.actions = new Actions(parts, this);
    this.calls = new Calls(this);
  }

  /** Empty until the server has named the turn. */
  get id(): string {
    return this.#id;
  }

  get query(): TurnQuery {
    return { turnId: this.#id || undefined, receipts: this.parts.turns.receiptsOf(this.request.record) };
  }

  get model(): string | undefined {
    return this.#model;
  }

  /** Aborts if the turn ends in any way but by completing, and so takes its sub-agents with it. */
  get cutShort(): AbortSignal {
    return this.#cutShort.signal;
  }

  /** Whether the server has said that it starts another turn after this one. */
  get hasSuccessor(): boolean {
    return this.#successor !== undefined;
  }

  /** Whether the server would still take input for this turn. */
  get steerable(): boolean {
    return this.#phase === "running" && this.id !== "";
  }

  /** The server has named the turn. */
  confirm(id: string): void {
    const { session } = this;
    this.#id = id;
    this.request.note({ turnId: id });
    const storing = this.request.hooks.flatMap((hooks) => hooks.named?.(this) ?? []);
    this.shared.feeds.add(this.key, id, this.stream.log);
    if (storing.length === 0) this.named.resolve();
    else void Promise.all(storing).then(() => this.named.resolve());
    session.perform(session.machine.confirm(this, id));
  }

  /** The server has started another turn after this one, and may not have announced it yet. */
  yieldTo(turnId: string): void {
    this.#successor = turnId;
    // The reply that names the next turn can overtake this one's end. A thread has one turn at a time, so it waits.
    if (this.#phase === "settled") this.session.receive({ type: "started", threadId: this.thread.id, turnId });
  }

  /** Settles the turn without the server's word on it. */
  conclude(ending: Ending): void {
    const { session } = this;
    session.perform(session.machine.conclude(this, ending));
  }

  /** Stops the turn from our side. With an error it fails, even if the server has just completed it. */
  stop(error?: AdapterError): void {
    const { session } = this;
    this.#failure ??= error;
    if (this.#phase !== "settled") this.calls.recall();
    session.perform(session.machine.stop(this, error));
  }

  /** How the turn ended, once its tools and commands have stopped too. */
  async ended(): Promise<Outcome> {
    const outcome = await this.#settled.promise;
    const cleaning = outcome.status !== "completed" && this.session.endWork(this.thread, this.#ranCommand);
    await this.calls.drain();
    if (cleaning) await within(cleaning, this.shared.timeouts.interruptMs);
    return this.#failure ? { status: "failed", error: this.#failure } : outcome;
  }

  apply(effect: TurnEffect<TurnHandle>): void {
    switch (effect.type) {
      case "emit":
        this.emit(effect.event);
        return void (startsWork(effect.event) && this.countWork(false));
      case "delegated":
        return void this.countWork(true);
      case "ask":
        return void (this.#phase === "running" && this.calls.take(effect.ask));
      case "withdraw":
        return void this.calls.abort(effect.ask);
      case "recorded":
        return void this.parts.inbox.confirm(effect.receipt).catch((error) => this.stop(error));
      case "asked":
        return void this.shared.questions.relay(this, effect.inquiry);
      case "rerouted":
        this.#model = effect.model;
        return;
      case "abort":
        this.#phase = "stopping";
        this.#cutShort.abort();
        this.#failure ??= effect.error;
        if (effect.error) this.named.reject(effect.error);
        return void this.calls.abort();
      case "interrupt":
        return void this.#interruptOnServer();
      case "verify":
        return void this.#verifyLater(effect.error);
      case "settle":
        this.#phase = "settled";
        if (effect.outcome.status !== "completed") this.#cutShort.abort();
        clearTimeout(this.#verifying);
        this.calls.abort();
        this.#settled.resolve(effect.outcome);
        this.#onSettled();
        return void (this.#successor && this.yieldTo(this.#successor));
    }
  }

  /** Gives the consumer an event that the features have had no part in, or have made themselves. */
  push(event: Progress): void {
    if (event.type === "warning") this.warnings.push(defined({ message: event.message, code: event.code }));
    this.stream.push(event);
  }

  emit(event: Progress): void {
    if (event.type === "item") {
      if (event.item.type === "command") this.#ranCommand = true;
      // Any item but a search shows the agent acting on the world.
      if (event.item.type !== "webSearch") this.actions.noteWork();
    }
    for (const observe of this.#observers) observe(event);
    this.push(event);
  }

  /** Sends the answer to a request, unless it comes too late. */
  answer(ask: Ask, result: unknown): Promise<void> {
    return this.session.answer(ask, result);
  }

  /** Adds a message from the user to the turn. */
  async steer(input: Input): Promise<void> {
    return this.parts.inbox.steer(this, this.shared.checkInput(input, this.parts.server.current.dialect));
  }

  /** Adds a note of our own to the turn. It never rejects. */
  tell(text: string): Promise<void> {
    const { inbox, records } = this.parts;
    return inbox
      .report(
        () => toNote(randomUUID(), text, "now"),
        (note) => records.addEntries([note]),
      )
      .catch((err) => this.shared.log("warn", { key: this.key, err }, "a decline's reason could not be passed on"));
  }

  /** Tells the features of input or a result that has entered the model's context. */
  count(parts: Parts): void {
    for (const hooks of this.request.hooks) hooks.entered?.(parts);
  }

  /** Tells the features of a piece of work that the model or a sub-agent has set going. */
  countWork(bySubAgent: boolean): void {
    for (const hooks of this.request.hooks) hooks.work?.(bySubAgent);
  }

  async #interruptOnServer(): Promise<void> {
    const settled = this.#settled.promise;
    let isStopped = false;
    const insist = async (): Promise<unknown> => {
      // The server refuses an interrupt until the turn has begun, and may never say when that is.
      for (let delay = 10; this.#phase !== "settled"; delay = Math.min(2 * delay, 250)) {
        const verdict = await this.thread.interrupt(this.id).catch(ignore);
        isStopped = verdict === "stopped";
        // With nobody waiting for the turn's last events, its being stopped is enough.
        if (isStopped && (this.#failure || this.stream.consumer === "finished")) return;
        if (isStopped || verdict === "stopping") return settled;
        await within(settled, delay);
      }
    };
    const heeded = await within(Promise.race([insist(), settled]), this.shared.timeouts.interruptMs);
    if (!heeded) {
      this.shared.log("warn", { key: this.key, turnId: this.id }, "the server did not end an interrupted turn");
      if (!isStopped) this.session.overruns.add(this.thread, this.id);
    }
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
    }, this.shared.timeouts.graceMs);
  }
}
