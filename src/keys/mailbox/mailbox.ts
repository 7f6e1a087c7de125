// The one way to steer a key from another process. A letter is a row in the store, which changes three times:
//
//   written by its sender → taken by the key's owner → given its reply → deleted by its sender
//
// An owner may instead give up the key and leave the letter as it is. The sender tries to claim the key whenever it
// looks for its reply, so it also finds an owner that has died. A letter that was taken is never acted on again, unless
// an owner that is closing puts it back, having done nothing.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { AdapterError, asAdapterError } from "../../errors.js";
import type { Log } from "../../log.js";
import { put, type RecordStore, remove } from "../../store/record-store.js";
import type { Letter } from "../../store/records.js";
import { fromStoredError, toStoredError } from "../../store/stored-error.js";
import { type Deferred, deferred, ignore, unlessAborted, within } from "../../waiting.js";
import type { Request } from "./requests.js";

/** What the mailbox needs of this process as the owner of keys. */
export interface Owner {
  has(key: string): boolean;
  /** Answers a request, or gives nothing to leave it for later or for the key's next owner. */
  answer(key: string, request: Request, letter: OpenLetter): Promise<{ value?: unknown } | undefined>;
  /** The sender of a request has stopped waiting, and will never read its reply. */
  withdrawn(request: Request): Promise<void>;
}

/** A letter, as the owner that is answering it sees it. */
export interface OpenLetter {
  /** Marks the letter as taken. The owner calls this before it does anything that must not be done twice. */
  take(): Promise<void>;
  /** Waits a short while for the sender to delete the letter, which it does once it has claimed the key. */
  deleted(): Promise<void>;
}

const TOPIC = "mail";
const EVERY_KEY = { prefix: "", after: "", limit: Number.MAX_SAFE_INTEGER };
/** The pauses between a sender's tries to claim the key double from the first to the last. */
const [FIRST_PAUSE_MS, LAST_PAUSE_MS] = [20, 250];
/** How long a key that was given up is left for the sender that asked for it. */
const RESERVED_MS = 4 * LAST_PAUSE_MS;

/** This process's letters: those that it has sent, and those to the keys that it owns. */
export class Mailbox {
  /** Names this process in the store. It holds the lock of that name as its sign of life. */
  readonly address = `\0process ${randomUUID()}`;
  readonly #store: RecordStore;
  readonly #owner: Owner;
  readonly #log: Log;
  readonly #closed: AbortSignal;
  /** The letters that are being answered, by id. */
  readonly #answering = new Map<string, Promise<void>>();
  #noticed: Deferred<void> = deferred();

  constructor(store: RecordStore, owner: Owner, log: Log, closed: AbortSignal) {
    this.#closed = closed;
    this.#store = store;
    this.#owner = owner;
    this.#log = log;
    store.notices.on(TOPIC, () => {
      this.#noticed.resolve();
      this.#noticed = deferred();
      this.#collect().catch((err) => log("debug", { err }, "the mailbox could not be read"));
    });
  }

  /** Has a key's owner answer a request. It gives nothing once `claim` has made the key this process's own. */
  async ask<Value>(
    key: string,
    request: Request,
    claim: () => Promise<boolean>,
    given?: AbortSignal,
  ): Promise<{ value: Value } | undefined> {
    if (await claim()) return undefined;
    const store = this.#store;
    const signal = given ? AbortSignal.any([given, this.#closed]) : this.#closed;
    const id = randomUUID();
    try {
      await this.showLife();
      let noticed = this.#noticed.promise;
      await store.write([put("mail", key, id, { from: this.address, request })]);
      this.notify();
      for (let pause = FIRST_PAUSE_MS; ; ) {
        const wasNoticed = await unlessAborted(within(noticed, pause), signal);
        noticed = this.#noticed.promise;
        // In this order, as an owner replies before it gives up the key.
        const isOurs = await claim();
        const letter = await store.get("mail", key, id);
        // Others took this process for dead, and may have acted on the letter before they deleted it.
        if (!letter) throw ownerLost();
        const { takenBy, reply } = letter;
        if (reply?.error) throw fromStoredError(reply.error);
        if (reply) return { value: reply.value as Value };
        if (isOurs && !takenBy) return undefined;
        if (wasNoticed) continue;
        // A taker that has closed may have replied just before.
        if (takenBy && !(await this.isAlive(takenBy)) && !(await store.get("mail", key, id))?.reply) throw ownerLost();
        if (!takenBy) this.notify();
        pause = Math.min(2 * pause, LAST_PAUSE_MS);
      }
    } finally {
      await store.write([remove("mail", key, id)]).catch(ignore);
    }
  }

  /** Has every sender and every owner look again. */
  notify(): void {
    this.#store.notices.send(TOPIC);
  }

  /** Lets others see that this process lives. */
  async showLife(): Promise<void> {
    await this.#store.claim(this.address);
  }

  /** Whether the process with this address lives. */
  async isAlive(address: string): Promise<boolean> {
    if (address === this.address || !(await this.#store.claim(address))) return true;
    await this.#store.release(address);
    return false;
  }

  /** Deletes the letters of senders that have died, for one key or for all. */
  async sweep(only?: string): Promise<void> {
    for (const { key, id, record } of await this.#store.scan("mail", only))
      if (!(await this.isAlive(record.from))) await this.#store.write([remove("mail", key, id)]);
  }

  /** Resolves once the letters that are being answered have their replies. */
  async answered(): Promise<void> {
    await Promise.all(this.#answering.values());
  }

  async #collect(): Promise<void> {
    for (const key of (await this.#store.keys("mail", EVERY_KEY)).filter((each) => this.#owner.has(each))) {
      for (const { id, record } of await this.#store.scan("mail", key)) {
        if (record.from === this.address || record.takenBy || record.reply || this.#answering.has(id)) continue;
        const answering = this.#answer(key, id).catch((err) =>
          this.#log("warn", { key, err }, "a letter could not be answered"),
        );
        this.#answering.set(id, answering);
        void answering.then(() => this.#answering.delete(id));
      }
    }
  }

  async #answer(key: string, id: string): Promise<void> {
    const store = this.#store;
    // Read again, as it may have been answered or withdrawn since it was listed.
    const letter = await store.get("mail", key, id);
    if (!letter || letter.takenBy || letter.reply || this.#closed.aborted) return;
    const { from } = letter;
    if (!(await this.isAlive(from))) return store.write([remove("mail", key, id)]);
    const replace = async (next: Letter): Promise<boolean> => {
      if (!(await store.get("mail", key, id))) return false;
      await store.write([put("mail", key, id, next)]);
      return true;
    };
    let isTaken = false;
    const take = async (): Promise<void> => {
      await this.showLife();
      isTaken = await replace({ from, takenBy: this.address });
      if (!isTaken) throw new AdapterError("Interrupted", "the request was withdrawn");
    };
    const deleted = async (): Promise<void> => {
      const deadline = performance.now() + RESERVED_MS;
      while (performance.now() < deadline && !this.#closed.aborted && (await store.get("mail", key, id)))
        await sleep(FIRST_PAUSE_MS);
    };
    const request = letter.request as Request;
    const reply = await this.#owner
      .answer(key, request, { take, deleted })
      .catch((error) => ({ error: toStoredError(asAdapterError(error, "Protocol", "the key's owner failed")) }));
    if (!reply && !isTaken) return;
    // The sender waits for as long as this process lives, so the reply must get there.
    for (;;) {
      const isAwaited = await replace(reply ? { from, reply } : letter).catch(() => undefined);
      if (isAwaited === false) return this.#owner.withdrawn(request);
      if (isAwaited || this.#closed.aborted) return this.notify();
      await within(this.#noticed.promise, LAST_PAUSE_MS);
    }
  }
}

/** The error for work whose process died under it. */
export function ownerLost(): AdapterError {
  const message = "the process that owned this key died while it was at work on this, and may have done some of it";
  return new AdapterError("Unavailable", message, { code: "ownerLost", retryable: false });
}
