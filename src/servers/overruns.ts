import type { Ending } from "../conversations/signals.js";
import type { Thread } from "../dialects/contract/thread.js";
import { AdapterError } from "../errors.js";
import { type Deferred, deferred, ignore, unlessAborted, within } from "../waiting.js";

type Overrun = { thread: Thread; turnId: string; ended: Deferred<Ending | undefined>; isAsking: boolean };

/**
 * The interrupted turns that have settled for their callers, and that one child may still be running. Until such a
 * turn ends, the server would refuse its thread's next one, or take that one's input into the dying turn.
 */
export class Overruns {
  readonly #byThread = new Map<string, Overrun>();
  readonly #timeouts: Record<"overrunMs" | "graceMs", number>;

  constructor(timeouts: Record<"overrunMs" | "graceMs", number>) {
    this.#timeouts = timeouts;
  }

  add(thread: Thread, turnId: string): void {
    this.#byThread.set(thread.id, { thread, turnId, ended: deferred(), isAsking: false });
  }

  /** The server has ended a turn on this thread. With no `turnId`, it is whichever was running. */
  end(threadId: string, turnId?: string, ending?: Ending): void {
    const overrun = this.#byThread.get(threadId);
    if (!overrun || (turnId !== undefined && turnId !== overrun.turnId)) return;
    this.#byThread.delete(threadId);
    overrun.ended.resolve(ending);
  }

  /** The child is gone, and its turns with it. */
  clear(): void {
    for (const threadId of this.#byThread.keys()) this.end(threadId);
  }

  /** If the thread has such a turn, waits for its end, and gives that where it is known. */
  wait(threadId: string, signal?: AbortSignal): Promise<Ending | undefined> | undefined {
    const overrun = this.#byThread.get(threadId);
    return overrun && this.#wait(overrun, signal);
  }

  async #wait(overrun: Overrun, signal: AbortSignal | undefined): Promise<Ending | undefined> {
    const { overrunMs, graceMs } = this.#timeouts;
    const ended = signal ? unlessAborted(overrun.ended.promise, signal) : overrun.ended.promise;
    const deadline = performance.now() + overrunMs;
    for (let left = overrunMs; left > 0; left = deadline - performance.now()) {
      if (!overrun.isAsking) void this.#ask(overrun);
      if (await within(ended, Math.min(graceMs, left))) return ended;
    }
    const message = `the server is still running this key's interrupted turn after ${overrunMs} ms more (timeouts.overrunMs). Try again later, or call closeConversation to start afresh`;
    throw new AdapterError("Timeout", message, { code: "turnOverran" });
  }

  /** We miss the end's notice while the thread is unloaded, and a dropped connection can lose the interrupt too. */
  async #ask(overrun: Overrun): Promise<void> {
    const { thread, turnId } = overrun;
    overrun.isAsking = true;
    try {
      const ending = await thread.inspect(turnId);
      if (ending) this.end(thread.id, turnId, ending);
      else if (this.#byThread.get(thread.id) === overrun) thread.interrupt(turnId).catch(ignore);
    } catch (error) {
      // A server that cannot account for the turn gives us nothing to wait for.
      const { kind, retryable } = Object(error);
      if ((kind === "Server" || kind === "Protocol") && !retryable) this.end(thread.id, turnId);
    }
    overrun.isAsking = false;
  }
}
