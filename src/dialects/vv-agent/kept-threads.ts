// The server's own record of a thread has every recap that we have sent, and it gives that record only whole. That
// soon outgrows a line, so for the stock command we keep the record ourselves, without the recaps.

import * as z from "zod";
import type { Parts } from "../../conversations/input.js";
import { text } from "../wire.js";
import { resultShape } from "./ending.js";
import type { Snapshot } from "./history.js";
import { eventShape } from "./trail.js";

const at = { threadId: z.string(), turnId: z.string() };
const endShape = resultShape.extend({ ...at, status: z.string() });
const itemShape = eventShape.extend({ ...at, delta: text });
const EVENTS = ["item/started", "item/completed", "item/agentMessage/delta"];

/** The threads of one child. Like the stock command's own, they last as long as the child. */
export class KeptThreads {
  readonly #threads = new Map<string, Snapshot>();

  add(threadId: string): void {
    this.#threads.set(threadId, { turns: [], items: [] });
  }

  get(threadId: string): Snapshot | undefined {
    return this.#threads.get(threadId);
  }

  /** A turn has begun with this input. */
  begin(threadId: string, turnId: string, input: Parts): void {
    this.update(threadId, { turnId, input: input.map((part) => ({ text: String(part) })) });
  }

  /** Changes a turn, or adds it. */
  update(threadId: string, members: Partial<Snapshot["turns"][number]> & { turnId: string }): void {
    const turns = this.get(threadId)?.turns;
    const turn = turns?.findLast(({ turnId }) => turnId === members.turnId);
    if (turn) Object.assign(turn, members);
    else turns?.push({ status: "running", input: [], ...members });
  }

  /** Takes one of the server's notifications. */
  hear(method: string, params: unknown): void {
    const end = method === "turn/completed" && endShape.safeParse(params).data;
    if (end) this.update(end.threadId, { turnId: end.turnId, status: end.status, result: end });
    const event = EVENTS.includes(method) && itemShape.safeParse(params).data;
    if (!event || event.type === "userMessage") return;
    const items = this.get(event.threadId)?.items;
    const last = items?.at(-1);
    // The deltas of a message are kept as one.
    if (event.delta === undefined) items?.push(event);
    else if (last?.turnId === event.turnId && last.payload.delta !== undefined) last.payload.delta += event.delta;
    else items?.push({ turnId: event.turnId, type: "agentMessage", payload: { delta: event.delta } });
  }
}
