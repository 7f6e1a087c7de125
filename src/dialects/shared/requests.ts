import { randomUUID } from "node:crypto";
import type { ToolCall } from "../../conversations/events.js";
import type { Decision, Proposal } from "../../conversations/requests.js";
import type { Ask, Reply } from "../../conversations/signals.js";
import type { Line, Surroundings } from "../contract/client.js";
import { toCallResult } from "./host-tools.js";

type Address = { threadId: string; turnId: string | undefined };

/** The requests of all children that wait for a turn's answer. It stands in for the line that they do not share. */
export class Requests implements Line {
  readonly isWaiting = false;
  readonly #receive: Surroundings["receive"];
  readonly #open = new Map<number | string, (reply: Reply) => unknown>();

  constructor(receive: Surroundings["receive"]) {
    this.#receive = receive;
  }

  /** Passes on a call of a host tool. `respond` is given its MCP result. */
  call(address: Address, call: ToolCall, respond: (result: object) => unknown, signal: AbortSignal): void {
    const ask: Ask = { id: randomUUID(), kind: "call", call, encode: toCallResult };
    this.#ask(address, ask, signal, (reply) =>
      respond("result" in reply ? Object(reply.result) : toCallResult({ success: false, output: reply.message })),
    );
  }

  /** Asks for an approval. One that is withdrawn is declined. */
  approve(address: Address, proposal: Proposal, signal: AbortSignal): Promise<Decision> {
    const ask: Ask = { id: randomUUID(), kind: "approval", proposal, encode: (decision) => decision };
    return new Promise((resolve) =>
      this.#ask(address, ask, signal, (reply) => resolve("result" in reply ? (reply.result as Decision) : "decline")),
    );
  }

  async reply(id: number | string, reply: Reply): Promise<void> {
    const answer = this.#open.get(id);
    this.#open.delete(id);
    await answer?.(reply);
  }

  // Each child is watched, and closed, by its thread.
  ping(): void {}
  close(): void {}

  #ask(address: Address, ask: Ask, signal: AbortSignal, answer: (reply: Reply) => unknown): void {
    const { id } = ask;
    const withdraw = (): void => {
      if (!this.#open.has(id)) return;
      void this.reply(id, { flaw: "misplaced", message: "the request was withdrawn" });
      this.#receive({ type: "withdrawn", ...address, id });
    };
    this.#open.set(id, answer);
    signal.addEventListener("abort", withdraw, { once: true });
    this.#receive({ type: "request", ...address, id, ask });
  }
}
