import { isDeepStrictEqual } from "node:util";
import { type Adapter, AdapterError, type ToolCall, type Turn, type TurnEvent } from "../../index.js";
import { ignore, within } from "../../waiting.js";
import { type Branches, isAlone } from "./branching.js";
import type { Call } from "./call.js";
import { answerOf, closingResults } from "./content.js";
import type { Source } from "./stamps.js";
import { unsentInput } from "./unsent.js";

/** The bridge of each key that has a turn. */
export type Bridges = Map<string, Bridge>;

/** What the models of one provider share. */
export interface Shared {
  adapter: Adapter;
  bridges: Bridges;
  branches: Branches;
  gatherMs: number;
  toolResultMs: number;
}

type Event = TurnEvent<unknown>;
type Started = { turn: Turn<unknown>; events: AsyncIterator<Event> };

const NO_TOOLS = { success: false, output: "no tool may be used for this answer" };

/** One turn, read as the AI SDK's steps. Between steps it stays open on the server, waiting for tool results. */
export class Bridge {
  readonly #first: Call;
  readonly #shared: Shared;
  readonly #key: string;
  readonly #stop = new AbortController();
  readonly #started: Promise<Started>;
  /** A read that outlasted its step belongs to the next. */
  #reading: Promise<IteratorResult<Event>> | undefined;
  #waiting: { calls: ToolCall[]; timer: NodeJS.Timeout } | undefined;
  #turn: Turn<unknown> | undefined;
  #unwatch: () => void = ignore;

  /** Goes on with the key's turn if the call brings the results that it waits for, and else replaces it. */
  static async enter(shared: Shared, key: string, call: Call): Promise<Bridge> {
    call.signal?.throwIfAborted();
    const current = shared.bridges.get(key);
    const bridge = current?.isResumedBy(call) ? current : new Bridge(shared, key, call, current);
    bridge.#watch(call.signal);
    await (bridge === current ? bridge.#respond(call) : bridge.#started).catch((error) => bridge.#fail(error));
    return bridge;
  }

  private constructor(shared: Shared, key: string, call: Call, former: Bridge | undefined) {
    this.#first = call;
    this.#shared = shared;
    this.#key = key;
    shared.bridges.set(key, this);
    this.#started = this.#start(former);
  }

  /** The call that begins the turn, until the server has accepted it. */
  get starting(): Call | undefined {
    return this.#turn ? undefined : this.#first;
  }

  /** Which turn the parts come from. Its `turnId` is empty until the server has accepted the turn. */
  get source(): Source {
    return { turnId: this.#turn?.id ?? "", ...(isAlone(this.#first) && { alone: true }) };
  }

  /** The events of one step, which ends with `done` or with tool calls. */
  async *step(): AsyncGenerator<Event> {
    const { turn, events } = await this.#started;
    const calls: ToolCall[] = [];
    try {
      for (;;) {
        this.#reading ??= events.next();
        // The server does not mark the end of a response's calls. One that comes later opens the next step.
        if (calls.length > 0 && !(await within(this.#reading, this.#shared.gatherMs))) break;
        const event: Event = (await this.#reading).value;
        this.#reading = undefined;
        this.#stop.signal.throwIfAborted();
        if (event.type === "done") await this.stop();
        // A thread that keeps its settings still offers its tools.
        if (event.type === "toolCall" && this.#first.toolless) await turn.respond(event.call.callId, NO_TOOLS);
        else if (event.type === "toolCall") calls.push(event.call);
        else yield event;
        if (event.type === "done") return;
      }
      this.#stop.signal.throwIfAborted();
    } catch (error) {
      await this.#fail(error);
    }
    // Nothing tells a model that its caller has stopped stepping.
    this.#waiting = { calls, timer: setTimeout(() => void this.stop(), this.#shared.toolResultMs).unref() };
    // The calls are given last, so that the caller runs no tool for a turn that has ended.
    for (const call of calls) yield { type: "toolCall", call };
  }

  /** Interrupts the turn unless it has ended, and resolves once its key is free. */
  async stop(reason: unknown = new AdapterError("Interrupted", "the call was stopped")): Promise<void> {
    this.#stop.abort(reason);
    this.#unwatch();
    clearTimeout(this.#waiting?.timer);
    await this.#started.then(({ turn }) => turn.interrupt(), ignore);
    if (this.#shared.bridges.get(this.#key) === this) this.#shared.bridges.delete(this.#key);
  }

  async #start(former: Bridge | undefined): Promise<Started> {
    const { adapter, branches } = this.#shared;
    const { signal } = this.#stop;
    await former?.stop(new AdapterError("Interrupted", "a newer call on the same key took this one's place"));
    const found = await branches.align(this.#key, this.#first, signal);
    const input = unsentInput(this.#first, found);
    const turn = await adapter.startTurn(this.#key, input, { ...this.#first.turnOptions, signal });
    this.#turn = turn;
    branches.note(this.#key, turn.id, this.#first, found);
    return { turn, events: turn[Symbol.asyncIterator]() };
  }

  private isResumedBy(call: Call): boolean {
    const results = closingResults(call.messages);
    if (results.length === 0 || this.#stop.signal.aborted) return false;
    if (!this.#waiting?.calls.some(({ callId }) => results.some(({ toolCallId }) => toolCallId === callId))) {
      if (this.#waiting && this.#shared.adapter.activeTurn(this.#key) !== this.#turn) return false;
      // Were the results to replace the turn, two callers on one key would keep interrupting each other.
      const message = "the key's turn is not waiting for these tool results. Send a user message to replace it";
      throw new AdapterError("Busy", message, { retryable: false });
    }
    if (isDeepStrictEqual(fixedPart(call), fixedPart(this.#first))) return true;
    const details = "The turn was interrupted, and a new one was given the tool results as text.";
    call.warnings.push({ type: "compatibility", feature: "settings that change between steps", details });
    return false;
  }

  async #respond({ messages }: Call): Promise<void> {
    const { calls = [], timer } = this.#waiting ?? {};
    clearTimeout(timer);
    this.#waiting = undefined;
    const { turn } = await this.#started;
    const results = new Map(closingResults(messages).map(({ toolCallId, output }) => [toolCallId, output]));
    const answers = calls.map(({ callId }) => ({
      callId,
      ...answerOf(results.get(callId) ?? { type: "error-text", value: "the caller gave no result" }),
    }));
    // `respond` takes only text. Sent first, the images wait and reach the model together with the results.
    const shown = answers.flatMap(({ callId, images }) => (images[0] ? [`[From call ${callId}]`, ...images] : []));
    if (shown.length > 0) {
      await turn.steer(shown).catch((error) => {
        // The next step reports how the turn ended.
        if (!(error instanceof AdapterError && error.code === "turnEnded")) throw error;
      });
    }
    for (const { callId, success, output } of answers) {
      await turn.respond(callId, { success, output }).catch((error) => {
        if (!(error instanceof AdapterError && error.kind === "LimitExceeded")) throw error;
        return turn.respond(callId, { success: false, output: "the tool ran, but its result is too large to send" });
      });
    }
  }

  /** Follows the latest call's signal, also while the caller runs its tools. */
  #watch(signal: AbortSignal | undefined): void {
    const abort = (): void => void this.stop(signal?.reason);
    this.#unwatch();
    signal?.addEventListener("abort", abort);
    this.#unwatch = () => signal?.removeEventListener("abort", abort);
  }

  /** Throws the first cause, as the AI SDK knows an abort by the signal's own reason. */
  async #fail(error: unknown): Promise<never> {
    await this.stop(error);
    throw this.#stop.signal.reason;
  }
}

/** What a running turn cannot change. */
function fixedPart({ system, tools, toolless, json, turnOptions: { context: _, ...options } }: Call): unknown {
  return { system, tools, toolless, json, options };
}
