import { randomUUID } from "node:crypto";
import type { TurnResult } from "../../conversations/events.js";
import { AdapterError } from "../../errors.js";
import type { TurnRecord } from "../../store/records.js";
import type { Scope } from "../../tools/dispatch.js";
import { deferred, unlessAborted } from "../../waiting.js";
import type { Conclusion } from "./event-log.js";
import type { RunningTurn } from "./running-turn.js";
import type { Turn, TurnOptions } from "./turn.js";

/** One turn's span. */
export interface TurnTrace {
  /** Runs a call in a span of its own, which is the active one for the tool's code. */
  call: NonNullable<Scope["trace"]>;
  /** The turn has its thread. */
  begin(threadId: string, model: string | undefined): void;
  end(conclusion: Conclusion): void;
}

/** What a request reports to. */
export interface RequestSetup {
  trace: TurnTrace | undefined;
  /** Tells the key that the turn has failed before the server named it. */
  giveUp(error: AdapterError): void;
  addDiagnostics(error: unknown): unknown;
}

/** A turn that has been accepted, as its caller waits for it: in line, being prepared, or running. */
export class TurnRequest {
  readonly options: TurnOptions;
  readonly record: TurnRecord;
  readonly trace: TurnTrace | undefined;
  readonly #setup: RequestSetup;
  readonly #controller = new AbortController();
  readonly #started = deferred<Turn<unknown>>();
  readonly #result = deferred<TurnResult<unknown>>();
  #sent: { running: RunningTurn; handle: Turn<unknown> } | undefined;

  constructor(options: TurnOptions, setup: RequestSetup, inherited?: TurnRecord) {
    this.options = options;
    this.record = inherited ?? {
      id: randomUUID(),
      idempotencyKey: options.idempotencyKey,
      budget: options.budget,
      toolStarted: false,
      startedAt: Date.now(),
    };
    this.trace = setup.trace;
    this.#setup = setup;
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

  /** What the host holds, once the server has named the turn. */
  get handle(): Turn<unknown> | undefined {
    return this.#sent?.running.id ? this.#sent.handle : undefined;
  }

  /** Follows the host's signal, from now until the turn settles. */
  watch(): void {
    if (this.options.signal?.aborted) this.#onAbort();
    else this.options.signal?.addEventListener("abort", this.#onAbort, { once: true });
  }

  /** Fails the turn, wherever it is. */
  abort(error: AdapterError): void {
    if (this.#sent) return void this.#sent.running.stop(error);
    this.#controller.abort(error);
    this.#setup.giveUp(error);
  }

  /** The turn is on its way to the server: the caller gets it once it is named. */
  attach(running: RunningTurn, handle: Turn<unknown>): void {
    this.#sent = { running, handle };
    this.trace?.begin(running.thread.id, running.model);
    running.named.promise.then(() => this.hand(handle), this.#setup.giveUp);
    if (this.signal.aborted) running.stop(this.signal.reason);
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
      for (const waiting of [this.#started, this.#result]) waiting.reject(this.#setup.addDiagnostics(conclusion.error));
    this.trace?.end(conclusion);
  }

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
