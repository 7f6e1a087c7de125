import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import PQueue from "p-queue";
import type { Activity } from "../conversations/key-machine.js";
import { AdapterError } from "../errors.js";
import type { Supervisor } from "../servers/supervisor.js";
import { type Deferred, deferred, ignore, unlessAborted } from "../waiting.js";
import { Key, type Shared } from "./key.js";
import type { TurnRequest } from "./turn/request.js";

const DRAIN_POLL_MS = 10;

/** The keys that an adapter has in memory. It bounds their threads, by unloading the idle ones, and their turns. */
export class KeyRegistry {
  readonly #all = new Map<string, Key>();
  readonly #working = new Set<Key>();
  readonly #loaded = new Set<Key>();
  /** Loaded and at rest, with the time since when; the longest idle comes first. */
  readonly #idle = new Map<Key, number>();
  /** The keys whose turn waits for a place, each with the unloading of its thread once that has begun. */
  readonly #parked = new Map<Key, Promise<void> | undefined>();
  readonly #places: PQueue | undefined;
  readonly #shared: () => Shared;
  /** The turn whose tool is running here. It is followed only under a limit, as that slows every promise. */
  readonly #caller = new AsyncLocalStorage<TurnRequest>();
  #sweep: NodeJS.Timeout | undefined;
  #quiet: Deferred<void> | undefined;

  constructor(concurrency: number, shared: () => Shared) {
    this.#places = Number.isFinite(concurrency) ? new PQueue({ concurrency }) : undefined;
    this.#shared = shared;
  }

  peek(name: string): Key | undefined {
    return this.#all.get(name);
  }

  all(): Key[] {
    return [...this.#all.values()];
  }

  /** Runs `work` on a key, which stays in memory and loaded meanwhile. `work` starts at once. */
  use<Result>(name: string, work: (key: Key) => Promise<Result>): Promise<Result> {
    const key = this.#all.get(name) ?? this.#create(name);
    return key.runner.hold(() => work(key));
  }

  /** Runs one of a turn's tools. A turn that the tool starts shares that turn's place, or each would wait for the other. */
  runTool<Result>(request: TurnRequest, run: () => Result): Result {
    return this.#places ? this.#caller.run(request, run) : run();
  }

  /** Whether this is called from a tool of a turn that has a place. */
  get isInTool(): boolean {
    return this.#caller.getStore()?.running?.steerable === true;
  }

  /** Waits for a place among the running turns. Meanwhile the key's thread may be unloaded for a turn that has one. */
  admit(key: Key, request: TurnRequest): Promise<void> | undefined {
    if (!this.#places) return undefined;
    const admitted = deferred();
    // Each key has at most one turn in this line, so first come, first served is fair across keys.
    void this.#places.add(() => {
      admitted.resolve();
      return request.result.catch(ignore);
    });
    this.#parked.set(key, undefined);
    return unlessAborted(admitted.promise, request.signal).finally(() => {
      const unloading = this.#parked.get(key);
      this.#parked.delete(key);
      return unloading;
    });
  }

  /** Resolves once no key is working. */
  async quiet(): Promise<void> {
    if (this.#working.size === 0) return;
    this.#quiet ??= deferred();
    await this.#quiet.promise;
  }

  /** Resolves once no key has a turn on this server or a task under way there, or after `ms`. */
  async drained(supervisor: Supervisor, ms: number): Promise<void> {
    const isUsingChild = ({ runner, server }: Key): boolean =>
      server.current === supervisor && !["idle", "preparing"].includes(runner.state.phase.name);
    const deadline = performance.now() + ms;
    while ([...this.#working].some(isUsingChild) && performance.now() < deadline) await sleep(DRAIN_POLL_MS);
  }

  /** Stops unloading. */
  close(): void {
    clearTimeout(this.#sweep);
    this.#idle.clear();
  }

  #create(name: string): Key {
    const key = new Key(name, this.#shared());
    this.#all.set(name, key);
    return key;
  }

  leavePlace(key: Key): void {
    this.#loaded.delete(key);
  }

  follow(key: Key, activity: Activity): void {
    // A turn's handle can outlive its key's time in memory.
    if (this.#all.get(key.name) !== key) return;
    this.#idle.delete(key);
    if (activity === "working") return void this.#working.add(key);
    this.#working.delete(key);
    if (this.#working.size === 0) {
      this.#quiet?.resolve();
      this.#quiet = undefined;
    }
    if (activity !== "atRest") return;
    key.inbox.rest();
    key.shared.servers.touch(key.server);
    if (key.thread.loaded) {
      this.#idle.set(key, performance.now());
      this.#sweep ??= setTimeout(() => this.#evictIdle(), this.#shared().timeouts.idleMs).unref();
      return;
    }
    this.#all.delete(key.name);
    this.#loaded.delete(key);
    key.shared.servers.leave(key.server);
    void key.ownership.release();
  }

  /** Takes a place among the loaded threads. If there is none, it unloads the longest idle one, or else a parked one. */
  async takePlace(key: Key): Promise<void> {
    const { maxLoadedThreads } = this.#shared().limits;
    if (this.#loaded.size < maxLoadedThreads || this.#loaded.has(key)) return void this.#loaded.add(key);
    const [oldest] = this.#idle.keys();
    const spare =
      oldest ??
      [...this.#parked.keys()].findLast(
        ({ thread, runner }) => thread.loaded && !runner.active && !runner.state.leftovers,
      );
    if (!spare) {
      const message = `all ${maxLoadedThreads} loaded threads are in use (limits.maxLoadedThreads). Raise it, or set limits.maxConcurrentTurns below it`;
      throw new AdapterError("LimitExceeded", message, { retryable: true });
    }
    this.#loaded.delete(spare);
    this.#loaded.add(key);
    if (oldest) return evict(oldest);
    // A parked turn has its key already, so this cannot wait in that key's line.
    const unloading = spare.thread.unload();
    this.#parked.set(spare, unloading);
    await unloading;
  }

  #evictIdle(): void {
    this.#sweep = undefined;
    for (const [key, since] of this.#idle) {
      const remaining = since + this.#shared().timeouts.idleMs - performance.now();
      if (remaining > 0) {
        this.#sweep = setTimeout(() => this.#evictIdle(), remaining).unref();
        return;
      }
      void evict(key);
    }
  }
}

function evict({ runner, thread }: Key): Promise<void> {
  return runner.maintain(() => thread.unload());
}
