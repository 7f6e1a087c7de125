import { type Budget, Spending } from "../../conversations/budget.js";
import type { Outcome, TurnEffect } from "../../conversations/effects.js";
import { type MessageLabel, type Progress, startsWork } from "../../conversations/events.js";
import type { Inquiry } from "../../conversations/requests.js";
import type { Ask, Ending } from "../../conversations/signals.js";
import type { Usage } from "../../conversations/usage.js";
import type { Sought, Thread } from "../../dialects/dialect.js";
import { AdapterError } from "../../errors.js";
import type { ServerSession, TurnHandle } from "../../servers/session.js";
import type { TurnRecord } from "../../store/records.js";
import type { Invocation, JournalledCall } from "../../tools/dispatch.js";
import { Stop } from "../../tools/stop.js";
import type { Toolbox } from "../../tools/toolbox.js";
import { deferred, ignore, within } from "../../waiting.js";
import type { Desk } from "./approvals.js";
import { type Caller, type CallRules, Calls } from "./calls.js";
import { EventStream, type StreamLimits } from "./event-stream.js";
import { type Journal, journalCall } from "./journal.js";

/** What holds for every turn. */
export type TurnRules = CallRules & {
  limits: StreamLimits;
  timeouts: Record<"interruptMs" | "graceMs" | "requestMs", number>;
};

/** What one turn runs on, and whom it reports to. */
export interface TurnSetup {
  key: string;
  context: unknown;
  model: string | undefined;
  record: TurnRecord;
  session: ServerSession;
  thread: Thread;
  toolbox: Toolbox;
  trace: Caller["trace"];
  journal: Journal;
  isolated: boolean;
  budget: Budget | undefined;
  /** The receipts that its input may have been sent under. */
  receipts(): string[];
  begun: Caller["begun"];
  desk(): Desk;
  /** The server has named the turn. */
  named(): void;
  tell(text: string): Promise<void>;
  /** Sees each event before the consumer does. */
  observe(event: Progress): void;
  recorded(receipt: string | undefined): void;
  asked(inquiry: Inquiry & { type: "questions" }): void;
  count(text: string): void;
  /** The server's part is over. `ended` says when ours is. */
  settled(): void;
}

/** A turn that the server has been asked for. It carries out the state machine's effects until the turn settles. */
export class RunningTurn implements TurnHandle, Caller {
  readonly rules: TurnRules;
  readonly key: string;
  readonly context: unknown;
  readonly record: TurnRecord;
  readonly thread: Thread;
  readonly toolbox: Toolbox;
  readonly trace: Caller["trace"];
  readonly count: TurnSetup["count"];
  readonly isolated: boolean;
  readonly tell: TurnSetup["tell"];
  readonly stream: EventStream;
  readonly calls: Calls;
  /** Resolves when the server has named the turn. It rejects if the turn is bound to fail before that. */
  readonly named = deferred();
  readonly #setup: TurnSetup;
  readonly #settled = deferred<Outcome>();
  readonly #spending: Spending | undefined;
  readonly #cutShort = new Stop();
  #id = "";
  #model: string | undefined;
  #phase: "running" | "stopping" | "settled" = "running";
  #failure: AdapterError | undefined;
  #unsaved: string | undefined;
  #successor: string | undefined;
  #ranCommand = false;
  #verifying: NodeJS.Timeout | undefined;

  constructor(rules: TurnRules, setup: TurnSetup) {
    this.rules = rules;
    this.#setup = setup;
    this.#model = setup.model;
    this.key = setup.key;
    this.context = setup.context;
    this.record = setup.record;
    this.thread = setup.thread;
    this.toolbox = setup.toolbox;
    this.trace = setup.trace;
    this.count = setup.count;
    this.isolated = setup.isolated;
    this.tell = setup.tell;
    this.#spending = setup.budget && new Spending(setup.budget);
    this.stream = new EventStream(rules.limits, (error) => this.stop(error));
    this.calls = new Calls(this);
  }

  /** Empty until the server has named the turn. */
  get id(): string {
    return this.#id;
  }

  get sought(): Sought {
    return { turnId: this.#id || undefined, receipts: this.#setup.receipts() };
  }

  get begun(): Caller["begun"] {
    return this.#setup.begun;
  }

  get model(): string | undefined {
    return this.#model;
  }

  /** Aborts if the turn ends in any way but by completing, and so takes its sub-agents with it. */
  get cutShort(): AbortSignal {
    return this.#cutShort.signal;
  }

  /** The server's words, if it could not write the thread to disk. */
  get unsaved(): string | undefined {
    return this.#unsaved;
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
    const { session } = this.#setup;
    this.#id = id;
    this.record.turnId = id;
    this.#setup.named();
    this.named.resolve();
    session.perform(session.machine.confirm(this, id));
  }

  /** The server has started another turn after this one, and may not have announced it yet. */
  yieldTo(turnId: string): void {
    this.#successor = turnId;
    // Its reply can overtake this turn's end, and a thread has one turn at a time.
    if (this.#phase === "settled") this.#setup.session.receive({ type: "started", threadId: this.thread.id, turnId });
  }

  /** Settles the turn without the server's word on it. */
  conclude(ending: Ending): void {
    const { session } = this.#setup;
    session.perform(session.machine.conclude(this, ending));
  }

  /** Stops the turn from our side. With an error it fails, even if the server has just completed it. */
  stop(error?: AdapterError): void {
    const { session } = this.#setup;
    this.#failure ??= error;
    if (this.#phase !== "settled") this.calls.recall();
    session.perform(session.machine.stop(this, error));
  }

  /** How the turn ended, once its tools and commands have stopped too. */
  async ended(): Promise<Outcome> {
    const outcome = await this.#settled.promise;
    const cleaning = outcome.status !== "completed" && this.#setup.session.endWork(this.thread, this.#ranCommand);
    await this.calls.drain();
    if (cleaning) await within(cleaning, this.rules.timeouts.interruptMs);
    return this.#failure ? { status: "failed", error: this.#failure } : outcome;
  }

  apply(effect: TurnEffect<TurnHandle>): void {
    switch (effect.type) {
      case "emit":
        this.emit(effect.event, effect.message);
        return void (this.#spending && this.#spend(this.#spending, effect.event));
      case "retract":
        return void this.stream.log.withdraw(effect.messageId);
      case "delegated":
        return void this.#enforce(this.#spending?.toolCall());
      case "ask":
        return void (this.#phase === "running" && this.calls.take(effect.ask));
      case "withdraw":
        return void this.calls.abort(effect.ask);
      case "recorded":
        return void this.#setup.recorded(effect.receipt);
      case "asked":
        return void this.#setup.asked(effect.inquiry);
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
        this.#setup.settled();
        return void (this.#successor && this.yieldTo(this.#successor));
    }
  }

  desk(): Desk {
    return this.#setup.desk();
  }

  emit(event: Progress, message?: MessageLabel): void {
    if (event.type === "item" && event.item.type === "command") this.#ranCommand = true;
    else if (event.type === "warning" && event.code === "historyUnsaved") this.#unsaved = event.message;
    this.#setup.observe(event);
    this.stream.push(event, message);
  }

  journal(invocation: Invocation, background: boolean): JournalledCall {
    return journalCall(this.#setup.journal, this, invocation, background);
  }

  answer(ask: Ask, result: unknown): Promise<void> {
    return this.#setup.session.answer(ask, result);
  }

  countCall(): void {
    this.#spending?.note("work");
    this.#enforce(this.#spending?.toolCall());
  }

  countModelCall(spent: Usage, bySubAgent: boolean): void {
    this.#enforce(this.#spending?.modelCall(spent, bySubAgent));
  }

  #spend(spending: Spending, event: Progress): void {
    if (event.type === "text") spending.note("text");
    else if (startsWork(event)) this.countCall();
  }

  #enforce(overrun: AdapterError | undefined): void {
    if (overrun && this.#phase === "running") this.stop(overrun);
  }

  /** Warns if the server will cut a tool's output on its way to the model. */
  async checkLength({ name, callId, output }: { name: string; callId: string; output: string }): Promise<void> {
    const limit = await this.thread.results?.outputLimit(this.model)?.catch(ignore);
    const bytes = Buffer.byteLength(output);
    if (!limit || bytes <= limit) return;
    const message = `the output of ${name} is ${bytes} bytes, and the server gives the model about ${limit} of them. Return less, or raise \`tool_output_token_limit\` in \`config\``;
    this.rules.log("warn", { key: this.key, callId, bytes, limit, code: "toolOutputCut" }, message);
    this.emit({ type: "warning", code: "toolOutputCut", message });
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
    const heeded = await within(Promise.race([insist(), settled]), this.rules.timeouts.interruptMs);
    if (!heeded) {
      this.rules.log("warn", { key: this.key, turnId: this.id }, "the server did not end an interrupted turn");
      if (!isStopped) this.#setup.session.overruns.add(this.thread, this.id);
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
    }, this.rules.timeouts.graceMs);
  }
}
