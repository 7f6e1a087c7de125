// Watchers read the logs of a key's turns, each from a place of its own. They hold nothing but that place, so one that
// is slow or forgotten costs nothing, and finds a gap.

import { randomBytes } from "node:crypto";
import type { TurnEvent } from "../../conversations/events.js";
import { defined } from "../../defined.js";
import type { AdapterError } from "../../errors.js";
import { type Deferred, deferred } from "../../waiting.js";
import { type EventLog, eventAt, type Place, type Span } from "../turn/event-log.js";

/** What a watcher is given. All watchers and the turn's own reader share `event`, so don't change it. */
export interface WatchEntry {
  /** Opaque. Pass it as `after` to go on from here. */
  id: string;
  /** Empty for a gap that no turn follows yet. */
  turnId: string;
  /** `gap` says that events are missing here: `history` has what became of them. */
  event: TurnEvent<unknown> | { type: "failed"; error: AdapterError } | { type: "gap" };
  /** For `text`, the message that it is part of, by its id in `history`. */
  messageId?: string;
  /** For `text`, where the model says. */
  phase?: "commentary" | "final";
  /** Before this entry, the message with this id was cut off and is no part of the conversation. Take its text back. */
  withdrawn?: string;
}

/** Where to start watching, and when to stop. */
export interface WatchOptions {
  /** The `id` of the last entry that was seen. */
  after?: string;
  signal?: AbortSignal;
}

/** A turn that can be watched. */
export interface Watchable {
  id: string;
  log: EventLog;
}

/** A key's turns since it was first watched, less the oldest. */
interface Feed {
  /** Tells its ids from those of any other feed, in any process. */
  name: string;
  turns: (Watchable & { addedAt: number })[];
  /** The number of the first of `turns`. */
  first: number;
  waiting: (() => void)[];
  expiry: NodeJS.Timeout;
  expired: boolean;
  /** Since the timer last fired. This costs less than setting the timer for each entry. */
  wasRead: boolean;
}

/** `stem` is the id of a place in the span `stemOf`, but for its offset. */
type Cursor = Place & { feed: string; turn: number; stem?: string; stemOf?: Span };
type Step = IteratorResult<WatchEntry, undefined>;

const FINISHED: Step = { done: true, value: undefined };

/** How long, at least, a key's events are kept for a watcher that has gone, or has stopped reading. */
const KEEP_MS = 300_000;

/** The feeds of the keys that are watched. */
export class Feeds {
  readonly #feeds = new Map<string, Feed>();
  readonly #maxBytes: number;
  readonly #running: (key: string) => Watchable | undefined;
  #closed = false;

  constructor(maxBytes: number, running: (key: string) => Watchable | undefined) {
    this.#maxBytes = maxBytes;
    this.#running = running;
  }

  /** A turn has begun. */
  add(key: string, turn: Watchable): void {
    const feed = this.#feeds.get(key);
    if (!feed) return;
    let bytes = 0;
    const spare = feed.turns.findLastIndex(({ log, addedAt }, index) => {
      bytes += log.weight;
      // The latest may have only just ended.
      return index < feed.turns.length - 1 && (bytes > this.#maxBytes || performance.now() - addedAt > KEEP_MS);
    });
    feed.first += feed.turns.splice(0, spare + 1).length;
    feed.turns.push({ ...turn, addedAt: performance.now() });
    turn.log.onChange = () => wake(feed);
    wake(feed);
  }

  /** Starts listening at once, and not at the first read. */
  watch(key: string, { after, signal }: WatchOptions): AsyncIterableIterator<WatchEntry> {
    let feed = this.#feedOf(key);
    const cursor = after === undefined ? now(feed) : parse(after);
    const readers: Deferred<Step>[] = [];
    let left = false;
    // Not a generator, which would take longer over each delta than the turn itself does.
    const step = (): Step | undefined => {
      if (left) return FINISHED;
      if (feed.expired && !this.#closed) feed = this.#feedOf(key);
      const value = read(feed, cursor);
      if (value) {
        feed.wasRead = true;
        return { done: false, value };
      }
      if (!this.#closed) return undefined;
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
      feed.expiry.refresh();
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
        feed.expiry.refresh();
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

  /** Forgets what a key has said. Its watchers find a gap. */
  forget(key: string): void {
    const feed = this.#feeds.get(key);
    if (!feed) return;
    Object.assign(feed, { name: newName(), turns: [], first: 0 });
    wake(feed);
  }

  /** Watchers get what is left, and end. */
  close(): void {
    this.#closed = true;
    for (const feed of this.#feeds.values()) wake(feed);
  }

  #feedOf(key: string): Feed {
    const known = this.#feeds.get(key);
    if (known) return known;
    const expire = (): void => {
      const isInUse = feed.wasRead || feed.waiting.length > 0;
      feed.wasRead = false;
      if (isInUse) return void feed.expiry.refresh();
      if (!feed.expired) this.#feeds.delete(key);
      // A watcher that has stopped reading still holds the feed, and must not hold its events.
      Object.assign(feed, { expired: true, turns: [] });
    };
    const feed: Feed = {
      name: newName(),
      turns: [],
      first: 0,
      waiting: [],
      expired: false,
      wasRead: false,
      expiry: setTimeout(expire, KEEP_MS).unref(),
    };
    this.#feeds.set(key, feed);
    const running = this.#running(key);
    if (running) this.add(key, running);
    return feed;
  }
}

/** A feed's entry at a cursor, which moves past it. That is a gap if the feed no longer has it. */
function read(feed: Feed, cursor: Cursor): WatchEntry | undefined {
  const turn = feed.turns[cursor.turn - feed.first];
  const known = turn ? cursor.span >= turn.log.first : cursor.turn === feed.first + feed.turns.length;
  if (cursor.feed === feed.name && known) return turn && next(turn, cursor);
  Object.assign(cursor, now(feed));
  const running = feed.turns[cursor.turn - feed.first];
  cursor.span = running?.log.first ?? 0;
  return { id: idOf(cursor), turnId: running?.id ?? "", event: { type: "gap" } };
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
    const id = `${cursor.stem}${cursor.offset}`;
    const event = eventAt(span, offset);
    const entry: WatchEntry = span.message ? { id, turnId, event, messageId: span.message.id } : { id, turnId, event };
    if (span.message?.phase) entry.phase = span.message.phase;
    if (span.withdrawn && offset === 0) entry.withdrawn = span.withdrawn;
    return entry;
  }
  const { conclusion, withdrawn } = log;
  if (!conclusion) return undefined;
  Object.assign(cursor, { turn: cursor.turn + 1, span: 0, offset: 0, stemOf: undefined });
  const event: WatchEntry["event"] = conclusion.error
    ? { type: "failed", error: conclusion.error }
    : { type: "done", result: conclusion.result };
  return defined({ id: idOf(cursor), turnId, event, withdrawn });
}

/** The start of the running turn, or else of the next. */
function now({ name, first, turns }: Feed): Cursor {
  const isRunning = turns.length > 0 && !turns.at(-1)?.log.conclusion;
  return { feed: name, turn: first + turns.length - Number(isRunning), span: 0, offset: 0 };
}

function newName(): string {
  return randomBytes(6).toString("hex");
}

function idOf({ feed, turn, span, offset }: Cursor): string {
  return `${feed}.${turn}.${span}.${offset}`;
}

function parse(id: string): Cursor {
  const [, feed = "", turn, span, offset] = /^(\w+)\.(\d+)\.(\d+)\.(\d+)$/.exec(id) ?? [];
  return { feed, turn: Number(turn), span: Number(span), offset: Number(offset) };
}

function wake(feed: Feed): void {
  if (feed.waiting.length > 0) for (const resume of feed.waiting.splice(0)) resume();
}
