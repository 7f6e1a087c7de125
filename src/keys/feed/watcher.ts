// A watcher reads the logs of a key's turns from a place of its own. It holds nothing but that place, so one that is
// slow or forgotten costs nothing, and finds a gap.

import type { TurnEvent } from "../../conversations/events.js";
import type { AdapterError } from "../../errors.js";
import { type Deferred, deferred } from "../../waiting.js";
import { eventAt, type Place, type Span } from "./event-log.js";
import type { Feed, Watchable } from "./feed.js";

/** What a watcher is given. All watchers and the turn's own reader share `event`, so don't change it. */
export interface WatchEntry {
  /** Opaque. Pass it as `after` to go on from here. */
  id: string;
  /** Empty for a gap that no turn follows yet. */
  turnId: string;
  /** `gap` says that events are missing here: `history` has what became of them. */
  event: TurnEvent<unknown> | { type: "failed"; error: AdapterError } | { type: "gap" };
}

/** Where to start watching, and when to stop. */
export interface WatchOptions {
  /** The `id` of the last entry that was seen. */
  after?: string;
  signal?: AbortSignal;
}

/** A place in the log with this name. `stem` is the id of a place in the span `stemOf`, but for its offset. */
type Cursor = Place & { log: string; stem?: string; stemOf?: Span };
type Step = IteratorResult<WatchEntry, undefined>;

const FINISHED: Step = { done: true, value: undefined };
/** The span of a cursor that has read its log to the end. */
const END = -1;

/** Starts listening at once, and not at the first read. `feedOf` gives the key's feed, anew once one has expired. */
export function watch(feedOf: () => Feed, { after, signal }: WatchOptions): AsyncIterableIterator<WatchEntry> {
  let feed = feedOf();
  // A feed that is still being read from the store does not know yet where "now" was.
  let cursor = after === undefined ? (feed.origin === undefined ? undefined : endOf(feed.lastEnded)) : parse(after);
  const readers: Deferred<Step>[] = [];
  let left = false;
  // Not a generator, which would take longer over each delta than the turn itself does.
  const step = (): Step | undefined => {
    if (left) return FINISHED;
    if (feed.state === "expired") feed = feedOf();
    if (feed.origin !== undefined) {
      cursor ??= endOf(feed.origin);
      const value = read(feed, cursor);
      if (value) {
        feed.wasRead = true;
        return { done: false, value };
      }
    }
    if (feed.state !== "closed") return undefined;
    signal?.removeEventListener("abort", leave);
    return FINISHED;
  };
  const serve = (): void => {
    while (readers.length > 0) {
      const found = step();
      if (!found) return void feed.waiting.push(serve);
      readers.shift()?.resolve(found);
    }
  };
  const leave = (): void => {
    left = true;
    signal?.removeEventListener("abort", leave);
    if (readers.length > 0) feed.waiting = feed.waiting.filter((other) => other !== serve);
    feed.wasRead = true;
    serve();
  };
  if (signal?.aborted) leave();
  else signal?.addEventListener("abort", leave);
  const iterator: AsyncIterableIterator<WatchEntry> = {
    next() {
      const found = readers.length === 0 && step();
      if (found) return Promise.resolve(found);
      const reader = deferred<Step>();
      if (readers.push(reader) === 1) feed.waiting.push(serve);
      return reader.promise;
    },
    async return() {
      leave();
      return FINISHED;
    },
    [Symbol.asyncIterator]: () => iterator,
  };
  return iterator;
}

/** The id of the place before a log's first event. */
export function startOf(log: string): string {
  return idOf({ log, span: 0, offset: 0 });
}

/** A feed's entry at a cursor, which moves past it. That is a gap if the feed no longer has it. */
function read(feed: Feed, cursor: Cursor): WatchEntry | undefined {
  const index = feed.turns.findLastIndex(({ name }) => name === cursor.log);
  let turn = feed.turns[index];
  if (cursor.span === END && (turn || cursor.log === feed.before)) {
    turn = feed.turns[index + 1];
    if (!turn) return undefined;
    Object.assign(cursor, { log: turn.name, span: 0, offset: 0, stemOf: undefined });
  }
  if (turn && cursor.span >= turn.log.first) return next(turn, cursor);
  // A watcher that has fallen behind within a turn still gets its end.
  turn ??= feed.turns.findLast(({ log }) => !log.conclusion);
  Object.assign(cursor, turn ? { log: turn.name, span: turn.log.first, offset: 0 } : endOf(feed.lastEnded));
  return { id: idOf(cursor), turnId: turn?.id ?? "", event: { type: "gap" } };
}

/** The same within one turn. */
function next({ id: turnId, log }: Watchable, cursor: Cursor): WatchEntry | undefined {
  const span = log.seek(cursor);
  if (span) {
    const offset = cursor.offset++;
    if (cursor.stemOf !== span) {
      cursor.stemOf = span;
      cursor.stem = idOf({ ...cursor, offset: 0 }).slice(0, -1);
    }
    return { id: `${cursor.stem}${cursor.offset}`, turnId, event: eventAt(span, offset) };
  }
  const { conclusion } = log;
  if (!conclusion) return undefined;
  Object.assign(cursor, endOf(cursor.log));
  const event: WatchEntry["event"] = conclusion.error
    ? { type: "failed", error: conclusion.error }
    : { type: "done", result: conclusion.result };
  return { id: idOf(cursor), turnId, event };
}

function endOf(log: string): Cursor {
  return { log, span: END, offset: 0 };
}

function idOf({ log, span, offset }: Cursor): string {
  return `${log}.${span}.${offset}`;
}

function parse(id: string): Cursor {
  const [, log = "", span, offset] = /^(\w+)\.(-1|\d+)\.(\d+)$/.exec(id) ?? [];
  return { log, span: Number(span), offset: Number(offset) };
}
