import type { HistoryPage, HistoryQuery, HistoryTurn } from "../conversations/history.js";
import { unlessMissing } from "../errors.js";
import type { Supervisor } from "../servers/supervisor.js";
import type { ConversationRecord } from "../store/records.js";
import type { Key } from "./key.js";
import { allThreads, unlessLost } from "./thread.js";

/** The keys whose threads are being resumed so that their history can be read. */
const catchingUp = new WeakSet<Key>();

/** A page of a key's history, across the threads that it has had. */
export async function readHistory(key: Key, query: HistoryQuery): Promise<HistoryPage> {
  const { name, thread, records, ownership } = key;
  const { store, recovery, settings, log, sharesStore, features } = key.shared;
  const recordOf = async (): Promise<ConversationRecord | undefined> =>
    ownership.owned ? records.conversation : store.get("conversation", name);
  const supervisor = await key.server.holding(await recordOf());
  const { needsTranscript } = supervisor.dialect;
  if (!needsTranscript) await supervisor.sessionWith("history", "history");
  // A server that outlives its hosts is the owner's too.
  const hasTurn = !ownership.owned && sharesStore && !supervisor.outlivesHosts && (await store.count("turn", name)) > 0;
  // Where the store keeps histories, only the owner's home is known to have all of one.
  const mayBeStale =
    !ownership.owned &&
    key.shared.writeHooks &&
    !supervisor.outlivesHosts &&
    (await store.count("conversation", name)) > 0;
  const reply = (hasTurn || mayBeStale) && (await ownership.ask({ type: "history", query }));
  if (reply) return reply.value;
  if (mayBeStale) await ownership.own();
  // A server that was killed may have written turns that it does not list until their thread has been resumed.
  const crashed = thread.loaded
    ? !thread.loaded.session.alive
    : hasTurn || recovery.found.turns.some((turn) => turn.key === name);
  // The `conversation` callback, which resuming asks, may itself read the history.
  if (crashed && !needsTranscript && !catchingUp.has(key) && !ownership.taking) {
    catchingUp.add(key);
    await key
      .whileIdle(async () => records.conversation && thread.reopen(await settings(name)))
      .catch((err) => log("debug", { key: name, err }, "history is read without resuming its thread"));
    catchingUp.delete(key);
  }
  const record = await recordOf();
  const earlier = (await Promise.all(features.map((feature) => feature.earlier?.(key) ?? []))).flat();
  const threads = record && !needsTranscript ? await sourcesOf(await key.server.holding(record), record) : [];
  const page = await readPage([...(earlier[0] ? [listed(earlier)] : []), ...threads], query);
  for (const { history } of features) if (history) page.turns = await history(key, page.turns);
  return page;
}

/** Gives a page of one part of a history, or nothing if that part is gone. */
export type Source = (query: HistoryQuery) => Promise<HistoryPage | undefined>;

/** A conversation's threads, oldest first. */
export async function sourcesOf(supervisor: Supervisor, record: ConversationRecord): Promise<Source[]> {
  const { client } = await supervisor.session();
  const threads = allThreads(record);
  return threads.map(
    (id) => async (query) =>
      client
        .history?.(id, query, record.memo)
        .catch((error) => (threads.length > 1 ? unlessMissing(error) : unlessLost(record, error))),
  );
}

/** A cursor names one of the sources by index, and then a place in that. */
export async function readPage(sources: Source[], { cursor, limit, order }: HistoryQuery): Promise<HistoryPage> {
  const step = order === "oldest" ? 1 : -1;
  const turns: HistoryPage["turns"] = [];
  let index = cursor ? Number.parseInt(cursor, 10) : step === 1 ? 0 : sources.length - 1;
  let place = cursor?.slice(cursor.indexOf(":") + 1) || undefined;
  for (let source = sources[index]; source !== undefined; source = sources[index]) {
    if (turns.length >= limit) return { turns, nextCursor: `${index}:${place ?? ""}` };
    const page = await source({ cursor: place, limit: limit - turns.length, order });
    turns.push(...(page?.turns ?? []));
    place = page?.turns.length ? page.nextCursor : undefined;
    if (place === undefined) index += step;
  }
  return { turns };
}

/** Turns that are at hand. A cursor is the id of the next one. */
function listed(all: HistoryTurn[]): Source {
  return async ({ cursor, limit, order }) => {
    const turns = order === "oldest" ? all : all.toReversed();
    const start = cursor ? turns.findIndex(({ id }) => id === cursor) : 0;
    return start < 0 ? undefined : { turns: turns.slice(start, start + limit), nextCursor: turns[start + limit]?.id };
  };
}
