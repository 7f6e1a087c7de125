import { AdapterError } from "../../errors.js";
import type { StoreSession } from "../../index.js";
import { ignore } from "../../waiting.js";

/**
 * A store session that a worker shares with its adapter. The worker can then own a key from before the import until
 * after the snapshot, and one that has lost its keys cannot write a snapshot either.
 */
export class SharedSession {
  /** What the adapter is given. */
  readonly session: StoreSession;
  readonly #inner: StoreSession;
  readonly #claimed = new Set<string>();
  readonly #holds = new Map<string, number>();

  constructor(inner: StoreSession) {
    this.#inner = inner;
    this.session = {
      get: (kind, key, id) => inner.get(kind, key, id),
      list: (kind, key) => inner.list(kind, key),
      count: (kind, key) => inner.count(kind, key),
      close: () => inner.close(),
      keys: (kind, range) => inner.keys(kind, range),
      write: (changes, options) => inner.write(changes, options),
      notify: inner.notify?.bind(inner),
      listen: inner.listen?.bind(inner),
      claim: async (key) => {
        this.#claimed.add(key);
        const owned = await inner.claim(key);
        if (!owned) this.#claimed.delete(key);
        return owned;
      },
      release: (key) => {
        this.#claimed.delete(key);
        return this.#releaseIfUnused(key);
      },
    };
  }

  /** Runs `work` as the key's owner. It is `Busy` if another process is. */
  async hold<Result>(key: string, work: () => Promise<Result>): Promise<Result> {
    this.#holds.set(key, (this.#holds.get(key) ?? 0) + 1);
    try {
      if (!(await this.#inner.claim(key))) throw new AdapterError("Busy", "another process owns this key");
      return await work();
    } finally {
      const others = (this.#holds.get(key) ?? 1) - 1;
      if (others > 0) this.#holds.set(key, others);
      else this.#holds.delete(key);
      await this.#releaseIfUnused(key).catch(ignore);
    }
  }

  async #releaseIfUnused(key: string): Promise<void> {
    if (!this.#claimed.has(key) && !this.#holds.has(key)) await this.#inner.release(key);
  }
}
