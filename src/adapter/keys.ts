import { AdapterError } from "../errors.js";
import type { Ledger } from "../store/ledger.js";
import { type Deferred, deferred, ignore } from "../waiting.js";
import type { Options } from "./arguments.js";
import { Conversation } from "./conversation.js";
import type { Log } from "./log.js";

/** The keys that an adapter has in memory. It keeps their number bounded by unloading the idle ones. */
export class Keys {
  readonly #all = new Map<string, Conversation>();
  readonly #loaded = new Set<Conversation>();
  /** Loaded and unused, with the time since when; the longest idle comes first. */
  readonly #idle = new Map<Conversation, number>();
  /** Those whose turn waits for a place, each with the unloading of its thread once that has begun. */
  readonly #parked = new Map<Conversation, Promise<void> | undefined>();
  readonly #options: Options;
  readonly #ledger: Ledger;
  readonly #log: Log;
  #sweep: NodeJS.Timeout | undefined;
  #users = 0;
  #quiet: Deferred<void> | undefined;

  constructor(options: Options, ledger: Ledger, log: Log) {
    this.#options = options;
    this.#ledger = ledger;
    this.#log = log;
  }

  peek(key: string): Conversation | undefined {
    return this.#all.get(key);
  }

  all(): Conversation[] {
    return [...this.#all.values()];
  }

  /** Runs `work` on a key's conversation, which stays in memory and loaded meanwhile. `work` starts at once. */
  async use<Result>(key: string, work: (conversation: Conversation) => Promise<Result>): Promise<Result> {
    const conversation = this.#all.get(key) ?? new Conversation(key);
    this.#all.set(key, conversation);
    this.#idle.delete(conversation);
    conversation.users++;
    this.#users++;
    try {
      return await work(conversation);
    } finally {
      if (--conversation.users === 0) this.#rest(conversation);
      if (--this.#users === 0) this.#quiet?.resolve();
    }
  }

  /** Waits for `place` in the key's thread lane. Meanwhile its thread may be unloaded for a turn that has a place. */
  async park(conversation: Conversation, place: Promise<unknown>): Promise<void> {
    this.#parked.set(conversation, undefined);
    try {
      await place;
    } finally {
      const unloading = this.#parked.get(conversation);
      this.#parked.delete(conversation);
      await unloading;
    }
  }

  /** Takes a place among the loaded threads. If there is none, it unloads the longest idle one, or else a parked one. */
  async makeRoom(conversation: Conversation): Promise<void> {
    const { maxLoadedThreads } = this.#options.limits;
    if (this.#loaded.size < maxLoadedThreads || this.#loaded.has(conversation))
      return void this.#loaded.add(conversation);
    const [oldest] = this.#idle.keys();
    const spare = oldest ?? [...this.#parked.keys()].findLast(({ loaded, active }) => loaded && !active);
    if (!spare) {
      const message = `all ${maxLoadedThreads} loaded threads are in use (limits.maxLoadedThreads). Raise it, or set limits.maxConcurrentTurns below it`;
      throw new AdapterError("LimitExceeded", message, { retryable: true });
    }
    this.#loaded.delete(spare);
    this.#loaded.add(conversation);
    if (oldest) return this.#evict(oldest);
    // A parked turn holds the lane, so this cannot wait in it.
    const unloading = this.unload(spare);
    this.#parked.set(spare, unloading);
    await unloading;
  }

  /** Unloads a key's thread, if it has one. The thread stays on disk. */
  async unload(conversation: Conversation): Promise<void> {
    const { loaded, key } = conversation;
    conversation.loaded = undefined;
    this.#loaded.delete(conversation);
    // The server may have started a turn since the caller looked. Once detached, it would never be heard to end.
    if (conversation.active) {
      conversation.active.live.stop();
      await conversation.active.over;
    }
    if (!loaded?.link.alive) return;
    loaded.link.machine.detach(loaded.thread.id);
    await loaded.thread
      .unload()
      .catch((err) => loaded.link.alive && this.#log("warn", { key, err }, "a thread could not be unloaded"));
  }

  /** The server has unloaded a thread by itself. The key's next turn resumes it. */
  forgetThread(conversation: Conversation): void {
    const { loaded } = conversation;
    conversation.loaded = undefined;
    void this.use(conversation.key, async () => {
      await conversation.active?.over;
      if (loaded && conversation.users === 1 && !conversation.loaded) loaded.link.machine.detach(loaded.thread.id);
    });
  }

  /** Resolves once no key is in use. */
  async quiet(): Promise<void> {
    if (this.#users === 0) return;
    this.#quiet = deferred();
    await this.#quiet.promise;
  }

  /** Stops unloading. */
  close(): void {
    clearTimeout(this.#sweep);
    this.#idle.clear();
  }

  #rest(conversation: Conversation): void {
    conversation.rest();
    if (conversation.loaded) {
      this.#idle.set(conversation, performance.now());
      this.#sweep ??= setTimeout(() => this.#evictIdle(), this.#options.timeouts.idleMs).unref();
      return;
    }
    this.#all.delete(conversation.key);
    this.#loaded.delete(conversation);
    if (conversation.owned) this.#ledger.release(conversation.key).catch(ignore);
  }

  #evictIdle(): void {
    this.#sweep = undefined;
    for (const [conversation, since] of this.#idle) {
      const remaining = since + this.#options.timeouts.idleMs - performance.now();
      if (remaining > 0) {
        this.#sweep = setTimeout(() => this.#evictIdle(), remaining).unref();
        return;
      }
      void this.#evict(conversation);
    }
  }

  #evict({ key }: Conversation): Promise<void> {
    return this.use(key, (conversation) => conversation.inOrder("thread", () => this.unload(conversation)));
  }
}
