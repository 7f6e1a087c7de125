// The one way to hear a key: for a watcher in the process that owns it and in any other alike.

import { setTimeout as sleep } from "node:timers/promises";
import { ignore } from "../../waiting.js";
import type { Key, Shared } from "../key.js";
import type { EventLog } from "./event-log.js";
import type { WatchEntry } from "./feed.js";
import { Feed, KEEP_MS } from "./feed.js";
import { dropPages, HEAD, StoredFeed } from "./stored-feed.js";
import { startOf, type WatchOptions, watch } from "./watcher.js";

/** `stored` is there if other processes may share the store. */
type Kept = { feed: Feed; stored: StoredFeed | undefined; expiry: NodeJS.Timeout };

const JOIN_AGAIN_MS = 1000;

/** The feeds of the keys that are watched, here or elsewhere. */
export class Feeds {
  readonly #shared: () => Shared;
  readonly #kept = new Map<string, Kept>();
  /** The keys of ours whose pages in the store were written for watchers that have gone. */
  readonly #withOldPages = new Set<string>();

  constructor(shared: () => Shared) {
    this.#shared = shared;
  }

  watch(key: string, options: WatchOptions): AsyncIterableIterator<WatchEntry> {
    return watch(() => this.keep(key).feed, options);
  }

  /** Watches from the start of one turn's log. */
  async *watchLog(key: string, log: string, signal: AbortSignal): AsyncIterableIterator<WatchEntry> {
    const { feed, stored } = this.keep(key);
    // The notice of its first page may still be on its way.
    if (feed.origin !== undefined) await stored?.read();
    yield* this.watch(key, { after: startOf(log), signal });
  }

  /** Names the log of a turn that a key's feed has. */
  logOf(key: string, turnId: string): string | undefined {
    return this.#kept.get(key)?.feed.turns.findLast(({ id }) => id === turnId)?.name;
  }

  /** A turn has begun in this process. */
  add(key: string, turnId: string, log: EventLog): void {
    const { feed, stored } = this.#kept.get(key) ?? {};
    const hadPages = this.#withOldPages.delete(key);
    if (stored?.isWriting || (stored && hadPages)) stored.dropIfUnwatched().catch(ignore);
    else if (hadPages) this.#shared().store.write(dropPages(key)).catch(ignore);
    feed?.add(turnId, log);
  }

  /** This process has claimed a key. If others watch it, its events go to the store from now on. */
  async owned(key: Key): Promise<void> {
    const { store, mailbox, sharesStore } = this.#shared();
    const rows = sharesStore ? await store.rows("feed", key.name) : [];
    if (rows.some(({ id }) => id !== HEAD && id !== mailbox.address))
      await this.keep(key.name).stored?.startWriting(key);
    else if (rows.some(({ id }) => id === HEAD)) {
      this.#withOldPages.add(key.name);
      await this.#kept.get(key.name)?.stored?.read(true);
    }
  }

  disowned(key: string): void {
    this.#withOldPages.delete(key);
    this.#kept.get(key)?.stored?.stopWriting();
  }

  /** Another process may own the key by now, and has then ended our turns in the store's feed. */
  lost(key: string): void {
    this.disowned(key);
    for (const turn of this.#kept.get(key)?.feed.turns ?? []) if (turn.isOwn) turn.stored = "whole";
  }

  /** Says again which keys this process watches, as others may have taken it for dead. */
  rejoin(): void {
    for (const [key, { feed, stored }] of this.#kept) if (stored) void this.#join(key, feed, stored);
  }

  /** Puts a key's feed in the store, if it has one or `anyway`. It gives the name of the last log that has ended. */
  async share(name: string, anyway = false): Promise<string | undefined> {
    const key = this.#shared().keys.peek(name);
    const kept = anyway ? this.keep(name) : this.#kept.get(name);
    const lastEnded = kept?.feed.turns.findLast(({ log }) => log.conclusion)?.name;
    if (key?.ownership.owned) await kept?.stored?.startWriting(key);
    return lastEnded ?? kept?.feed.turns.findLast(({ isOwn }) => !isOwn)?.name;
  }

  /** Forgets what a key has said. Its watchers find a gap. */
  async forget(key: string): Promise<void> {
    const { feed, stored } = this.#kept.get(key) ?? {};
    feed?.forget();
    this.#withOldPages.delete(key);
    if (stored) await stored.forget();
    else if (this.#shared().sharesStore) await this.#shared().store.write(dropPages(key));
  }

  /** Watchers get what is left, and end. What they were reading is stored, so that they can go on in another process. */
  async close(): Promise<void> {
    const closing = Array.from(this.#kept, async ([key, { feed, stored, expiry }]) => {
      clearTimeout(expiry);
      feed.state = "closed";
      feed.wake();
      await this.share(key).catch(ignore);
      await stored?.leave();
    });
    await Promise.all(closing);
  }

  /** Keeps a key's events from now on, for as long as somebody reads them and a while after. */
  keep(key: string): Kept {
    const known = this.#kept.get(key);
    if (known) return known;
    const shared = this.#shared();
    const feed = new Feed(shared.limits.maxWatchBytes);
    const isClosed = shared.state === "closed";
    const stored = shared.sharesStore && !isClosed ? new StoredFeed(key, feed, shared) : undefined;
    const kept: Kept = { feed, stored, expiry: setTimeout(() => this.#expire(key, kept), KEEP_MS).unref() };
    this.#kept.set(key, kept);
    if (isClosed) feed.state = "closed";
    const running = shared.keys.peek(key)?.runner.active?.running;
    if (running?.id) feed.add(running.id, running.stream.log);
    if (stored) void this.#join(key, feed, stored);
    else feed.origin = feed.before;
    return kept;
  }

  async #join(key: string, feed: Feed, stored: StoredFeed): Promise<void> {
    for (let hasJoined = false; feed.state === "live" && !hasJoined; ) {
      hasJoined = true;
      await stored.join().catch((err) => {
        hasJoined = false;
        this.#shared().log("debug", { key, err }, "a key's feed could not be read from the store yet");
        return sleep(JOIN_AGAIN_MS, undefined, { ref: false });
      });
    }
    feed.wake();
  }

  #expire(key: string, { feed, stored, expiry }: Kept): void {
    const isInUse = feed.wasRead || feed.waiting.length > 0 || stored?.isWriting;
    feed.wasRead = false;
    if (isInUse) return void expiry.refresh();
    this.#kept.delete(key);
    // A watcher that has stopped reading still holds the feed, and must not hold its events.
    feed.state = "expired";
    feed.forget();
    void stored?.leave();
  }
}
