// A key has one owner among the processes that share a store. This takes a key, gives it up, and asks its owner.

import { AdapterError } from "../errors.js";
import { keyLost } from "../store/record-store.js";
import { ignore } from "../waiting.js";
import type { Key, Shared } from "./key.js";
import type { Replies, Request } from "./mailbox/requests.js";
import { forgetEnlisting } from "./resuming.js";

/** This process's hold on one key. Its callers keep the key in use, and it is given up once it comes to rest unloaded. */
export class KeyOwnership {
  readonly #key: Key;
  #taking: Promise<void> | undefined;
  #losing: Promise<void> | undefined;

  constructor(key: Key) {
    this.#key = key;
  }

  /** Only while this is true are the key's `conversation`, `deliveries` and `approvals` known. */
  get owned(): boolean {
    return this.#key.runner.state.ownership === "owned";
  }

  /** Whether another process may have taken the key, and this one is still stopping its work on it. It writes nothing. */
  get isLost(): boolean {
    return this.#losing !== undefined;
  }

  /** The taking of the key, while that is under way. */
  get taking(): Promise<void> | undefined {
    return this.#taking;
  }

  /** Why the key cannot move to another process without harm, if it cannot. */
  get whyPinned(): string | undefined {
    const { runner, jobs, contexts } = this.#key;
    if (runner.state.leftovers) return "a command or a sub-agent is running there";
    if (jobs.list().length > 0) return "a background job is running there";
    if (runner.state.unwritten.length > 0) return "the store has yet to take some of its records";
    return contexts.size > 0 ? "an inbox entry or an approval there has a `context` that is not JSON" : undefined;
  }

  /** Takes the key's lock, and reads nothing. False if another live process has it. */
  async claim(): Promise<boolean> {
    const { name, runner, shared } = this.#key;
    if (runner.state.ownership !== "none") return true;
    const claimed = await shared.store.claim(name).catch((error) => {
      // A claim that timed out may still land.
      if (runner.state.ownership === "none") shared.store.release(name).catch(ignore);
      throw error;
    });
    if (claimed) runner.dispatch({ type: "claimed" });
    return claimed;
  }

  /** Makes this process the key's owner. It rejects with the code `keyOwned` if another is. */
  async own(despiteDamage = false): Promise<void> {
    if (this.#key.runner.state.unwritten.length > 0) await this.#key.records.flush();
    if (this.owned && !this.#taking) return;
    this.#taking ??= this.#take(despiteDamage).finally(() => {
      this.#taking = undefined;
    });
    await this.#taking;
  }

  /** Has another process that owns the key answer a request. It gives nothing once this one has claimed the key. */
  ask<Asked extends Request>(
    request: Asked,
    signal?: AbortSignal,
  ): Promise<{ value: Replies[Asked["type"]] } | undefined> {
    const { name, shared } = this.#key;
    return shared.mailbox.ask(name, request, () => this.claim(), signal);
  }

  /**
   * Gives the key to whoever wants it, after the work that is in line. False if by then it is pinned here (`whyPinned`), or is not
   * `wanted`. Later work in this process waits until the key is `claimedThere`, or it would take the key straight back.
   */
  handOver(wanted = () => true, claimedThere?: () => Promise<void>): Promise<boolean> {
    const { name, runner, records, thread, shared } = this.#key;
    return runner.maintain(async () => {
      await runner.turnOver();
      await records.flush();
      if (this.whyPinned || !wanted()) return false;
      await thread.unload();
      await shared.feeds.share(name);
      await this.release();
      shared.mailbox.notify();
      if (runner.state.queue.length + runner.state.waking.length > 0) await claimedThere?.().catch(ignore);
      return true;
    });
  }

  /** Gives the key up. */
  async release(): Promise<void> {
    const { name, runner, shared } = this.#key;
    if (runner.state.ownership === "none") return;
    shared.feeds.disowned(name);
    const released = shared.store.release(name).catch(ignore);
    runner.dispatch({ type: "disowned" });
    await released;
  }

  /** Stops all that runs on a key which the store no longer counts as ours. Its next owner finds it as after a kill. */
  lose(): Promise<void> {
    const { name, runner, jobs, thread, shared } = this.#key;
    this.#losing ??= (async () => {
      shared.feeds.lost(name);
      shared.questions.drop(name);
      this.#key.wantNoTurn();
      const requests = runner.requests.filter(({ elsewhere }) => !elsewhere).reverse();
      // The clean-up takes its place in line first, so that no new turn starts on what this process has in memory.
      const stopping = runner.maintain(async () => {
        await Promise.all([this.#taking?.catch(ignore), runner.turnOver()]);
        await Promise.all([cancelled, thread.unload()]);
        runner.dispatch({ type: "written" });
        this.#key.wantNoTurn();
        shared.feeds.lost(name);
        runner.dispatch({ type: "disowned" });
        await shared.store.release(name).catch(ignore);
        this.#losing = undefined;
      });
      const cancelled = jobs.cancel("closing");
      for (const request of requests) request.abort(keyLost());
      await stopping;
    })();
    return this.#losing;
  }

  async #take(despiteDamage: boolean): Promise<void> {
    const key = this.#key;
    const { recovery, feeds, features } = key.shared;
    const unlessDamaged = (error: AdapterError): undefined => {
      if (!despiteDamage || error.code !== "damagedRecord") throw error;
    };
    if (!(await this.claim())) throw new AdapterError("Busy", "another process owns this key", { code: "keyOwned" });
    try {
      await Promise.all([
        key.records.read(unlessDamaged),
        recovery.recover(key).catch(unlessDamaged),
        feeds.owned(key),
      ]);
      key.runner.dispatch({ type: "owned" });
      for (const feature of features) await feature.owned?.(key)?.catch(unlessDamaged);
    } catch (error) {
      void this.release();
      throw error;
    }
  }
}

/** Gives up what the store says that this process has lost. */
export async function giveUpLost(shared: Shared, names: string[]): Promise<void> {
  const { keys, store, feeds, mailbox, log } = shared;
  if (names.includes(mailbox.address)) forgetEnlisting(shared);
  log("warn", { count: names.length }, "keys were lost while the connection to the store was down");
  const giveUp = (name: string): Promise<void> =>
    keys.peek(name) ? keys.use(name, ({ ownership }) => ownership.lose()) : store.release(name);
  await Promise.allSettled(names.map(giveUp));
  feeds.rejoin();
}
