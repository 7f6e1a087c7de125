// The server writes a message for the model first, and lists it in history a moment later. A crash or an interrupt in between
// leaves an orphan: the model has the message, and no turn shows it. Only the rollout tells.

import type { Notice } from "../../conversations/signals.js";
import { AdapterError, messageOf } from "../../errors.js";
import type { UnconfirmedDelivery } from "../contract/thread.js";
import { listTurns } from "./history.js";
import { pathOf } from "./queries.js";
import type { Server } from "./server.js";
import { lacks, traceOf } from "./thread-files/index.js";

/**
 * The notice, without its receipt if the input is not in the thread's file. A server whose disk is full says so only at
 * the turn's end. Until then the entries must stay in the inbox, or a crash would lose them.
 */
export function ifSaved(notice: Notice, threads: { pathOf(threadId: string): string | undefined }): Notice {
  if (notice.type !== "recorded" || !notice.receipt) return notice;
  const path = threads.pathOf(notice.threadId);
  return path && lacks(path, notice.receipt) ? { ...notice, receipt: undefined } : notice;
}

/** The receipts of the deliveries that are in a resumed thread's history. */
export async function findDeliveries(
  server: Server,
  threadId: string,
  deliveries: UnconfirmedDelivery[],
  warn: (message: string) => void,
): Promise<string[]> {
  const { data: turns } = await listTurns(server, threadId, { limit: 3, order: "newest" }, "full");
  const trace = await pathOf(server, threadId)
    .then(traceOf)
    .catch((error) => {
      // A child that has died or is slow must be asked again. A file that cannot be read is done without.
      if (error instanceof AdapterError && (error.retryable || error.kind === "Interrupted")) throw error;
      warn(`input that thread ${threadId} does not list is sent again, as its file cannot tell: ${messageOf(error)}`);
    });
  const listed = turns.flatMap(({ items }) => items.map((item) => item?.type === "userMessage" && item.clientId));
  const found = deliveries
    .map(({ receipt }) => receipt)
    .filter((receipt) => listed.includes(receipt) || trace?.receipts.has(receipt));
  if (!trace) return found;

  const [last] = turns;
  for (const { receipt, opening, sentAt } of deliveries) {
    if (opening === undefined || found.includes(receipt)) continue;
    const orphan = trace.orphans.find(({ text, at }) => at >= sentAt && text.startsWith(opening));
    if (!orphan) continue;
    if (orphan.inLastTurn && last?.id && last.status === "interrupted" && last.items.length === 0) {
      // Taking the empty turn back lets the message be sent again, and so be listed. Its late results go with it.
      await server.request("thread/revert", { threadId, beforeTurnId: last.id });
      return found.filter((each) => !trace.lastResults.has(each));
    }
    trace.orphans.splice(trace.orphans.indexOf(orphan), 1);
    found.push(receipt);
  }
  return found;
}
