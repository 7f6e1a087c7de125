// The server writes a message for the model first, and lists it in history a moment later. A crash or an interrupt in between
// leaves an orphan: the model has the message, and no turn shows it. Only the rollout tells.

import { AdapterError } from "../../errors.js";
import type { Connection } from "../../rpc/connection.js";
import type { Doubt } from "../dialect.js";
import { receiptIn } from "./outgoing.js";
import { listTurns, pathOf } from "./queries.js";
import { isFromUser, linesOf, textsOf } from "./rollout.js";

interface Orphan {
  text: string;
  at: number;
  /** Whether it came after the last turn's start. */
  inLastTurn: boolean;
}

/** The receipts of the doubts that are in a resumed thread's history. */
export async function resolveDoubts(connection: Connection, threadId: string, doubts: Doubt[]): Promise<string[]> {
  const { data: turns } = await listTurns(connection, threadId, { limit: 3, order: "newest" }, "full");
  const trace = await pathOf(connection, threadId).then(traceOf).catch(unlessPassing);
  const listed = turns.flatMap(({ items }) => items.map((item) => item?.type === "userMessage" && item.clientId));
  const recorded = doubts.filter(({ receipt }) => listed.includes(receipt) || trace?.receipts.has(receipt));
  const [last] = turns;
  const lastIsEmpty = last?.status === "interrupted" && last.items.length === 0;

  for (const doubt of doubts) {
    const { opening, sentAt } = doubt;
    if (opening === undefined || recorded.includes(doubt)) continue;
    const orphan = trace?.orphans.find(({ text, at }) => at >= sentAt && text.startsWith(opening));
    // Taking the empty turn back lets the message be sent again, and so be listed.
    if (lastIsEmpty && (trace ? orphan?.inLastTurn : true)) {
      await connection.request("thread/revert", { threadId, beforeTurnId: last.id });
      // The late results that came with that turn have gone with it.
      return recorded.map(({ receipt }) => receipt).filter((receipt) => !trace?.lastResults.has(receipt));
    }
    if (!orphan) continue;
    trace?.orphans.splice(trace.orphans.indexOf(orphan), 1);
    recorded.push(doubt);
  }
  return recorded.map(({ receipt }) => receipt);
}

/** A rollout that cannot be had is done without. A child that has died or is slow must be asked again. */
function unlessPassing(error: unknown): undefined {
  if (error instanceof AdapterError && (error.retryable || error.kind === "Interrupted")) throw error;
}

async function traceOf(
  path: string,
): Promise<{ receipts: Set<unknown>; lastResults: Set<unknown>; orphans: Orphan[] }> {
  const lastResults = new Set<unknown>();
  const receipts = new Set<unknown>();
  const orphans: Orphan[] = [];
  for await (const { type, timestamp = "", payload = {} } of linesOf(path)) {
    const item: Record<string, unknown> = Object(payload.item);
    if (payload.type === "task_started") {
      for (const orphan of orphans) orphan.inLastTurn = false;
      lastResults.clear();
    } else if (type === "response_item" && isFromUser(payload)) {
      orphans.push({ text: textsOf(payload.content).join(""), at: Date.parse(timestamp), inLastTurn: true });
    } else if (item.type === "UserMessage") {
      orphans.pop();
      receipts.add(item.client_id);
    } else if (payload.type === "function_call_output") {
      const receipt = receiptIn(textsOf(payload.output)[0] ?? "");
      receipts.add(receipt);
      lastResults.add(receipt);
    }
  }
  return { receipts, lastResults, orphans };
}
