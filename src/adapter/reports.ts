// What a host can read about its conversations. None of it needs to own a key, or waits for a turn.

import { z } from "zod";
import { check } from "../checking.js";
import type { HistoryPage, HistoryQuery } from "../conversations/history.js";
import type { Usage } from "../conversations/usage.js";
import { defined } from "../defined.js";
import { unsupported } from "../dialects/dialect.js";
import { unlessMissing } from "../errors.js";
import type { ConversationRecord } from "../store/records.js";
import type { Core } from "./core.js";
import { allThreads } from "./lineage.js";
import { whileIdle } from "./ownership.js";
import { reopenThread, unlessLost } from "./threads.js";

/** A key that has a conversation. */
export interface ConversationInfo {
  key: string;
  threadId: string;
  /** When its last turn ended, in milliseconds since the epoch. */
  updatedAt: number;
  /** Whether this adapter has a turn running on it. */
  busy: boolean;
}

/** How full a conversation's context is, and what it has cost. */
export interface ContextUsage {
  /** The server's last count, plus our estimate of what has gone in since. */
  contextTokens: number;
  /** Absent until it is set in `compaction` or the server reports it. */
  contextWindow?: number;
  /** All model calls of the conversation, with its compactions and sub-agents. Absent if none was reported. */
  total?: Usage;
}

/** What an adapter is doing now. */
export interface Stats {
  runningTurns: number;
  /** Accepted, and waiting for their key, their thread or a place. */
  waitingTurns: number;
  /** Tool calls, approvals and questions that have no answer yet. */
  openCalls: number;
  jobs: number;
  loadedThreads: number;
  /** How often the child has died or failed to start. */
  crashes: number;
  /** The child's process id, while it runs. */
  pid: number | undefined;
}

const historyQuery = z.strictObject({
  // A migrated conversation has several threads: the cursor names one by its index, and then a place in it.
  cursor: z.string().regex(/^\d+:/, "expected the nextCursor of an earlier page").optional(),
  limit: z.int().min(1).max(1000).default(50),
  order: z.enum(["oldest", "newest"]).default("oldest"),
});

/** Every stored conversation, the most recently active first. */
export async function conversations({ ledger, keys }: Core): Promise<ConversationInfo[]> {
  const stored = await ledger.scan("conversation");
  return stored
    .map(({ key, record: { threadId, updatedAt } }) => ({ key, threadId, updatedAt, busy: !!keys.peek(key)?.active }))
    .sort((a, b) => b.updatedAt - a.updatedAt);
}

/** An adapter's gauges. */
export function stats({ keys, supervisor }: Core): Stats {
  const gauges = { runningTurns: 0, waitingTurns: 0, openCalls: 0, jobs: 0, loadedThreads: 0 };
  for (const { active, tickets, jobs, loaded } of keys.all()) {
    gauges.runningTurns += active ? 1 : 0;
    gauges.waitingTurns += tickets.filter((ticket) => ticket !== active?.ticket).length;
    gauges.openCalls += active?.live.calls.size ?? 0;
    gauges.jobs += jobs.length;
    gauges.loadedThreads += loaded?.link.alive ? 1 : 0;
  }
  return { ...gauges, ...supervisor.vitals };
}

/** A key's context and totals. */
export async function usage(core: Core, key: string): Promise<ContextUsage> {
  const { context, total } = (await recordOf(core, key)) ?? {};
  return defined({
    contextTokens: context ? context.estimate + context.correction : 0,
    contextWindow: core.options.compaction?.contextWindow ?? context?.window,
    total: total && { ...total },
  });
}

/** A page of a key's history, across the threads that it has had. */
export async function history(core: Core, key: string, given: Partial<HistoryQuery>): Promise<HistoryPage> {
  const { cursor, limit, order } = check(historyQuery, given, "history option");
  const { client } = await core.supervisor.link();
  if (!client.history) throw unsupported("history", core.supervisor.info.dialect);
  await catchUp(core, key);
  const record = await recordOf(core, key);
  const threads = record ? allThreads(record) : [];
  const step = order === "oldest" ? 1 : -1;
  const turns: HistoryPage["turns"] = [];
  let index = cursor ? Number.parseInt(cursor, 10) : step === 1 ? 0 : threads.length - 1;
  let place = cursor?.slice(cursor.indexOf(":") + 1) || undefined;
  for (let id = threads[index]; record && id !== undefined; id = threads[index]) {
    if (turns.length >= limit) return { turns, nextCursor: `${index}:${place ?? ""}` };
    const page = await client
      .history(id, { cursor: place, limit: limit - turns.length, order }, record.memo)
      .catch((error) => (threads.length > 1 ? unlessMissing(error) : unlessLost(record, error)));
    turns.push(...(page?.turns ?? []));
    place = page?.turns.length ? page.nextCursor : undefined;
    if (place === undefined) index += step;
  }
  return { turns };
}

/** A server that was killed may have written turns that it does not list until their thread has been resumed. */
async function catchUp(core: Core, key: string): Promise<void> {
  const { loaded, catchingUp } = core.keys.peek(key) ?? {};
  const crashed = loaded ? !loaded.link.alive : [...core.cutOff.turns.values()].some((turn) => turn.key === key);
  // The `conversation` callback, which resuming asks, may itself read the history.
  if (!crashed || catchingUp) return;
  await whileIdle(core, key, async (conversation) => {
    if (!conversation.record) return;
    conversation.catchingUp = true;
    await reopenThread(core, conversation).finally(() => {
      conversation.catchingUp = false;
    });
  }).catch((err) => core.log("debug", { key, err }, "history is read without resuming its thread"));
}

async function recordOf({ keys, ledger }: Core, key: string): Promise<ConversationRecord | undefined> {
  const conversation = keys.peek(key);
  return conversation?.owned ? conversation.record : ledger.get("conversation", key);
}
