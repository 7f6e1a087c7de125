// Watchers read the logs of a key's turns, each from a place of its own. They hold nothing but that place, so one that
// is slow or forgotten costs nothing, and finds a gap.

import { randomBytes } from "node:crypto";
import type { TurnEvent } from "../conversations/events.js";
import { defined } from "../defined.js";
import type { AdapterError } from "../errors.js";
import { type EventLog, eventAt, type Place } from "../turns/event-log.js";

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
}

type Cursor = Place & { feed: string; turn: number };

/** How long a key's events are kept for a watcher that has gone, or has stopped reading. */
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
    const feed = this.#feedOf(key);
    const left = new AbortController();
    const entries = this.#read(key, feed, after === undefined ? now(feed) : parse(after), [left.signal, signal]);
    const iterator: AsyncIterableIterator<WatchEntry> = {
      next: () => entries.next(),
      // By itself a generator would first wait for the entry that it was last asked for.
      return() {
        left.abort();
        return entries.return(undefined);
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

  async *#read(
    key: string,
    first: Feed,
    from: Cursor,
    signals: (AbortSignal | undefined)[],
  ): AsyncGenerator<WatchEntry> {
    let [feed, cursor] = [first, from];
    let resume: (() => void) | undefined;
    const leave = (): void => {
      feed.waiting = feed.waiting.filter((other) => other !== resume);
      resume?.();
    };
    for (const signal of signals) signal?.addEventListener("abort", leave);
    try {
      while (!signals.some((signal) => signal?.aborted)) {
        if (!this.#closed) feed = this.#feedOf(key);
        const turn = feed.turns[cursor.turn - feed.first];
        const known = turn ? cursor.span >= turn.log.first : cursor.turn === feed.first + feed.turns.length;
        if (cursor.feed !== feed.name || !known) {
          cursor = now(feed);
          const running = feed.turns[cursor.turn - feed.first];
          cursor.span = running?.log.first ?? 0;
          yield { id: idOf(cursor), turnId: running?.id ?? "", event: { type: "gap" } };
          continue;
        }
        const entry = turn && next(turn, cursor);
        if (entry) yield entry;
        else if (this.#closed) return;
        else
          await new Promise<void>((resolve) => {
            resume = resolve;
            feed.waiting.push(resolve);
            feed.expiry.refresh();
          });
      }
    } finally {
      for (const signal of signals) signal?.removeEventListener("abort", leave);
      feed.expiry.refresh();
    }
  }

  #feedOf(key: string): Feed {
    const known = this.#feeds.get(key);
    if (known) return known;
    const expire = (): unknown =>
      feed.waiting.length > 0 ? feed.expiry.refresh() : this.#feeds.get(key) === feed && this.#feeds.delete(key);
    const feed: Feed = {
      name: newName(),
      turns: [],
      first: 0,
      waiting: [],
      expiry: setTimeout(expire, KEEP_MS).unref(),
    };
    this.#feeds.set(key, feed);
    const running = this.#running(key);
    if (running) this.add(key, running);
    return feed;
  }
}

/** The entry at a cursor, which moves past it. */
function next({ id: turnId, log }: Watchable, cursor: Cursor): WatchEntry | undefined {
  const span = log.seek(cursor);
  if (span) {
    const offset = cursor.offset++;
    const entry: WatchEntry = { id: idOf(cursor), turnId, event: eventAt(span, offset) };
    if (span.message) entry.messageId = span.message.id;
    if (span.message?.phase) entry.phase = span.message.phase;
    if (span.withdrawn && offset === 0) entry.withdrawn = span.withdrawn;
    return entry;
  }
  const { conclusion, withdrawn } = log;
  if (!conclusion) return undefined;
  Object.assign(cursor, { turn: cursor.turn + 1, span: 0, offset: 0 });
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
