import type { Progress, TurnEvent } from "../../conversations/events.js";
import { AdapterError } from "../../errors.js";
import { type Deferred, deferred } from "../../waiting.js";
import { type Conclusion, EventLog, eventAt, isMore, type Place, type Span, sizeOf } from "../feed/event-log.js";

/** How far a consumer may fall behind, and how much is kept for watchers. */
export type StreamLimits = Record<"maxHeldEvents" | "maxHeldText" | "maxWatchBytes", number>;

type Step = IteratorResult<TurnEvent<unknown>, undefined>;

const FINISHED: Step = { done: true, value: undefined };
/** A consumer this far behind gets its text in fewer, longer pieces. */
const MERGE_FROM = 1024;

/** A turn's log, as its one consumer reads it. Unlike a watcher it misses nothing, or else the turn fails. */
export class EventStream {
  readonly log: EventLog;
  readonly #limits: StreamLimits;
  readonly #onOverflow: (error: AdapterError) => void;
  readonly #place: Place = { span: 0, offset: 0 };
  #consumer: "absent" | "iterating" | "discarding" | "finished" = "absent";
  #heldEvents = 0;
  #heldText = 0;
  /** The span that was read last. */
  #read: Span | undefined;
  /** Once an event has been dropped, so are all later ones: nobody must read across a gap. */
  #overflowed = false;
  #readers: Deferred<Step>[] = [];

  constructor(limits: StreamLimits, onOverflow: (error: AdapterError) => void) {
    this.log = new EventLog(limits.maxWatchBytes);
    this.#limits = limits;
    this.#onOverflow = onOverflow;
  }

  get consumer(): "absent" | "iterating" | "discarding" | "finished" {
    return this.#consumer;
  }

  /** Adds an event. One that is `waiting` holds back all later ones until it is released. */
  push(event: Progress, hold?: "waiting"): Span | undefined {
    const { log } = this;
    if (log.conclusion || this.#overflowed) return undefined;
    const size = sizeOf(event);
    if (this.#consumer === "discarding" || this.#consumer === "finished")
      return log.add(event, size, Number.POSITIVE_INFINITY, hold);
    const { maxHeldEvents, maxHeldText } = this.#limits;
    if (this.#heldEvents > 0 || this.#readers.length === 0) {
      if (this.#heldText + size > maxHeldText)
        return void this.#overflow(`${maxHeldText} characters (limits.maxHeldText)`);
      if ((log.last?.ordinal ?? 0) - (this.#read?.ordinal ?? 0) >= maxHeldEvents && !isMore(log.last?.event, event))
        return void this.#overflow(`${maxHeldEvents} events (limits.maxHeldEvents)`);
    }
    this.#heldEvents++;
    this.#heldText += size;
    const span = log.add(event, size, this.#place.span, hold);
    if (this.#readers.length > 0) this.#serve();
    return span;
  }

  /** Lets a waiting event through or, unless the consumer has had it, takes it back. */
  release(span: Span | undefined, verdict: "deliver" | "drop"): void {
    if (span) this.log.release(span, verdict);
    this.#serve();
  }

  /** Ends the stream, after what it holds. */
  conclude(conclusion: Conclusion): void {
    this.log.conclude(conclusion);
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
    return true;
  }

  /** The consumer has left. */
  finish(): void {
    this.#consumer = "finished";
    this.#serve();
  }

  next(): Promise<Step> {
    // The usual case under load, which needs no promise of its own to be settled later.
    const value = this.#readers.length === 0 && this.#shift();
    if (value) return Promise.resolve({ done: false, value });
    const reader = deferred<Step>();
    this.#readers.push(reader);
    if (this.log.conclusion || this.#consumer === "finished") this.#serve();
    return reader.promise;
  }

  #serve(): void {
    while (this.#readers.length > 0) {
      const value = this.#shift();
      const { conclusion } = this.log;
      if (value) this.#readers.shift()?.resolve({ done: false, value });
      else if (this.#consumer === "finished") this.#readers.shift()?.resolve(FINISHED);
      else if (conclusion) {
        this.#consumer = "finished";
        const reader = this.#readers.shift();
        if (conclusion.error) reader?.reject(conclusion.error);
        else reader?.resolve({ done: false, value: { type: "done", result: conclusion.result } });
      } else return;
    }
  }

  #shift(): Progress | undefined {
    const place = this.#place;
    const span = this.#consumer === "iterating" ? this.log.seek(place) : undefined;
    if (!span) return undefined;
    let event = eventAt(span, place.offset++);
    if (this.#heldEvents-- > Math.min(MERGE_FROM, this.#limits.maxHeldEvents / 2) && "delta" in event) {
      const rest = span.more.slice(place.offset - 1);
      event = { ...event, delta: event.delta + rest.join("") };
      place.offset += rest.length;
      this.#heldEvents -= rest.length;
    }
    this.#heldText -= sizeOf(event);
    this.#read = span;
    return event;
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
