import * as z from "zod";
import type { Parts } from "../../conversations/input.js";
import type { Ending } from "../../conversations/signals.js";
import { AdapterError } from "../../errors.js";
import type { Connection } from "../../rpc/connection.js";
import type { Thread, TurnSettings } from "../contract/thread.js";
import { maybe, reading, refused } from "../wire.js";
import { INTERRUPT_REASON, toEnding } from "./ending.js";
import { explainMissing, readThread } from "./history.js";
import type { KeptThreads } from "./kept-threads.js";
import type { Trails } from "./trail.js";

const NO_ACTIVE_TURN = -32030;
const ANOTHER_TURN = -32031;

const readStarted = reading(z.object({ turnId: z.string() }));
const readVerdict = reading(z.object({ queued: maybe(z.boolean()), cancelled: maybe(z.boolean()) }).catch({}));

/** `recap` gives the text that must go before a turn's input, on a server that forgets the earlier ones. */
type Opened = { id: string; memo?: string; unloads: boolean; recap(): string; kept: KeptThreads | undefined };

/** A thread loaded in `vv-agent app-server`. */
export class VvThread implements Thread {
  readonly id: string;
  readonly model = undefined;
  readonly memo: string | undefined;
  readonly #unloads: boolean;
  readonly #recap: Opened["recap"];
  readonly #kept: Opened["kept"];
  readonly #connection: Connection;
  readonly #trails: Trails;

  constructor(connection: Connection, trails: Trails, opened: Opened) {
    this.#connection = connection;
    this.#trails = trails;
    this.id = opened.id;
    this.memo = opened.memo;
    this.#unloads = opened.unloads;
    this.#recap = opened.recap;
    this.#kept = opened.kept;
  }

  async startTurn(
    own: Parts,
    receipt: string | undefined,
    _settings: TurnSettings,
    named: (turnId: string) => void,
  ): Promise<void> {
    const recap = this.#recap();
    const input = recap ? [recap, ...own] : own;
    // The turn before may have been given up on, with no `turn/completed`.
    this.#trails.drop(this.id);
    const takeBack = this.#trails.of(this.id).expect(input, receipt);
    try {
      await this.#connection.request("turn/start", { threadId: this.id, input: toInput(input) }, (result) => {
        const { turnId } = readStarted(result);
        this.#kept?.begin(this.id, turnId, own);
        named(turnId);
      });
    } catch (error) {
      takeBack();
      explainMissing(error);
    }
  }

  steer(turnId: string, input: Parts, receipt: string): Promise<boolean> {
    const queued = (): unknown => this.#trails.noteSteer(this.id, turnId, input, receipt);
    return this.#control("turn/steer", turnId, { input: toInput(input) }, queued);
  }

  followUp(turnId: string, input: Parts): Promise<boolean> {
    return this.#control("turn/followUp", turnId, { input: toInput(input) });
  }

  async interrupt(turnId: string): Promise<"stopping" | "refused"> {
    const heeded = await this.#control("turn/interrupt", turnId, { reason: INTERRUPT_REASON });
    return heeded ? "stopping" : "refused";
  }

  async inspect(turnId: string): Promise<Ending | undefined> {
    const { thread, turns } = await readThread(this.#connection, this.id);
    const turn = turns.find((each) => each.turnId === turnId);
    if (!turn) throw new AdapterError("Protocol", "the server does not know the turn");
    if (turn.status !== "running") this.#kept?.update(this.id, { turnId, status: turn.status, result: turn.result });
    // The server records a turn's end a moment before it frees the thread.
    const isRunning = turn.status === "running" || (thread?.status === "running" && turn === turns.at(-1));
    return isRunning ? undefined : toEnding({ ...turn.result, status: turn.status, runId: turn.runId });
  }

  async unload(): Promise<void> {
    this.#trails.drop(this.id);
    if (this.#unloads) await this.#connection.request("thread/unsubscribe", { threadId: this.id });
  }

  /** Acts on the running turn. False if that turn is over. `heeded` runs before any later message is read. */
  async #control(method: string, expectedTurnId: string, params: object, heeded?: () => unknown): Promise<boolean> {
    try {
      return await this.#connection.request(method, { threadId: this.id, expectedTurnId, ...params }, (result) => {
        const { queued, cancelled } = readVerdict(result);
        if (queued === false || cancelled === false) return false;
        heeded?.();
        return true;
      });
    } catch (error) {
      if (refused(error, NO_ACTIVE_TURN) || refused(error, ANOTHER_TURN)) return false;
      throw error;
    }
  }
}

function toInput(input: Parts): object[] {
  return input.map((text) => ({ type: "text", text }));
}
