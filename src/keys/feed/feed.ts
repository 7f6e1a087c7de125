import { randomBytes } from "node:crypto";
import type { TurnEvent } from "../../conversations/events.js";
import type { AdapterError } from "../../errors.js";
import type { EventLog, Place, Span } from "./event-log.js";

/** How long, at least, a key's events are kept for a watcher that has gone, or has stopped reading. */
export const KEEP_MS = 300_000;

/** What a watcher is given. Other watchers may be given the same object, so don't change it or its `event`. */
export interface WatchEntry {
  /** Opaque. Pass it as `after` to go on from here. */
  id: string;
  /** Empty for a gap that no turn follows yet. */
  turnId: string;
  /** `gap` says that events are missing here: `history` has what became of them. */
  event: TurnEvent<unknown> | { type: "failed"; error: AdapterError } | { type: "gap" };
}

/** A turn that can be watched. */
export interface Watchable {
  /** Names its log, in every process. */
  name: string;
  id: string;
  log: EventLog;
  /** Whether it runs in this process. The log of any other is a copy. */
  isOwn: boolean;
  addedAt: number;
  /** How far the store has its log, if it has any of it. */
  stored?: Place | "whole";
  /** The entry that a watcher was given last, and its place. `stem` is how the ids in that span begin. */
  lastRead?: { span: Span; stem: string; offset: number; entry: WatchEntry | undefined };
}

/** One key's turns in order, since it was first watched, less the oldest. */
export class Feed {
  turns: Watchable[] = [];
  /** Names the log before the first of `turns`. */
  before = newName();
  /** Names the last log that had ended when the feed was made. Undefined until that is known. */
  origin: string | undefined;
  state: "live" | "expired" | "closed" = "live";
  /** The watchers that wait for more. */
  waiting: (() => void)[] = [];
  /** Whether a watcher has read the feed since its expiry was last checked. */
  wasRead = true;
  /** Hears of each change to a turn of this process. */
  onChange: (() => void) | undefined;
  readonly #maxBytes: number;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  /** Names the last log that has ended. */
  get lastEnded(): string {
    return this.turns.findLast(({ log }) => log.conclusion)?.name ?? this.before;
  }

  /** Adds a turn of this process or, with the `name` that it has there, of another. */
  add(id: string, log: EventLog, name?: string): Watchable {
    const { turns } = this;
    let bytes = 0;
    const spare = turns.findLastIndex(({ log, addedAt }, index) => {
      bytes += log.weight;
      // The latest may have only just ended.
      return index < turns.length - 1 && (bytes > this.#maxBytes || performance.now() - addedAt > KEEP_MS);
    });
    this.before = turns.splice(0, spare + 1).at(-1)?.name ?? this.before;
    const isOwn = name === undefined;
    const turn = { name: name ?? newName(), id, log, isOwn, addedAt: performance.now() };
    // What the store has at first is older than any turn that has begun here meanwhile.
    const firstOwn = isOwn || this.origin !== undefined ? -1 : turns.findIndex((other) => other.isOwn);
    turns.splice(firstOwn < 0 ? turns.length : firstOwn, 0, turn);
    if (isOwn) log.onChange = this.#changed;
    if (isOwn) this.#changed();
    return turn;
  }

  /** Drops every turn. Watchers find a gap. */
  forget(): void {
    this.turns = [];
    this.before = newName();
    this.wake();
  }

  /** Has the waiting watchers look again. */
  wake(): void {
    const { waiting } = this;
    if (waiting.length === 0) return;
    this.waiting = [];
    for (const resume of waiting) resume();
  }

  readonly #changed = (): void => {
    this.wake();
    this.onChange?.();
  };
}

function newName(): string {
  return randomBytes(6).toString("hex");
}
