// A thread's file has a line for each usage notification, so those that no host heard can be read there.

import * as z from "zod";
import type { Usage } from "../../../conversations/usage.js";
import { linesIn } from "./rollout.js";
import { counts } from "./spending.js";

/** A thread's file, and the turn of the key's own thread that is asked about. */
export type TurnFile = { path: string; threadId: string; turnId: string };

/** What one model call spent, and the thread's total after it. */
export type Counted = { last: Usage; total: Usage };

/** A usage notification, as the file has it. */
export const notified = z.object({ info: z.object({ last_token_usage: counts, total_token_usage: counts }) });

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
