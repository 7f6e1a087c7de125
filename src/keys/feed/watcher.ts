import { type Deferred, deferred } from "../../waiting.js";
import { eventAt, type Place, type Span } from "./event-log.js";
import type { Feed, Watchable, WatchEntry } from "./feed.js";

/** Where to start watching, and when to stop. */
export interface WatchOptions {
  /** The `id` of the last entry that was seen. */
  after?: string;
  signal?: AbortSignal;
}

/** A place in the log with this name. */
type Cursor = Place & { log: string };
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
  const last = feed.turns.length - 1;
  // Nearly always the latest turn, for which no search is needed.
  const index =
    feed.turns[last]?.name === cursor.log ? last : feed.turns.findLastIndex(({ name }) => name === cursor.log);
  let turn = feed.turns[index];
  if (cursor.span === END && (turn || cursor.log === feed.before)) {
    turn = feed.turns[index + 1];
    if (!turn) return undefined;
    Object.assign(cursor, { log: turn.name, span: 0, offset: 0 });
  }
  if (turn && cursor.span >= turn.log.first) return next(turn, cursor);
  // A watcher that has fallen behind within a turn still gets its end.
  turn ??= feed.turns.findLast(({ log }) => !log.conclusion);
  Object.assign(cursor, turn ? { log: turn.name, span: turn.log.first, offset: 0 } : endOf(feed.lastEnded));
  return { id: idOf(cursor), turnId: turn?.id ?? "", event: { type: "gap" } };
}

/** The entry at a cursor within one turn, which moves past it. */
function next(turn: Watchable, cursor: Cursor): WatchEntry | undefined {
  const { id: turnId, log } = turn;
  const span = log.seek(cursor);
  if (span) return entryAt(turn, span, cursor);
  const { conclusion } = log;
  if (!conclusion) return undefined;
  Object.assign(cursor, endOf(cursor.log));
  const event: WatchEntry["event"] = conclusion.error
    ? { type: "failed", error: conclusion.error }
    : { type: "done", result: conclusion.result };
  return { id: idOf(cursor), turnId, event };
}

/** The entry at a cursor in a span. Watchers mostly read in step, so the one that was made last serves them all. */
function entryAt(turn: Watchable, span: Span, cursor: Cursor): WatchEntry {
  const offset = cursor.offset++;
  if (turn.lastRead?.span !== span)
    turn.lastRead = { span, stem: `${cursor.log}.${cursor.span}.`, offset, entry: undefined };
  const { lastRead } = turn;
  if (lastRead.entry && lastRead.offset === offset) return lastRead.entry;
  lastRead.offset = offset;
  lastRead.entry = { id: lastRead.stem + cursor.offset, turnId: turn.id, event: eventAt(span, offset) };
  return lastRead.entry;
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
