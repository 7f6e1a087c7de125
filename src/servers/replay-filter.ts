// Where a thread is rejoined, what it did meanwhile is replayed and its open requests come again. This sits before the
// state machine, and lets each thing through once and in order.

import type { Reply, Signal } from "../conversations/signals.js";
import type { Rejoined } from "../dialects/contract/thread.js";
import type { RequestId } from "../rpc/connection.js";
import { type Deferred, deferred } from "../waiting.js";

/** What has passed of one thread's running turn. */
interface Passed {
  names: Set<string>;
  requests: Map<RequestId, Reply | undefined>;
  rejoined?: true;
  /** Set while the message under way may lack deltas. Its end has all of its text. */
  mayLackDeltas?: boolean;
}

/** Drops what a replay repeats, and holds back live signals while a thread's replay is fetched. One for each session. */
export class ReplayFilter {
  readonly #receive: (signal: Signal) => void;
  readonly #reply: (id: RequestId, answer: Reply) => void;
  readonly #passed = new Map<string | undefined, Passed>();
  readonly #held = new Map<string | undefined, (() => Signal)[]>();
  readonly #released = new Map<string, Deferred<void>>();
  /** Each thread's total of input tokens, as of the last usage that has passed. */
  readonly #totals = new Map<string | undefined, number>();

  constructor(receive: (signal: Signal) => void, reply: (id: RequestId, answer: Reply) => void) {
    this.#receive = receive;
    this.#reply = reply;
  }

  /** Takes a signal. A request that has to wait is read `again`, as it may need what the replay tells. */
  take(signal: Signal, again?: () => Signal): void {
    const held = this.#held.get(signal.threadId);
    if (held) held.push(again ?? (() => signal));
    else if (this.#isNew(signal)) this.#receive(signal);
  }

  /** Keeps an answer, which may be lost on its way. */
  noteAnswer(id: RequestId, answer: Reply): void {
    for (const { requests } of this.#passed.values()) if (requests.has(id)) requests.set(id, answer);
  }

  /** Keeps back a thread's signals until `release`. False if someone else is doing so. */
  hold(threadId: string): boolean {
    return !this.#held.has(threadId) && !!this.#held.set(threadId, []);
  }

  /** While a thread's signals are kept back, a promise of their having passed. */
  whenReleased(threadId: string): Promise<void> | undefined {
    if (!this.#held.has(threadId)) return undefined;
    const released = this.#released.get(threadId) ?? deferred();
    this.#released.set(threadId, released);
    return released.promise;
  }

  /** Passes on what was missed, and then what was held. */
  release(threadId: string, found?: Rejoined): void {
    const held = this.#held.get(threadId) ?? [];
    this.#held.delete(threadId);
    if (typeof found === "object") {
      const passed = this.#of(threadId);
      passed.rejoined = true;
      for (const notice of found.notices) if (!this.#isCounted(notice)) this.take(notice);
      passed.mayLackDeltas = true;
    }
    for (const read of held) {
      const signal = read();
      if (!(typeof found === "object" && this.#isCounted(signal))) this.take(signal);
    }
    if (typeof found === "object" && found.last) this.take(found.last);
    this.#released.get(threadId)?.resolve();
    this.#released.delete(threadId);
  }

  /** Whether this is usage that has passed already. */
  #isCounted(signal: Signal): boolean {
    return (
      signal.type === "usage" && !!signal.total && signal.total.inputTokens <= (this.#totals.get(signal.threadId) ?? -1)
    );
  }

  /** A thread is no longer listened to. Another host may take it, and this one may pick its turn up later. */
  forget(threadId: string): void {
    this.#passed.delete(threadId);
    this.#totals.delete(threadId);
  }

  #isNew(signal: Signal): boolean {
    const { threadId } = signal;
    if (signal.type === "usage" && signal.total) this.#totals.set(threadId, signal.total.inputTokens);
    if (signal.type === "ended" || signal.type === "unloaded") {
      this.#passed.delete(threadId);
    } else if (signal.type === "text") {
      const passed = this.#passed.get(threadId);
      return !passed?.rejoined || !(passed.mayLackDeltas || passed.names.has(`message ${signal.itemId}`));
    } else if (signal.type === "request") {
      const { requests } = this.#of(threadId);
      const answer = requests.get(signal.id);
      if (answer) this.#reply(signal.id, answer);
      if (requests.has(signal.id)) return false;
      if (threadId !== undefined) requests.set(signal.id, undefined);
    } else {
      const name = nameOf(signal);
      if (name === undefined) return true;
      const passed = this.#of(threadId);
      if (passed.rejoined && passed.names.has(name)) return false;
      passed.names.add(name);
      if (signal.type === "opening") passed.mayLackDeltas = false;
    }
    return true;
  }

  #of(threadId: string | undefined): Passed {
    const passed = this.#passed.get(threadId) ?? { names: new Set(), requests: new Map() };
    this.#passed.set(threadId, passed);
    return passed;
  }
}

/** A name for what a replay could say a second time. */
function nameOf(signal: Signal): string | undefined {
  if (signal.type === "opening" || signal.type === "message") return `${signal.type} ${signal.itemId}`;
  if (signal.type === "recorded") return `recorded ${signal.receipt}`;
  if (signal.type === "asked") return JSON.stringify(signal.inquiry);
  if (signal.type !== "progress") return undefined;
  const { event } = signal;
  if (event.type === "item") return `item ${event.item.id} ${event.item.status}`;
  return event.type === "compaction" ? `compaction ${event.status}` : undefined;
}
