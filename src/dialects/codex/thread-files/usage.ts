// A thread's file has a line for each usage notification, so those that no host heard can be read there.

import * as z from "zod";
import type { Usage } from "../../../conversations/usage.js";
import type { PastRequests } from "../../contract/client.js";
import { linesIn, linesOf, textsOf } from "./rollout.js";
import { counts } from "./spending.js";

/** A thread's file, and the turn of the key's own thread that is asked about. */
export type TurnFile = { path: string; threadId: string; turnId: string };

/** What one model call spent, and the thread's total after it. */
export type Counted = { last: Usage; total: Usage };

const notified = z.object({ info: z.object({ last_token_usage: counts, total_token_usage: counts }) });

/** The model calls that the server has reported for a turn, oldest first. */
export async function usageIn({ path, threadId, turnId }: TurnFile): Promise<Counted[]> {
  const calls: Counted[] = [];
  let isDue = false;
  for await (const { type, payload = {} } of linesIn({ path })) {
    // Only the record of a call names its turn. The notification follows once the call's tools have run.
    if (type === "token_usage_record") isDue = payload.root_turn_id === turnId && payload.thread_id === threadId;
    const info = isDue && payload.type === "token_count" && notified.safeParse(payload).data?.info;
    if (!info) continue;
    calls.push({ last: info.last_token_usage, total: info.total_token_usage });
    isDue = false;
  }
  return calls;
}

/** The model requests of the first turn that began after this time, whether or not the server lived to report them. */
export async function requestsSince(path: string, threadId: string, time: number): Promise<PastRequests> {
  const past: PastRequests = { ended: [], wasOpen: false };
  let total = 0;
  let isReported = true;
  let isAborted = false;
  for await (const { type, timestamp = "", payload = {} } of linesOf(path)) {
    const info = payload.type === "token_count" && notified.safeParse(payload).data?.info;
    if (info) total = info.total_token_usage.inputTokens;
    if (payload.type === "task_started" && Date.parse(timestamp) >= time) {
      if (past.turnId) break;
      Object.assign(past, { turnId: String(payload.turn_id), wasOpen: true });
    }
    if (!past.turnId) continue;
    const usage =
      type === "token_usage_record" && payload.thread_id === threadId && counts.safeParse(payload.usage).data;
    if (usage) past.ended.push({ usage, position: total + usage.inputTokens });
    // A compaction that the provider did is in no total, and has been reported without counts.
    if (type === "compacted" && !isReported) past.ended.pop();
    if (usage || info || type === "compacted") isReported = !usage;
    if (type === "turn_context" && typeof payload.model === "string") past.model = payload.model;
    // While a response's calls run, no request is open.
    if (payload.call_id && /aborted by user/.test(textsOf(payload.output).join(""))) isAborted = true;
    if (usage) isAborted = false;
    past.wasOpen = isReported && !isAborted && payload.type !== "task_complete";
    if (payload.type === "task_complete") break;
  }
  return past;
}
