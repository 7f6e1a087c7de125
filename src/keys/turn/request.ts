import { randomUUID } from "node:crypto";
import type { TurnResult } from "../../conversations/events.js";
import type { Parts, ReviewTarget } from "../../conversations/input.js";
import { AdapterError, withDiagnostics } from "../../errors.js";
import type { StoredContext, TurnRecord } from "../../store/records.js";
import type { AnswerFormat } from "../../tools/answer-format.js";
import { deferred, unlessAborted } from "../../waiting.js";
import type { TurnHooks } from "../feature.js";
import type { Conclusion } from "../feed/event-log.js";
import type { Key } from "../key.js";
import type { Work } from "../runner.js";
import type { RunningTurn } from "./running-turn.js";
import type { Turn, TurnOptions } from "./turn.js";

/** What a turn is to do. */
export interface Asked {
  input: Parts;
  options: TurnOptions;
  review?: ReviewTarget | undefined;
  /** The turn whose tool has asked for this one. */
  caller?: TurnRequest | undefined;
}

/** A turn that has been accepted, as its caller waits for it: in line, being prepared, or running. */
export class TurnRequest implements Asked, Work {
  readonly input: Parts;
  readonly options: TurnOptions;
  readonly review: ReviewTarget | undefined;
  readonly caller: TurnRequest | undefined;
  /** The key's name. */
  readonly key: string;
  /** How its answer is read, once it has been sent. */
  format: AnswerFormat | undefined;
  /** The features that take part in it. */
  readonly hooks: TurnHooks[];
  readonly request: TurnRequest = this;
  /** What it does once it has the key. A turn that the server starts has nothing to do. */
  run: Work["run"];
  /** Hears when the server starts a turn that was expected. */
  adopted: (() => void) | undefined;
  readonly #key: Key;
  readonly #controller = new AbortController();
  readonly #started = deferred<Turn<unknown>>();
  readonly #result = deferred<TurnResult<unknown>>();
  #record: Readonly<TurnRecord>;
  #actor: { context: unknown; lost?: StoredContext };
  #sent: { running?: RunningTurn; handle: Turn<unknown>; stop(error: AdapterError): void } | undefined;

  /** `inherited` is the record of a turn that another host began. */
  constructor(key: Key, { input, options, review, caller }: Asked, inherited?: TurnRecord) {
    this.input = input;
    this.options = options;
    this.review = review;
    this.caller = caller;
    this.key = key.name;
    this.#key = key;
    this.#record = inherited ?? { id: randomUUID(), toolStarted: false, startedAt: Date.now() };
    this.#actor = inherited ? key.contexts.restore(inherited.context) : { context: options.context };
    this.hooks = key.shared.features.flatMap((feature) => feature.turn?.(key, this) ?? []);
  }

  /** What the store has on the turn while it runs. */
  get record(): Readonly<TurnRecord> {
    return this.#record;
  }

  get context(): unknown {
    return this.#actor.context;
  }

  /** Whether the turn had a `context` that only another process could have given back. */
  get hasLostContext(): boolean {
    return this.#actor.lost !== undefined;
  }

  /** Resolves with the turn once the server has named it. */
  get started(): Promise<Turn<unknown>> {
    return this.#started.promise;
  }

  get result(): Promise<TurnResult<unknown>> {
    return this.#result.promise;
  }

  /** Aborts when the turn is given up before it has reached the server. */
  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  get running(): RunningTurn | undefined {
    return this.#sent?.running;
  }

  /** Whether another process runs it. */
  get elsewhere(): boolean {
    return this.#sent !== undefined && !this.#sent.running;
  }

  /** What the host holds, once the server has named the turn. */
  get handle(): Turn<unknown> | undefined {
    return this.#sent?.handle.id ? this.#sent.handle : undefined;
  }

  /** Changes the turn's record. The change is stored with the record's next write. */
  note(members: Partial<TurnRecord>): void {
    this.#record = { ...this.#record, ...members };
  }

  /** Gives a turn that no caller asked for the context of the entry that did. */
  actFor(context: StoredContext | undefined): void {
    this.#actor = this.#key.contexts.restore(context);
  }

  /** The turn's context, for a record that may outlive it. */
  storeContext(): StoredContext | undefined {
    return this.#actor.lost ?? this.#key.contexts.store(this.context);
  }

  /** Follows the host's signal, from now until the turn settles. */
  watch(): void {
    if (this.options.signal?.aborted) this.#onAbort();
    else this.options.signal?.addEventListener("abort", this.#onAbort, { once: true });
  }

  /** Fails the turn, wherever it is. */
  abort(error: AdapterError): void {
    if (this.#sent) return void this.#sent.stop(error);
    this.#controller.abort(error);
    this.#giveUp(error);
  }

  /** The turn is on its way to the server: the caller gets it once it is named. */
  runsHere(running: RunningTurn, handle: Turn<unknown>): void {
    this.#sent = { running, handle, stop: (error) => running.stop(error) };
    running.named.promise.then(() => this.hand(handle), this.#giveUp);
    if (this.signal.aborted) running.stop(this.signal.reason);
  }

  /** The key's owner has started the turn. */
  runsElsewhere(handle: Turn<unknown>, stop: (error: AdapterError) => void): void {
    this.#sent = { handle, stop };
    this.hand(handle);
    if (this.signal.aborted) stop(this.signal.reason);
  }

  /** Gives the caller its turn. */
  hand(turn: Turn<unknown>): void {
    this.#started.resolve(turn);
  }

  /** Tells the caller how the turn ended. Only the key's runner calls this. */
  settle(conclusion: Conclusion): void {
    this.options.signal?.removeEventListener("abort", this.#onAbort);
    if (!conclusion.error) this.#result.resolve(conclusion.result);
    else
      for (const waiting of [this.#started, this.#result])
        waiting.reject(withDiagnostics(conclusion.error, this.#key.server.current.diagnostics));
    for (const hooks of this.hooks) hooks.settled?.(conclusion);
  }

  readonly #giveUp = (error: AdapterError): void => this.#key.runner.conclude(this, { error });
  readonly #onAbort = (): void => this.abort(abortedBy(this.options.signal));
}

/** Waits for another's turn, unless the caller's own signal aborts first. */
export function orInterrupted<Value>(work: Promise<Value>, signal: AbortSignal | undefined): Promise<Value> {
  if (!signal) return work;
  return unlessAborted(work, signal).catch((error) => Promise.reject(signal.aborted ? abortedBy(signal) : error));
}

function abortedBy(signal: AbortSignal | undefined): AdapterError {
  return new AdapterError("Interrupted", "the turn was aborted by its signal", { cause: signal?.reason });
}
