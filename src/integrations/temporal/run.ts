import { setImmediate } from "node:timers/promises";
import type { Adapter, Turn, TurnResult } from "../../index.js";
import { ignore } from "../../waiting.js";
import type { Checkpoints, Unsaved } from "./checkpoints.js";
import type { EventWriter } from "./event-writer.js";
import { toFailure } from "./failures.js";
import type { Message, Outcome } from "./messages.js";
import { recap } from "./recap.js";

/** What a run tells its worker. */
interface Listener {
  warn(message: string): void;
  /** The turn waits on this request for approval no longer. */
  decided(requestId: string): void;
}

/** A message that this worker is running, from the import of its key's history to the next snapshot. */
export class Run {
  readonly id: string;
  readonly #adapter: Adapter;
  readonly #key: string;
  readonly #message: Message;
  readonly #listener: Listener;
  readonly #starting = new AbortController();
  #turn: Turn<unknown> | undefined;

  constructor(adapter: Adapter, key: string, message: Message, listener: Listener) {
    this.id = message.id;
    this.#adapter = adapter;
    this.#key = key;
    this.#message = message;
    this.#listener = listener;
  }

  /** Gives what came of the turn, once that is in a snapshot. It rejects if the history could not be moved. */
  async perform(checkpoints: Checkpoints, events: EventWriter): Promise<Outcome> {
    const key = this.#key;
    const lost = await checkpoints.restore(key);
    const earlier = lost?.id === this.id ? lost : undefined;
    if (lost && !earlier) await this.#recap(lost);
    await checkpoints.begin(key, this.#message, earlier);

    const outcome = await this.#run(events).then(
      (result): Outcome => ({ result }),
      (error): Outcome => ({ failure: toFailure(error) }),
    );
    await events.end(outcome);
    // Nothing was learnt of the lost attempt, so it stays on record for the next.
    if (earlier && !this.#turn && outcome.failure?.retryable) return outcome;
    if (earlier && outcome.failure && !this.#turn) await this.#recap(earlier);
    if (earlier && !outcome.failure && !(await this.#isInHistory(outcome.result)))
      await this.#recap(earlier, outcome.result);
    await checkpoints.save(key);
    return outcome;
  }

  /** Stops the turn, which then ends as `interrupted`, or keeps it from starting. */
  interrupt(): void {
    if (this.#turn) this.#turn.interrupt().catch(ignore);
    else this.#starting.abort();
  }

  async #run(events: EventWriter): Promise<TurnResult<unknown>> {
    const { id, input, ...options } = this.#message;
    const { signal } = this.#starting;
    const watching = new AbortController();
    const entries = this.#adapter.watch(this.#key, { signal: watching.signal });
    try {
      const turn = await this.#adapter.startTurn(this.#key, input, {
        ...options,
        signal,
        idempotencyKey: id,
        whenBusy: "queue",
      });
      this.#turn = turn;
      const copy = async (): Promise<void> => {
        for await (const entry of entries) {
          if (entry.turnId === turn.id) events.add(entry);
          if (entry.event.type === "decision") this.#listener.decided(entry.event.requestId);
        }
      };
      copy().catch(ignore);
      return await turn.result();
    } finally {
      // The turn's last entries are in memory by now. One that a stored result stands in for has none to wait for.
      await setImmediate();
      watching.abort();
    }
  }

  async #recap(lost: Unsaved, result?: TurnResult<unknown>): Promise<void> {
    const text = recap(lost, await this.#adapter.journal(this.#key), result);
    try {
      await this.#adapter.inbox(this.#key).add(text);
    } catch (error) {
      const { kind, message } = toFailure(error);
      if (kind !== "LimitExceeded") throw error;
      // Only a turn drains a full inbox, so failing here would stop the key for good.
      this.#listener.warn(`the model could not be told of the lost turn ${JSON.stringify(lost.id)}: ${message}`);
    }
  }

  /** A result that came from the store's receipt is not. */
  async #isInHistory({ turnId }: TurnResult<unknown>): Promise<boolean> {
    const { turns } = await this.#adapter.history(this.#key, { order: "newest", limit: 5 });
    return turns.some(({ id }) => id === turnId);
  }
}
