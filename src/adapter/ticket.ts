import type { TurnResult } from "../conversations/events.js";
import { AdapterError } from "../errors.js";
import { deferred, unlessAborted } from "../waiting.js";
import type { Conversation, Ticket } from "./conversation.js";
import type { Core } from "./core.js";
import type { LiveTurn } from "./live-turn.js";
import type { Conclusion } from "./stream.js";
import type { TurnTrace } from "./tracing.js";
import type { Turn, TurnOptions } from "./turn.js";

/** A caller's claim on a turn. While it is open the key is busy, and it closes exactly once. */
export class OpenTicket implements Ticket {
  readonly idempotencyKey: string | undefined;
  readonly trace: TurnTrace | undefined;
  readonly #core: Core;
  readonly #conversation: Conversation;
  readonly #hostSignal: AbortSignal | undefined;
  readonly #controller = new AbortController();
  readonly #started = deferred<Turn<unknown>>();
  readonly #result = deferred<TurnResult<unknown>>();
  #live: LiveTurn | undefined;

  constructor(core: Core, conversation: Conversation, { signal, idempotencyKey }: TurnOptions) {
    this.#core = core;
    this.#conversation = conversation;
    this.#hostSignal = signal;
    this.idempotencyKey = idempotencyKey;
    this.trace = core.tracing?.(conversation.key);
    conversation.tickets.push(this);
    if (signal?.aborted) this.#onAbort();
    else signal?.addEventListener("abort", this.#onAbort, { once: true });
  }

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

  abort(error: AdapterError): void {
    if (this.#live) return void this.#live.stop(error);
    this.#controller.abort(error);
    this.close({ error });
  }

  /** The turn is on its way to the server: the caller gets it once it is named. */
  board(live: LiveTurn, turn: Turn<unknown>): void {
    this.#live = live;
    this.trace?.board(live.thread.id, live.model);
    live.named.promise.then(
      () => this.hand(turn),
      (error) => this.close({ error }),
    );
    if (this.signal.aborted) live.stop(this.signal.reason);
  }

  /** Gives the caller its turn. */
  hand(turn: Turn<unknown>): void {
    this.#started.resolve(turn);
  }

  /** Frees the key, and then tells the caller. */
  close(conclusion: Conclusion): void {
    this.#conversation.tickets = this.#conversation.tickets.filter((ticket) => ticket !== this);
    this.#hostSignal?.removeEventListener("abort", this.#onAbort);
    this.trace?.end(conclusion);
    if (!conclusion.error) return void this.#result.resolve(conclusion.result);
    this.#core.stamp(conclusion.error);
    this.#started.reject(conclusion.error);
    this.#result.reject(conclusion.error);
  }

  readonly #onAbort = (): void => this.abort(abortedBy(this.#hostSignal));
}

/** Waits for another's turn, unless the caller's own signal aborts first. */
export function orInterrupted<Value>(work: Promise<Value>, signal: AbortSignal | undefined): Promise<Value> {
  if (!signal) return work;
  return unlessAborted(work, signal).catch((error) => Promise.reject(signal.aborted ? abortedBy(signal) : error));
}

function abortedBy(signal: AbortSignal | undefined): AdapterError {
  return new AdapterError("Interrupted", "the turn was aborted by its signal", { cause: signal?.reason });
}
