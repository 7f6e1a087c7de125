import type { Log } from "../log.js";
import { ignore } from "../waiting.js";
import type { StoreSession } from "./store.js";

/** How often a store that cannot push is looked at. */
const POLL_MS = 500;

/** How the processes that share a store tell each other to look in it. A notice holds nothing but its topic. */
export class Notices {
  readonly #session: StoreSession;
  readonly #listeners = new Map<string, () => void>();
  /** The topics that were heard in this turn of the event loop. Each is passed on once. */
  readonly #heard = new Set<string>();
  #poll: NodeJS.Timeout | undefined;

  constructor(session: StoreSession) {
    this.#session = session;
  }

  /** Starts listening or, where the store cannot do that, polling. */
  async open(log: Log): Promise<void> {
    try {
      if (this.#session.listen) return await this.#session.listen((topic) => this.#hear(topic));
    } catch (err) {
      log("warn", { err }, "the store cannot be listened to, so it is polled");
    }
    this.#poll = setInterval(() => this.#hear(undefined), POLL_MS).unref();
  }

  /** Whether every listener is called at intervals, with or without a notice. */
  get isPolled(): boolean {
    return this.#poll !== undefined;
  }

  /** Sets a topic's listener. It returns the way to stop. */
  on(topic: string, listener: () => void): () => void {
    this.#listeners.set(topic, listener);
    return () => void (this.#listeners.get(topic) === listener && this.#listeners.delete(topic));
  }

  /** Tells every process. Whoever waits for an answer asks again, so a notice that is lost only delays it. */
  send(topic: string): void {
    this.#session.notify?.(topic).catch(ignore);
  }

  close(): void {
    clearInterval(this.#poll);
    this.#listeners.clear();
  }

  #hear(topic: string | undefined): void {
    if (this.#heard.size === 0) setImmediate(() => this.#passOn());
    for (const each of topic === undefined ? this.#listeners.keys() : [topic]) this.#heard.add(each);
  }

  #passOn(): void {
    const topics = [...this.#heard];
    this.#heard.clear();
    for (const topic of topics) this.#listeners.get(topic)?.();
  }
}
