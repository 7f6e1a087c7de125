// What a key's owner does for the other processes.

import { AdapterError, unretryable } from "../../errors.js";
import { ignore } from "../../waiting.js";
import { readHistory } from "../history.js";
import { interruptedInLine, type Key, type Shared } from "../key.js";
import { busy } from "../runner.js";
import { turnEnded } from "../turn/handle.js";
import type { Turn } from "../turn/turn.js";
import type { OpenLetter, Owner } from "./mailbox.js";
import type { Replies, Request, TurnLetter } from "./requests.js";

/** Calls one of the adapter's own methods. */
export type MethodCall = (method: string, args: unknown[]) => Promise<unknown>;

/** Answers the letters to this process's keys. One that is closing leaves new work to the key's next owner. */
export class KeyOwner implements Owner {
  readonly #shared: () => Shared;
  readonly #call: MethodCall;
  /** The turns that run here for other processes, by the ids that those gave them. */
  readonly #turns = new Map<string, { starting: AbortController; turn?: Turn<unknown> }>();

  constructor(shared: () => Shared, call: MethodCall) {
    this.#shared = shared;
    this.#call = call;
  }

  has(key: string): boolean {
    return (this.#shared().keys.peek(key)?.runner.state.ownership ?? "none") !== "none";
  }

  async answer(name: string, request: Request, letter: OpenLetter): Promise<{ value?: unknown } | undefined> {
    const { keys, state } = this.#shared();
    if (!this.has(name) || state === "closed") return undefined;
    return keys.use(name, async (key) => {
      if (request.type !== "call") await key.ownership.own();
      return this.#answer(key, request, letter);
    });
  }

  async withdrawn(request: Request): Promise<void> {
    // The caller has been told that its turn did not start, and may try it again.
    if (request.type === "turn") await this.#stop(request.id);
  }

  async #stop(id: string): Promise<void> {
    const { turn, starting } = this.#turns.get(id) ?? {};
    await (turn ? turn.interrupt() : starting?.abort());
  }

  async #answer(key: Key, request: Request, letter: OpenLetter): Promise<{ value?: unknown } | undefined> {
    const { shared } = key;
    switch (request.type) {
      case "turn": {
        const value = await this.#turn(key, request, letter);
        return value && { value };
      }
      case "stop":
        await this.#stop(request.id);
        return {};
      case "steer":
        await letter.take();
        await (this.#turns.get(request.id)?.turn?.steer(request.input) ?? Promise.reject(turnEnded()));
        return {};
      case "interrupt":
        await key.interrupt();
        return {};
      case "cancelJob": {
        const isRunning = key.jobs.list().some(({ id }) => id === request.id);
        await key.jobs.cancel("cancelled", request.id);
        return { value: isRunning };
      }
      case "removeEntry":
        return { value: await key.inbox.remove(request.id) };
      case "catchUp":
        await key.catchUp(true);
        if (shared.state === "open") return {};
        // A process that is closing starts no turn, so the sender must have the key to see to the rest.
        return void (await key.ownership.handOver());
      case "watch":
        return { value: await shared.feeds.share(key.name, true) };
      case "history":
        return { value: await readHistory(key, request.query) };
      case "call":
        if (shared.state !== "open" || request.moves || request.uncarried) {
          if (key.runner.requests.length > 0) throw busy(key.name);
          if ((await key.ownership.handOver()) || shared.state !== "open") return undefined;
        }
        if (request.uncarried) throw notCarried(key, request.uncarried, "Try again later");
        await letter.take();
        return { value: await this.#call(request.method, request.args) };
      default:
        throw new AdapterError(
          "Unsupported",
          "the key's owner runs an older codex-host, which does not know this request",
        );
    }
  }

  async #turn(
    key: Key,
    { id, input, options, review, uncarried }: TurnLetter,
    letter: OpenLetter,
  ): Promise<Replies["turn"] | undefined> {
    const { shared, runner, ownership, starter } = key;
    const starting = new AbortController();
    const asked = { input, review, options: { ...options, signal: starting.signal } };
    const known = starter.answer(asked);
    if (known) {
      const conclusion = await known.catch((error: AdapterError) => ({ error }));
      if (!conclusion.error) return { result: conclusion.result };
      // The first turn may have failed only because this process is closing. The key's next owner looks it up.
      return shared.state === "open" ? Promise.reject(conclusion.error) : undefined;
    }
    const waits = options.whenBusy === "queue";
    if (runner.requests.length > 0 && !waits) throw busy(key.name);
    const { interrupts } = key;
    const hasMoved = await ownership.handOver(() => key.interrupts === interrupts, letter.deleted);
    if (!hasMoved && key.interrupts !== interrupts) throw interruptedInLine();
    if (hasMoved || shared.state !== "open" || (uncarried && waits)) return undefined;
    if (uncarried) throw notCarried(key, uncarried, 'Wait for the key with whenBusy: "queue"');
    const running: { starting: AbortController; turn?: Turn<unknown> } = { starting };
    this.#turns.set(id, running);
    try {
      await letter.take();
      shared.feeds.keep(key.name);
      const turn = await starter.start(asked);
      running.turn = turn;
      const log = shared.feeds.logOf(key.name, turn.id);
      const ended = turn.result().finally(() => this.#turns.delete(id));
      ended.catch(ignore);
      await shared.feeds.share(key.name);
      return log ? { turnId: turn.id, log } : { result: await ended };
    } catch (error) {
      this.#turns.delete(id);
      if (running.turn) {
        // The sender cannot follow the turn, which may have run tools already.
        await running.turn.interrupt();
        throw error instanceof AdapterError ? unretryable(error) : error;
      }
      if (shared.state !== "open" && Object(error).retryable) return undefined;
      throw error;
    }
  }
}

/** The error for work that cannot be sent to the key's owner, on a key that cannot leave it. */
function notCarried({ ownership }: Key, uncarried: string, remedy: string): AdapterError {
  const message = `the key cannot leave the process that owns it, as ${ownership.whyPinned}, and this work cannot go there, as it has ${uncarried}. ${remedy}, or interrupt the key`;
  return new AdapterError("Busy", message, { code: "notCarried" });
}
