import type { HistoryPage, HistoryQuery } from "../../conversations/history.js";
import type { Client } from "../../dialects/dialect.js";
import { unlessMissing } from "../../errors.js";
import { allThreads, unlessLost } from "../../keys/thread.js";
import type { ConversationRecord } from "../../store/records.js";

/** A page of a conversation's history. A cursor names one of its threads by index, and then a place in that. */
export async function readHistory(
  client: Pick<Client, "history">,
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
