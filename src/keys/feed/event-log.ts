import type { Progress, TurnResult } from "../../conversations/events.js";
import type { AdapterError } from "../../errors.js";
import type { Run } from "../../store/records.js";

/** How a turn ends for those who read it. */
export type Conclusion = { result: TurnResult<unknown>; error?: undefined } | { error: AdapterError };

/** An event and, if it is a delta, those of the same thing that followed it. */
export interface Span {
  readonly event: Progress;
  /** The later deltas, without an object each. */
  readonly more: string[];
  /** How many events there are up to here, if a stream of deltas counts as one. */
  readonly ordinal: number;
  /** The log's weight before this. */
  readonly weightBefore: number;
  /** A tool call is `waiting` while it is journalled, and no reader gets past it. One that is `dropped` is skipped. */
  hold: "waiting" | "dropped" | undefined;
}

/** A place in a log: a span by its number, and an event in that. */
export interface Place {
  span: number;
  offset: number;
}

/** A long stream is cut into spans, so that its start can be forgotten. */
const SPAN_DELTAS = 1024;
/** About what a delta and a span take in memory beside their text. */
const DELTA_WEIGHT = 32;
const SPAN_WEIGHT = 256;

/** A turn's events, for its iterator and all its watchers. Adding never waits, so no reader holds up anybody. */
export class EventLog {
  /** Called after each change, once a watcher has asked for that. */
  onChange: (() => void) | undefined;
  readonly #maxWeight: number;
  #spans: Span[] = [];
  #last: Span | undefined;
  #first = 0;
  #weight = 0;
  #conclusion: Conclusion | undefined;

  constructor(maxWeight: number) {
    this.#maxWeight = maxWeight;
  }

  /** The number of the oldest span that is kept. */
  get first(): number {
    return this.#first;
  }

  /** About how many bytes are kept. */
  get weight(): number {
    return this.#weight - (this.#spans[0]?.weightBefore ?? this.#weight);
  }

  get last(): Span | undefined {
    return this.#last;
  }

  get conclusion(): Conclusion | undefined {
    return this.#conclusion;
  }

  /** Moves `place` on to the next event that may be read, and gives its span. Nothing if there is none yet. */
  seek(place: Place): Span | undefined {
    for (;;) {
      const span = this.#spans[place.span - this.#first];
      if (!span || span.hold === "waiting") return undefined;
      if (!span.hold && place.offset <= span.more.length) return span;
      // The last span may still grow.
      if (span === this.#last) return undefined;
      place.span++;
      place.offset = 0;
    }
  }

  /** Adds an event. The spans from number `unread` on are kept, whatever they weigh. */
  add(event: Progress, size: number, unread: number, hold?: "waiting"): Span {
    let span = this.#last;
    const continues = isMore(span?.event, event);
    if (span && continues && span.more.length < SPAN_DELTAS) {
      span.more.push(event.delta);
      this.#weight += size + DELTA_WEIGHT;
    } else {
      if (this.weight > this.#maxWeight) this.#forget(unread);
      const ordinal = (span?.ordinal ?? 0) + (continues ? 0 : 1);
      span = { event, more: [], ordinal, weightBefore: this.#weight, hold };
      this.#spans.push(span);
      this.#last = span;
      this.#weight += size + SPAN_WEIGHT;
    }
    this.onChange?.();
    return span;
  }

  /** The events from `place` on, for a copy of this log in another process. It moves `place` past them. */
  runsFrom(place: Place): Run[] {
    if (place.span < this.#first) Object.assign(place, { span: this.#first, offset: 0 });
    const runs: Run[] = [];
    for (let span = this.seek(place); span; span = this.seek(place)) {
      runs.push({ ...place, event: eventAt(span, place.offset), more: span.more.slice(place.offset) });
      place.offset = span.more.length + 1;
    }
    return runs;
  }

  /** Adds such runs to this copy, each at its own place. `first` is the oldest span that the original still had. */
  addRuns(runs: Run[], first: number): void {
    for (const { span: number, offset, event, more } of runs) {
      const next = this.#first + this.#spans.length;
      const weightBefore = this.#weight;
      this.#weight += more.reduce((sum, delta) => sum + delta.length + DELTA_WEIGHT, sizeOf(event) + SPAN_WEIGHT);
      if (offset > 0 && number === next - 1 && "delta" in event) this.#last?.more.push(event.delta, ...more);
      else if (offset > 0) this.#restartAt(number + 1);
      else if (number >= next) {
        if (first > next) this.#restartAt(first);
        this.#last = { event, more, ordinal: 0, weightBefore, hold: undefined };
        // The spans in between were taken back before anyone saw them.
        while (this.#first + this.#spans.length < number) this.#spans.push({ ...this.#last, hold: "dropped" });
        this.#spans.push(this.#last);
      }
    }
    if (this.weight > this.#maxWeight) this.#forget(Number.POSITIVE_INFINITY);
  }

  release(span: Span, verdict: "deliver" | "drop"): void {
    if (verdict === "drop") span.hold = "dropped";
    else if (span.hold === "waiting") span.hold = undefined;
    this.onChange?.();
  }

  conclude(conclusion: Conclusion): void {
    this.#conclusion ??= conclusion;
    // A call that is still being journalled must not hold back the end.
    for (const span of this.#spans) if (span.hold) span.hold = "dropped";
    this.onChange?.();
  }

  #restartAt(span: number): void {
    this.#spans = [];
    this.#last = undefined;
    this.#first = span;
  }

  /** Forgets the older half, so that this is seldom needed. */
  #forget(unread: number): void {
    let count = 0;
    const isOld = (span: Span | undefined): boolean =>
      span !== undefined && span.hold !== "waiting" && this.#weight - span.weightBefore > this.#maxWeight / 2;
    while (this.#first + count < unread && isOld(this.#spans[count])) count++;
    if (count > 0) this.#spans = this.#spans.slice(count);
    this.#first += count;
  }
}

/** The event at an offset in a span. */
export function eventAt({ event, more }: Span, offset: number): Progress {
  const delta = offset > 0 ? more[offset - 1] : undefined;
  if (delta === undefined) return event;
  if (event.type !== "text") return { ...event, delta } as Progress;
  // Spelled out, as a spread would take longer than all the rest of a delta's way.
  const { messageId, phase } = event;
  return messageId === undefined
    ? { type: "text", delta }
    : phase
      ? { type: "text", delta, messageId, phase }
      : { type: "text", delta, messageId };
}

/** Whether an event is a delta of the same thing as the one before it. */
export function isMore(before: Progress | undefined, event: Progress): event is Extract<Progress, { delta: string }> {
  if (before?.type !== event.type) return false;
  if (event.type === "output") return "itemId" in before && before.itemId === event.itemId;
  return event.type === "text" ? (before as typeof event).messageId === event.messageId : event.type === "reasoning";
}

/** About how many characters of text an event holds. */
export function sizeOf(event: Progress): number {
  if (event.type === "text") return event.delta.length;
  if (event.type === "item" && event.item.type === "fileChange")
    return event.item.changes.reduce((sum, { diff }) => sum + diff.length, 0);
  if (event.type === "item") return ("output" in event.item && event.item.output?.length) || 0;
  return event.type === "diff" ? event.diff.length : "delta" in event ? event.delta.length : 0;
}
