// What a key's owner does for the other processes.

import { AdapterError } from "../../errors.js";
import { ignore } from "../../waiting.js";
import { readHistory } from "../history.js";
import { interruptedInLine, type Key, type Shared } from "../key.js";
import { busy } from "../runner.js";
import { turnEnded } from "../turn/handle.js";
import type { Turn } from "../turn/turn.js";
import type { Owner } from "./mailbox.js";
import type { Replies, Request, TurnLetter } from "./requests.js";

/** Calls one of the adapter's own methods. */
export type Call = (method: string, args: unknown[]) => Promise<unknown>;

type Take = () => Promise<void>;

/** Answers the letters to this process's keys. One that is closing leaves new work to the key's next owner. */
export class KeyOwner implements Owner {
  readonly #shared: () => Shared;
  readonly #call: Call;
  /** The turns that run here for other processes, by the ids that those gave them. */
  readonly #turns = new Map<string, { starting: AbortController; turn?: Turn<unknown> }>();

  constructor(shared: () => Shared, call: Call) {
    this.#shared = shared;
    this.#call = call;
  }

  has(key: string): boolean {
    return (this.#shared().keys.peek(key)?.runner.state.ownership ?? "none") !== "none";
  }

  async answer(name: string, request: Request, take: Take): Promise<{ value?: unknown } | undefined> {
    const { keys, state } = this.#shared();
    if (!this.has(name) || state === "closed") return undefined;
    return keys.use(name, async (key) => {
      if (request.type !== "call") await key.ownership.own();
      return this.#answer(key, request, take);
    });
  }

  async #answer(key: Key, request: Request, take: Take): Promise<{ value?: unknown } | undefined> {
    const { shared } = key;
    switch (request.type) {
      case "turn": {
        const value = await this.#turn(key, request, take);
        return value && { value };
      }
      case "stop": {
        const { turn, starting } = this.#turns.get(request.id) ?? {};
        await (turn ? turn.interrupt() : starting?.abort());
        return {};
      }
      case "steer":
        await take();
        await (this.#turns.get(request.id)?.turn?.steer(request.input) ?? Promise.reject(turnEnded()));
        return {};
      case "interrupt":
        await key.interrupt();
        return {};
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
        if (shared.state !== "open" || request.moves) {
          if (key.runner.requests.length > 0) throw busy(key.name);
          if ((await key.ownership.handOver()) || shared.state !== "open") return undefined;
        }
        await take();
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
    take: Take,
  ): Promise<Replies["turn"] | undefined> {
    const { shared, runner, ownership, starter } = key;
    const starting = new AbortController();
    const asked = { input, review, options: { ...options, signal: starting.signal } };
    const known = starter.answer(asked);
    if (known) {
      const conclusion = await known;
      if (!conclusion.error) return { result: conclusion.result };
      return shared.state === "open" ? Promise.reject(conclusion.error) : undefined;
    }
    const waits = options.whenBusy === "queue";
    if (runner.requests.length > 0 && !waits) throw busy(key.name);
    const { interrupts } = key;
    const hasMoved = await ownership.handOver(() => key.interrupts === interrupts);
    if (!hasMoved && key.interrupts !== interrupts) throw interruptedInLine();
    if (hasMoved || shared.state !== "open" || (uncarried && waits)) return undefined;
    if (uncarried) {
      const message = `the key cannot leave the process that owns it, as ${ownership.tie}, and this turn cannot go there, as it has ${uncarried}. Wait for the key with whenBusy: "queue", or interrupt it`;
      throw new AdapterError("Busy", message, { code: "notCarried" });
    }
    const running: { starting: AbortController; turn?: Turn<unknown> } = { starting };
    this.#turns.set(id, running);
    try {
      await take();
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
      if (shared.state !== "open" && Object(error).retryable) return undefined;
      throw error;
    }
  }
}
