// The model requests of a turn that was cut off, whether or not the server lived to report them.

import { ignore } from "../../../waiting.js";
import type { PastRequests } from "../../contract/client.js";
import { linesOf, type RolloutLine, textsOf } from "./rollout.js";
import { counts } from "./spending.js";
import { notified } from "./usage.js";

/** The requests of a thread's first turn after this time, and then those of each sub-agent that worked for that turn. */
export async function requestsSince(
  pathOf: (threadId: string) => Promise<string>,
  threadId: string,
  time: number,
): Promise<PastRequests[]> {
  const threads = new Set([threadId]);
  let turnId: unknown;
  const isTheTurn = ({ timestamp = "", payload }: RolloutLine): boolean => {
    if (Date.parse(timestamp) >= time) turnId ??= payload?.turn_id;
    return turnId !== undefined && payload?.turn_id === turnId;
  };
  // A sub-agent's file begins with a copy of its parent's turns.
  const worksForIt = ({ payload }: RolloutLine): boolean =>
    payload?.root_turn_id === turnId && payload?.turn_id !== turnId;
  const read = async (id: string, isWanted: typeof isTheTurn): Promise<PastRequests> =>
    requestsIn(await pathOf(id), id, isWanted, threads);
  const all = [await read(threadId, isTheTurn)];
  // The set grows as the files name sub-agents. One that was cut off as it began may have no file.
  for (const id of threads) {
    const past = id === threadId ? undefined : await read(id, worksForIt).catch(ignore);
    if (past) all.push(past);
  }
  return all;
}

/** The requests in the turns whose first line `isWanted`. It adds the threads that those turns name to `threads`. */
async function requestsIn(
  path: string,
  threadId: string,
  isWanted: (start: RolloutLine) => boolean,
  threads: Set<string>,
): Promise<PastRequests> {
  const past: PastRequests = { threadId, ended: [], wasOpen: false };
  let total = 0;
  let isInside = false;
  let isReported = true;
  let isAborted = false;
  for await (const line of linesOf(path)) {
    const { type, payload = {} } = line;
    const info = payload.type === "token_count" && notified.safeParse(payload).data?.info;
    if (info) total = info.total_token_usage.inputTokens;
    if (payload.type === "task_started") [isInside, isAborted] = [isWanted(line), false];
    if (!isInside) continue;
    past.turnId ??= String(payload.turn_id);
    const { agent_thread_id: one = [], receiver_thread_ids: several = [] } = Object(payload.item);
    for (const id of [one, several].flat()) threads.add(String(id));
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
    isInside = payload.type !== "task_complete";
    past.wasOpen = isReported && !isAborted && isInside;
  }
  return past;
}
