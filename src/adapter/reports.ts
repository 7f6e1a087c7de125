// What a host can read about its conversations. None of it needs to own a key, or waits for a turn.

import { setImmediate } from "node:timers/promises";
import * as z from "zod";
import { check } from "../checking.js";
import type { HistoryPage, HistoryQuery } from "../conversations/history.js";
import type { Usage } from "../conversations/usage.js";
import { defined } from "../defined.js";
import { readHistory } from "../keys/history.js";
import type { Key } from "../keys/key.js";
import type { Supervisor } from "../servers/supervisor.js";
import type { Description, JournalEntry } from "../store/records.js";
import { ignore } from "../waiting.js";
import type { Assembly } from "./assemble.js";

/** A key that has a conversation. */
export interface ConversationInfo extends Description {
  key: string;
  threadId: string;
  /** When its last turn ended, in milliseconds since the epoch. */
  updatedAt: number;
  /** Whether a turn is running on it, in any process. */
  busy: boolean;
}

/** Which conversations to list. They come in the order of their keys. */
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

/** A page of the stored conversations or, with an empty query, all of them. */
export async function conversations({ store, keys }: Assembly, query: ConversationQuery): Promise<ConversationInfo[]> {
  const withTurns = new Set((await store.rows("turn")).map(({ key }) => key));
  // A turn's record outlasts a host that has died, but its lock on the key does not.
  const isBusy = async (key: string): Promise<boolean> =>
    !!keys.peek(key)?.runner.active ||
    (withTurns.has(key) && !(await keys.use(key, ({ ownership }) => ownership.claim())));
  const read = async (key: string): Promise<ConversationInfo[]> => {
    const [[stored], members, busy] = await Promise.all([
      store.scan("conversation", key),
      store.scan("description", key),
      isBusy(key),
    ]);
    if (!stored) return [];
    const { threadId, updatedAt } = stored.record;
    return [Object.assign({ key, threadId, updatedAt, busy }, ...members.map(({ record }) => record))];
  };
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
export function stats({ keys, servers }: Assembly, only: Supervisor | undefined): Stats {
  const gauges = { runningTurns: 0, waitingTurns: 0, openCalls: 0, jobs: 0, loadedThreads: 0 };
  for (const { runner, jobs, thread, server } of keys.all()) {
    if (only && server.current !== only) continue;
    const { active, requests } = runner;
    gauges.runningTurns += active ? 1 : 0;
    gauges.waitingTurns += requests.filter((request) => request !== active).length;
    gauges.openCalls += active?.running?.calls.size ?? 0;
    gauges.jobs += jobs.list().length;
    gauges.loadedThreads += thread.loaded?.session.alive ? 1 : 0;
  }
  return { ...gauges, ...(only ?? servers.own).gauges };
}

/** A key's context and totals. */
export async function usage(parts: Pick<Assembly, "store" | "keys" | "options">, key: string): Promise<ContextUsage> {
  const ours = parts.keys.peek(key);
  const { context, total } =
    (ours?.ownership.owned ? ours.records.conversation : await parts.store.get("conversation", key)) ?? {};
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
export function history(key: Key, query: Partial<HistoryQuery>): Promise<HistoryPage> {
  return readHistory(key, check(historyQuery, query, "history option"));
}
