// A key's threads as text in the store. A thread mostly grows, so each write adds one row with what is new.

import type { Archive } from "../../dialects/contract/client.js";
import { AdapterError, unlessMissing } from "../../errors.js";
import type { Key } from "../../keys/key.js";
import { allThreads } from "../../keys/thread.js";
import { put, trim } from "../../store/record-store.js";
import type { ConversationRecord, StoredHistory } from "../../store/records.js";
import type { Change } from "../../store/store.js";
import { checksum } from "../snapshots/snapshot.js";

type Threads = StoredHistory["threads"];

/** A thread with all of its text. */
export type ThreadText = { id: string; text: string };

/** The changes that take the store from the threads that it has to those of `record`, and what it then has. */
export async function appendThreads(
  { name }: Key,
  archive: Archive,
  record: ConversationRecord,
  stored: Threads,
): Promise<{ threads: Threads; changes: Change[] }> {
  const ids = allThreads(record).filter((id) => id !== record.threadId || record.hasHistory);
  const exported = new Map<string, string | undefined>();
  const read = async (id: string): Promise<string | undefined> => {
    // A former thread may have gone with the key that this one was forked from.
    const passOver = id === record.threadId ? undefined : unlessMissing;
    if (!exported.has(id)) exported.set(id, await archive.exportThread(id).catch(passOver));
    return exported.get(id);
  };
  const last = stored.at(-1);
  const hasGrown = last && stored.every(({ id }) => ids.includes(id)) && continues(await read(last.id), last);
  const threads = hasGrown ? stored.slice(0, -1) : [];
  const changes = hasGrown ? [] : [trim("lines", name, 0)];
  for (const id of hasGrown ? ids.slice(ids.indexOf(last.id)) : ids) {
    const text = await read(id);
    if (!text) continue;
    const [thread, from] = [threads.length, hasGrown && id === last.id ? last.length : 0];
    if (text.length > from) changes.push(put("lines", name, `${thread}:${from}`, { thread, text: text.slice(from) }));
    threads.push({ id, length: text.length, sha256: checksum(text) });
  }
  return { threads, changes };
}

/** The text of the threads that the store has. */
export async function readThreads({ name, shared }: Key, threads: Threads): Promise<ThreadText[]> {
  const rows = await shared.store.list("lines", name);
  return threads.map(({ id, sha256 }, index) => {
    const text = rows.flatMap((row) => (row.thread === index ? row.text : [])).join("");
    if (checksum(text) === sha256) return { id, text };
    const message = `the store's history for the key ${JSON.stringify(name)} is damaged. Restore a backup, or delete the conversation`;
    throw new AdapterError("Store", message, { code: "damagedRecord" });
  });
}

/** Whether a text begins with all that the store has of its thread. */
export function continues(text: string | undefined, { length, sha256 }: Threads[number]): boolean {
  return text !== undefined && checksum(text.slice(0, length)) === sha256;
}
