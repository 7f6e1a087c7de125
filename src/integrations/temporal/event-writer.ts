import { randomUUID } from "node:crypto";
import { messageOf } from "../../errors.js";
import type { StoreSession, WatchEntry } from "../../index.js";
import { putPage, putTip, readTip, type StoredEntry, type Tip } from "./event-pages.js";
import { toFailure } from "./failures.js";
import type { Failure, Outcome } from "./messages.js";

/** Events that come within this time share one write. */
const BATCH_MS = 50;
/** A page is full at this many characters of JSON. */
const PAGE_LENGTH = 16_000;
const MAX_PAGES = 512;
/** As a turn starts, the pages from before the last turn go, but for this many. */
const OLD_PAGES = 16;

const LOST: Failure = {
  kind: "Unavailable",
  code: "workerLost",
  message: "the turn's worker stopped. If its message can be tried again, that is a new turn",
  retryable: false,
};

/** Adds one message's events to those of its key. It never holds a turn up, and never fails one. */
export class EventWriter {
  readonly #session: StoreSession;
  readonly #key: string;
  readonly #tip: Tip;
  readonly #warn: (message: string) => void;
  /** Pages that the store has yet to get, or to lose. */
  readonly #changed = new Map<number, StoredEntry[] | undefined>();
  #length: number;
  #dirty = false;
  #timer: NodeJS.Timeout | undefined;
  #writing = Promise.resolve();

  private constructor(session: StoreSession, key: string, tip: Tip, warn: (message: string) => void) {
    this.#session = session;
    this.#key = key;
    this.#tip = tip;
    this.#warn = warn;
    this.#length = JSON.stringify(tip.entries).length;
  }

  /** The caller owns the key until `end`. */
  static async open(session: StoreSession, key: string, warn: (message: string) => void): Promise<EventWriter> {
    const tip = await readTip(session, key).catch((error) => {
      if (error.code !== "damagedRecord") throw error;
      warn(`watchers will see a gap: ${error.message}`);
    });
    return new EventWriter(session, key, tip ?? { log: randomUUID(), first: 0, page: 0, entries: [] }, warn);
  }

  add({ id, event, ...rest }: WatchEntry): void {
    const stored = event.type === "failed" ? { type: event.type, error: toFailure(event.error) } : event;
    this.#append({ ...rest, event: stored as StoredEntry["event"] });
    this.#timer ??= setTimeout(() => this.#flush(), BATCH_MS);
  }

  /** Writes what is left. A turn that has no end yet, since its worker died, gets one from its message's outcome. */
  async end(outcome: Outcome): Promise<void> {
    const { turn } = this.#tip;
    if (turn && !turn.ended) {
      const event: StoredEntry["event"] =
        !outcome.failure && outcome.result.turnId === turn.id
          ? { type: "done", result: outcome.result }
          : { type: "failed", error: outcome.failure ?? LOST };
      this.#append({ turnId: turn.id, event });
    }
    clearTimeout(this.#timer);
    await this.#flush();
  }

  #append(entry: StoredEntry): void {
    const tip = this.#tip;
    const last = tip.turn;
    if (!last || last.id !== entry.turnId) {
      if (last && !last.ended) this.#append({ turnId: last.id, event: { type: "failed", error: LOST } });
      this.#dropBefore((last?.start.page ?? 0) - OLD_PAGES);
      tip.turn = { id: entry.turnId, start: { page: tip.page, index: tip.entries.length }, ended: false };
    } else if (last.ended) return;
    if (tip.turn) tip.turn.ended = entry.event.type === "done" || entry.event.type === "failed";
    tip.entries.push(entry);
    this.#dirty = true;
    this.#length += JSON.stringify(entry).length;
    if (this.#length < PAGE_LENGTH) return;
    this.#changed.set(tip.page++, tip.entries);
    tip.entries = [];
    this.#length = 0;
    this.#dropBefore(tip.page - MAX_PAGES);
  }

  #dropBefore(page: number): void {
    while (this.#tip.first < page) this.#changed.set(this.#tip.first++, undefined);
  }

  #flush(): Promise<void> {
    this.#writing = this.#writing.then(async () => {
      this.#timer = undefined;
      if (!this.#dirty) return;
      this.#dirty = false;
      const key = this.#key;
      const pages = [...this.#changed];
      try {
        await this.#session.write([...pages.map((page) => putPage(key, ...page)), putTip(key, this.#tip)]);
        for (const [page, entries] of pages) if (this.#changed.get(page) === entries) this.#changed.delete(page);
      } catch (error) {
        // The next write carries these too.
        this.#dirty = true;
        this.#warn(`events could not be stored for watchers: ${messageOf(error)}`);
      }
    });
    return this.#writing;
  }
}
