import type { Progress, TurnEvent, TurnResult } from "../conversations/events.js";
import { AdapterError } from "../errors.js";
import { type Deferred, deferred } from "../waiting.js";

/** How far a consumer may fall behind. */
export type StreamLimits = Record<"maxHeldEvents" | "maxHeldText", number>;

type Event = TurnEvent<unknown>;
type Mergeable = { type: string } | Extract<Progress, { delta: string }>;
type Step = IteratorResult<Event, undefined>;

/** How a turn ends for its consumer. */
export type Conclusion = { result: TurnResult<unknown>; error?: undefined } | { error: AdapterError };

const FINISHED: Step = { done: true, value: undefined };
/** A consumer this far behind gets its text in fewer, longer pieces. */
const MERGE_FROM = 1024;

/** A turn's events on their way to its one consumer. Pushing never waits, so a slow consumer stalls nobody. */
export class EventStream {
  readonly #limits: StreamLimits;
  readonly #onOverflow: (error: AdapterError) => void;
  /** Tool calls that hold their place in line while they are journalled, or that were taken back. */
  #reserved: Map<Event, "waiting" | "dropped"> | undefined;
  #consumer: "absent" | "iterating" | "discarding" | "finished" = "absent";
  #held: Progress[] = [];
  #head = 0;
  #heldText = 0;
  /** Once an event has been dropped, so are all later ones: the consumer must not read across a gap. */
  #overflowed = false;
  #readers: Deferred<Step>[] = [];
  #conclusion: Conclusion | undefined;

  constructor(limits: StreamLimits, onOverflow: (error: AdapterError) => void) {
    this.#limits = limits;
    this.#onOverflow = onOverflow;
  }

  get consumer(): "absent" | "iterating" | "discarding" | "finished" {
    return this.#consumer;
  }

  /** Adds an event. */
  push(event: Progress): void {
    if (this.#conclusion || this.#overflowed) return;
    if (this.#consumer === "discarding" || this.#consumer === "finished") return;
    const waiting = this.#held.length - this.#head;
    if (waiting === 0 && this.#readers.length > 0 && !this.#reserved?.has(event)) {
      return void this.#readers.shift()?.resolve({ done: false, value: event });
    }
    const { maxHeldEvents, maxHeldText } = this.#limits;
    const size = sizeOf(event);
    if (this.#heldText + size > maxHeldText)
      return void this.#overflow(`${maxHeldText} characters (limits.maxHeldText)`);
    const merged = waiting >= Math.min(MERGE_FROM, maxHeldEvents / 2) && merge(this.#held.at(-1), event);
    if (!merged && waiting >= maxHeldEvents)
      return void this.#overflow(`${maxHeldEvents} events (limits.maxHeldEvents)`);
    this.#heldText += size;
    if (!merged) this.#held.push(event);
  }

  /** Adds an event that neither it nor any later one is delivered before `release`. */
  reserve(event: Progress): void {
    this.#reserved ??= new Map();
    this.#reserved.set(event, "waiting");
    this.push(event);
  }

  /** Lets a reserved event through or, unless the consumer has had it, takes it back. */
  release(event: Progress, verdict: "deliver" | "drop"): void {
    if (verdict === "drop") this.#reserved?.set(event, "dropped");
    else if (this.#reserved?.get(event) === "waiting") this.#reserved.delete(event);
    this.#serve();
  }

  /** Ends the stream, after what it holds. */
  conclude(conclusion: Conclusion): void {
    this.#conclusion ??= conclusion;
    // A call that is still being journalled must not hold back the end.
    for (const event of this.#reserved?.keys() ?? []) this.#reserved?.set(event, "dropped");
    this.#serve();
  }

  /** A consumer has taken the iterator. */
  take(): void {
    if (this.#consumer === "absent") this.#consumer = "iterating";
  }

  /** Nobody will read the events. False if somebody does. */
  discard(): boolean {
    if (this.#consumer !== "absent") return false;
    this.#consumer = "discarding";
    this.#clear();
    return true;
  }

  /** The consumer has left. */
  finish(): void {
    this.#consumer = "finished";
    this.#clear();
    this.#serve();
  }

  next(): Promise<Step> {
    // The usual case under load, which needs no promise of its own to be settled later.
    if (this.#readers.length === 0 && this.#head < this.#held.length && !this.#reserved?.size) {
      return Promise.resolve({ done: false, value: this.#shift() });
    }
    const reader = deferred<Step>();
    this.#readers.push(reader);
    this.#serve();
    return reader.promise;
  }

  #serve(): void {
    while (this.#readers.length > 0) {
      const event = this.#held[this.#head];
      if (event) {
        const reservation = this.#reserved?.get(event);
        if (reservation === "waiting") return;
        this.#shift();
        if (reservation) this.#reserved?.delete(event);
        else this.#readers.shift()?.resolve({ done: false, value: event });
      } else if (this.#consumer === "finished") {
        this.#readers.shift()?.resolve(FINISHED);
      } else if (this.#conclusion) {
        this.#consumer = "finished";
        const reader = this.#readers.shift();
        if (this.#conclusion.error) reader?.reject(this.#conclusion.error);
        else reader?.resolve({ done: false, value: { type: "done", result: this.#conclusion.result } });
      } else return;
    }
  }

  #shift(): Progress {
    const event = this.#held[this.#head++] as Progress;
    this.#heldText -= sizeOf(event);
    if (this.#head === this.#held.length || this.#head >= MERGE_FROM) {
      this.#held = this.#head === this.#held.length ? [] : this.#held.slice(this.#head);
      this.#head = 0;
    }
    return event;
  }

  #clear(): void {
    this.#held = [];
    this.#head = 0;
    this.#heldText = 0;
  }

  #overflow(limit: string): void {
    this.#overflowed = true;
    this.#onOverflow(
      new AdapterError(
        "LimitExceeded",
        `the turn's consumer has fallen behind by over ${limit}. Read its events, or call result()`,
      ),
    );
  }
}

/** Adds a delta to the event before it, if that is a delta of the same thing. */
export function merge(last: Mergeable | undefined, event: Mergeable): boolean {
  if (last?.type !== event.type || !("delta" in last && "delta" in event)) return false;
  if ("itemId" in last && "itemId" in event && last.itemId !== event.itemId) return false;
  last.delta += event.delta;
  return true;
}

function sizeOf(event: Progress): number {
  if (event.type === "text") return event.delta.length;
  if (event.type === "item" && event.item.type === "fileChange")
    return event.item.changes.reduce((sum, { diff }) => sum + diff.length, 0);
  if (event.type === "item") return ("output" in event.item && event.item.output?.length) || 0;
  return event.type === "diff" ? event.diff.length : "delta" in event ? event.delta.length : 0;
}
