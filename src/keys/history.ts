import type { HistoryPage, HistoryQuery } from "../conversations/history.js";
import { type Client, offered } from "../dialects/dialect.js";
import { unlessMissing } from "../errors.js";
import type { ConversationRecord } from "../store/records.js";
import type { Key } from "./key.js";
import { allThreads, unlessLost } from "./thread.js";

/** The keys whose threads are being resumed so that their history can be read. */
const catchingUp = new WeakSet<Key>();

/** A page of a key's history, across the threads that it has had. */
export async function readHistory(key: Key, query: HistoryQuery): Promise<HistoryPage> {
  const { name, thread, records, ownership } = key;
  const { supervisor, store, recovery, settings, log, sharesStore, outlivesHosts } = key.shared;
  const { client } = await supervisor.session();
  offered(client.history, "history", supervisor.info.dialect);
  // A server that outlives its hosts is the owner's too.
  const hasTurn = !ownership.owned && sharesStore && !outlivesHosts && (await store.count("turn", name)) > 0;
  const reply = hasTurn && (await ownership.ask({ type: "history", query }));
  if (reply) return reply.value;
  // A server that was killed may have written turns that it does not list until their thread has been resumed.
  const crashed = thread.loaded
    ? !thread.loaded.session.alive
    : hasTurn || recovery.found.turns.some((turn) => turn.key === name);
  // The `conversation` callback, which resuming asks, may itself read the history.
  if (crashed && !catchingUp.has(key) && !ownership.taking) {
    catchingUp.add(key);
    await key
      .whileIdle(async () => records.conversation && thread.reopen(await settings(name)))
      .catch((err) => log("debug", { key: name, err }, "history is read without resuming its thread"));
    catchingUp.delete(key);
  }
  const record = ownership.owned ? records.conversation : await store.get("conversation", name);
  return record ? readPage(client, record, query) : { turns: [] };
}

/** A cursor names one of the conversation's threads by index, and then a place in that. */
async function readPage(
  client: Client,
  record: ConversationRecord,
  { cursor, limit, order }: HistoryQuery,
): Promise<HistoryPage> {
  const threads = allThreads(record);
  const step = order === "oldest" ? 1 : -1;
  const turns: HistoryPage["turns"] = [];
  let index = cursor ? Number.parseInt(cursor, 10) : step === 1 ? 0 : threads.length - 1;
  let place = cursor?.slice(cursor.indexOf(":") + 1) || undefined;
  for (let id = threads[index]; id !== undefined; id = threads[index]) {
    if (turns.length >= limit) return { turns, nextCursor: `${index}:${place ?? ""}` };
    const page = await client
      .history?.(id, { cursor: place, limit: limit - turns.length, order }, record.memo)
      .catch((error) => (threads.length > 1 ? unlessMissing(error) : unlessLost(record, error)));
    turns.push(...(page?.turns ?? []));
    place = page?.turns.length ? page.nextCursor : undefined;
    if (place === undefined) index += step;
  }
  return { turns };
}
