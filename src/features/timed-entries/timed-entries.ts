// Inbox entries with an id of the host's, which is taken once, and with a time, until which they wait beside the inbox.
// Whichever process is awake at that time moves them in.

import { AdapterError } from "../../errors.js";
import type { Key, Shared } from "../../keys/key.js";
import { tellOwner } from "../../keys/resuming.js";
import { put, remove, trim } from "../../store/record-store.js";
import type { InboxEntry } from "../../store/records.js";
import { LONGEST_TIMER } from "../../waiting.js";

const TOPIC = "timed";
/** How soon after another process has added an entry, or after a failure, the store is read again. */
const LOOK_MS = 250;

/** The entries of all keys that wait for their time. */
export class TimedEntries {
  readonly #shared: () => Shared;
  #timer: { at: number; handle: NodeJS.Timeout } | undefined;

  constructor(shared: () => Shared) {
    this.#shared = shared;
  }

  /**
   * Adds entries, at once or `at` a time, and with `force` past the limit on their number. With an `id` that the key
   * has had before, it adds nothing.
   */
  add(key: Key, entries: InboxEntry[], { id, at }: { id?: string; at?: number }, force = false): Promise<void> {
    const { name, inbox, records, shared } = key;
    const { store, limits } = shared;
    const taken = id === undefined ? [] : [put("taken", name, id, {}), trim("taken", name, limits.maxEntryIds)];
    const write = async (): Promise<void> => {
      if (id !== undefined && (await store.get("taken", name, id))) return;
      if (at === undefined) return inbox.add(entries, taken, force);
      if (!force && (await store.count("timed", name)) + entries.length > limits.maxInboxEntries) {
        const message = `at most ${limits.maxInboxEntries} entries can wait for their time (limits.maxInboxEntries). Remove some`;
        throw new AdapterError("LimitExceeded", message);
      }
      await records.write("intent", [
        ...entries.map((entry) => put("timed", name, entry.id, { ...entry, at })),
        ...taken,
      ]);
      this.#lookAt(at);
      store.notices.send(TOPIC);
    };
    return id === undefined ? write() : store.exclusively(`entry ${JSON.stringify([name, id])}`, write);
  }

  /** Deletes an entry that waits for its time. False if there is none. */
  remove({ name, records, shared }: Key, id: string): Promise<boolean> {
    return shared.store.exclusively(`timed ${name}`, async () => {
      if (!(await shared.store.get("timed", name, id))) return false;
      await records.write("intent", [remove("timed", name, id)]);
      return true;
    });
  }

  /** Follows the entries in the store, and goes on with those that came due just before a crash. */
  async resume(): Promise<void> {
    const shared = this.#shared();
    shared.store.notices.on(TOPIC, () => this.#lookAt(Date.now() + LOOK_MS));
    const due = (await shared.store.scan("inbox")).filter(
      ({ record }) => record.at !== undefined && record.deliver === "wake",
    );
    for (const key of new Set(due.map(({ key }) => key))) void tellOwner(shared, key);
    await this.#look();
  }

  /** A snapshot may have brought entries, for which no process has set a timer. */
  imported(): void {
    this.#lookAt(Date.now());
    this.#shared().store.notices.send(TOPIC);
  }

  close(): void {
    clearTimeout(this.#timer?.handle);
  }

  #lookAt(at: number): void {
    if (this.#timer && this.#timer.at <= at) return;
    clearTimeout(this.#timer?.handle);
    const look = (): void => {
      this.#timer = undefined;
      if (this.#shared().state === "open") this.#look().catch((err) => this.#failed(err));
    };
    this.#timer = { at, handle: setTimeout(look, Math.min(Math.max(0, at - Date.now()), LONGEST_TIMER)).unref() };
  }

  async #look(): Promise<void> {
    const { store, keys } = this.#shared();
    const due = new Set<string>();
    for (const { key, record } of await store.scan("timed")) {
      if (record.at <= Date.now()) due.add(key);
      else this.#lookAt(record.at);
    }
    for (const key of due) keys.use(key, (it) => this.#moveIn(it)).catch((err) => this.#failed(err));
  }

  #moveIn({ name, inbox, shared }: Key): Promise<void> {
    return shared.store.exclusively(`timed ${name}`, async () => {
      const due = (await shared.store.list("timed", name))
        .filter(({ at }) => at <= Date.now())
        .sort((a, b) => a.at - b.at);
      const moved = due.map(({ id }) => remove("timed", name, id));
      if (due.length > 0) await inbox.add(due, moved, true);
    });
  }

  #failed(err: unknown): void {
    this.#shared().log("warn", { err }, "inbox entries whose time has come could not be moved in, and are tried again");
    this.#lookAt(Date.now() + 4 * LOOK_MS);
  }
}
