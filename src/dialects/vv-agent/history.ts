import * as z from "zod";
import type { HistoryItem, HistoryPage, HistoryQuery, HistoryTurn } from "../../conversations/history.js";
import { defined } from "../../defined.js";
import { AdapterError, detailsOf } from "../../errors.js";
import type { Connection } from "../../rpc/connection.js";
import { maybe, reading, refused, text } from "../wire.js";
import { resultShape, toEnding } from "./ending.js";
import { eventShape, Trail, type Trails, type WireEvent } from "./trail.js";

const THREAD_NOT_FOUND = -32020;
const THREAD_ARCHIVED = -32021;

const turnShape = z.object({
  turnId: z.string(),
  status: z.string(),
  runId: text,
  input: z.array(z.object({ text })).catch([]),
  result: maybe(resultShape),
});
const snapshotShape = z.object({
  thread: maybe(z.object({ status: text })),
  turns: z.array(turnShape),
  items: z.array(maybe(eventShape.extend({ turnId: text }))).catch([]),
});

/** All that is on record of a thread. */
export type Snapshot = z.output<typeof snapshotShape>;

/** One page of a thread's turns. The server only gives them all, so the cursor is the id of the page's first. */
export function pageOf(
  { turns: all, items }: Snapshot,
  trails: Trails,
  threadId: string,
  query: HistoryQuery,
): HistoryPage {
  const { cursor, limit, order } = query;
  const turns = order === "newest" ? all.toReversed() : all;
  const start = cursor === undefined ? 0 : turns.findIndex(({ turnId }) => turnId === cursor);
  if (start < 0)
    throw new AdapterError("InvalidArgument", "`cursor` is not of this history. Pass the `nextCursor` of a page");
  const page = turns.slice(start, start + limit);
  const events = new Map<string | undefined, WireEvent[]>(page.map(({ turnId }) => [turnId, []]));
  for (const event of items) if (event) events.get(event.turnId)?.push(event);
  return defined({
    turns: page.map((turn) => toTurn(turn, events.get(turn.turnId) ?? [], trails.steersIn(threadId, turn.turnId))),
    nextCursor: turns[start + limit]?.turnId,
  });
}

/** All that the server has recorded of a thread. */
export function readThread(connection: Connection, threadId: string): Promise<Snapshot> {
  return connection.request("thread/read", { threadId }, reading(snapshotShape)).catch(explainMissing);
}

/** Throws `error`, with a code if it says that the thread is gone or archived. */
export function explainMissing(error: unknown): never {
  if (refused(error, THREAD_NOT_FOUND))
    throw new AdapterError("Server", error.message, { ...detailsOf(error), code: "threadMissing" });
  if (refused(error, THREAD_ARCHIVED)) {
    const message = `${error.message}. Call closeConversation to start afresh`;
    throw new AdapterError("Server", message, { ...detailsOf(error), code: "threadArchived" });
  }
  throw error;
}

function toTurn(
  { turnId, status, input, result }: z.output<typeof turnShape>,
  events: WireEvent[],
  steers: string[],
): HistoryTurn {
  const ending = status === "running" ? undefined : toEnding({ ...result, status });
  const trail = new Trail();
  const calls = new Map<string, HistoryItem>();
  let said = "";
  for (const event of events) {
    const call = trail.follow(event, event.status !== "started" && event.payload.status !== undefined);
    if (call) calls.set(call.id, call);
    if (event.type === "agentMessage") said = event.payload.text ?? said + (event.payload.delta ?? "");
  }
  const question = input.flatMap((part) => part.text ?? []).join("\n");
  const answer = (ending && "text" in ending ? ending.text : undefined) ?? said;
  const items: HistoryItem[] = [question, ...steers].map((text) => ({ type: "message", role: "user", text }));
  items.push(...calls.values());
  if (answer !== "") items.push({ type: "message", role: "assistant", text: answer });
  return { id: turnId, status: ending?.status ?? "running", items };
}
