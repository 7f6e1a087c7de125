// What a host can read about its conversations. None of it needs to own a key, or waits for a turn.

import { setImmediate } from "node:timers/promises";
import * as z from "zod";
import { check } from "../checking.js";
import type { HistoryPage, HistoryQuery } from "../conversations/history.js";
import type { Usage } from "../conversations/usage.js";
import { defined } from "../defined.js";
import { unsupported } from "../dialects/dialect.js";
import { readHistory } from "../features/history/history.js";
import type { Key } from "../keys/key.js";
import type { ConversationRecord, Description, JournalEntry } from "../store/records.js";
import { ignore } from "../waiting.js";
import type { Assembly } from "./assemble.js";

/** A key that has a conversation. */
export interface ConversationInfo extends Description {
  key: string;
  threadId: string;
  /** When its last turn ended, in milliseconds since the epoch. */
  updatedAt: number;
  /** Whether this adapter has a turn running on it. */
  busy: boolean;
}

/** Which conversations to list. With any of these they come in the order of their keys. */
export interface ConversationQuery {
  prefix?: string;
  /** The last key of the page before. */
  after?: string;
  limit?: number;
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

const PAGE_BATCH = 1000;

const historyQuery = z.strictObject({
  cursor: z.string().regex(/^\d+:/, "expected the nextCursor of an earlier page").optional(),
  limit: z.int().min(1).max(1000).default(50),
  order: z.enum(["oldest", "newest"]).default("oldest"),
});

/** The keys whose threads are being resumed so that their history can be read. */
const catchingUp = new WeakSet<Key>();

/** A page of the stored conversations or, with an empty query, all of them, the most recently active first. */
export async function conversations(
  { store, keys }: Pick<Assembly, "store" | "keys">,
  query: ConversationQuery,
): Promise<ConversationInfo[]> {
  const read = async (only?: string): Promise<ConversationInfo[]> => {
    const [stored, members] = await Promise.all([store.scan("conversation", only), store.scan("description", only)]);
    const described = new Map<string, Description>();
    for (const { key, record } of members) described.set(key, { ...described.get(key), ...record });
    return stored.map(({ key, record: { threadId, updatedAt } }) => {
      return { key, threadId, updatedAt, busy: !!keys.peek(key)?.runner.active, ...described.get(key) };
    });
  };
  if (Object.keys(defined(query)).length === 0) return (await read()).sort((a, b) => b.updatedAt - a.updatedAt);

  const { prefix = "", limit = Number.POSITIVE_INFINITY } = query;
  const page: ConversationInfo[] = [];
  // A record that cannot be read is left out, and must not make a page look like the last.
  for (let after = query.after ?? ""; page.length < limit; await setImmediate()) {
    const wanted = Math.min(limit - page.length, PAGE_BATCH);
    const names = await store.keys("conversation", { prefix, after, limit: wanted });
    page.push(...(await Promise.all(names.map((name) => read(name)))).flat());
    if (names.length < wanted) break;
    after = names.at(-1) ?? after;
  }
  return page;
}

/** An adapter's gauges. */
export function stats({ keys, supervisor }: Pick<Assembly, "keys" | "supervisor">): Stats {
  const gauges = { runningTurns: 0, waitingTurns: 0, openCalls: 0, jobs: 0, loadedThreads: 0 };
  for (const { runner, jobs, thread } of keys.all()) {
    const { active, requests } = runner;
    gauges.runningTurns += active ? 1 : 0;
    gauges.waitingTurns += requests.filter((request) => request !== active).length;
    gauges.openCalls += active?.running?.calls.size ?? 0;
    gauges.jobs += jobs.list().length;
    gauges.loadedThreads += thread.loaded?.session.alive ? 1 : 0;
  }
  return { ...gauges, ...supervisor.vitals };
}

/** A key's context and totals. */
export async function usage(parts: Pick<Assembly, "store" | "keys" | "options">, key: string): Promise<ContextUsage> {
  const { context, total } = (await recordOf(parts, key)) ?? {};
  return defined({
    contextTokens: context ? context.estimate + context.correction : 0,
    contextWindow: parts.options.compaction?.contextWindow ?? context?.window,
    total: total && { ...total },
  });
}

/** A key's tool calls, ended or not. */
export async function journal({ store, keys }: Pick<Assembly, "store" | "keys">, key: string): Promise<JournalEntry[]> {
  await keys.peek(key)?.records.flush()?.catch(ignore);
  // Open calls are read first: one that ends in between is then found twice, rather than not at all.
  const entries = (await Promise.all([store.list("launch", key), store.list("journal", key)])).flat();
  const latest = new Map(entries.map((entry) => [entry.id, entry]));
  // A cell ends after the calls that it made, and may start in the same millisecond.
  return [...latest.values()].sort((a, b) => a.startedAt - b.startedAt || Number(!!a.parentId) - Number(!!b.parentId));
}

/** A page of a key's history, across the threads that it has had. */
export async function history(
  parts: Pick<Assembly, "store" | "keys" | "supervisor" | "settings" | "recovery" | "log">,
  key: Key,
  given: Partial<HistoryQuery>,
): Promise<HistoryPage> {
  const query = check(historyQuery, given, "history option");
  const { name, thread, records } = key;
  const { client } = await parts.supervisor.session();
  if (!client.history) throw unsupported("history", parts.supervisor.info.dialect);
  // A server that was killed may have written turns that it does not list until their thread has been resumed.
  const crashed = thread.loaded
    ? !thread.loaded.session.alive
    : parts.recovery.found.turns.some((turn) => turn.key === name);
  // The `conversation` callback, which resuming asks, may itself read the history.
  if (crashed && !catchingUp.has(key)) {
    catchingUp.add(key);
    await key
      .whileIdle(async () => records.conversation && thread.reopen(await parts.settings(name)))
      .catch((err) => parts.log("debug", { key: name, err }, "history is read without resuming its thread"));
    catchingUp.delete(key);
  }
  const record = await recordOf(parts, name);
  return record ? readHistory(client, record, query) : { turns: [] };
}

async function recordOf(
  { keys, store }: Pick<Assembly, "store" | "keys">,
  key: string,
): Promise<ConversationRecord | undefined> {
  const records = keys.peek(key)?.records;
  return records?.owned ? records.conversation : store.get("conversation", key);
}
