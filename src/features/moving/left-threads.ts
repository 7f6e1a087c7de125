// The threads that a key no longer uses may be on other servers than its current one. A row says where, so that
// deleting the key reaches them.

import { DIALECTS, type DialectName } from "../../dialects/index.js";
import type { Key } from "../../keys/key.js";
import { ownThreads } from "../../keys/thread.js";
import type { Supervisor } from "../../servers/supervisor.js";
import { put } from "../../store/record-store.js";
import type { ServerPlace } from "../../store/records.js";

const CLOSED = "closed ";

/** Notes which server has the threads of a conversation that is about to be closed. */
export async function noteClosing({ name, records, server }: Key): Promise<void> {
  const record = records.conversation;
  if (!record?.threadId) return;
  const place = server.placeOf(record);
  if (DIALECTS[place.dialect as DialectName]?.forgetsThreads) return;
  const left = { server: place, threads: ownThreads(record) };
  await records.write("intent", [put("left", name, CLOSED + record.threadId, left)]);
}

/**
 * Checks that no fork needs the threads that a key has left, and gives the function that deletes them. `ids` are the
 * key's current and closed threads, which the caller itself deletes from the server `here`.
 */
export async function checkLeft(key: Key, here: Supervisor | undefined, ids: string[]): Promise<() => Promise<void>> {
  const { name, server, shared } = key;
  const found: { place: ServerPlace; threads: string[] }[] = [];
  for (const { id, record } of (await shared.store.scan("left", name)).reverse()) {
    const wasClosed = id.startsWith(CLOSED);
    const supervisor = await server.at(record.server).catch((err) => {
      // Closing is the way out when a server is gone for good, so it must not keep the key from being deleted.
      if (!wasClosed || err.code !== "serverUnknown") throw err;
      shared.log("warn", { key: name, ...record, code: err.code }, "closed threads are on a server that is unknown");
    });
    // A closed thread that is not among `ids` has been attached by another key.
    const threads = record.threads.filter((thread) => (ids.includes(thread) ? supervisor !== here : !wasClosed));
    if (!supervisor || threads.length === 0) continue;
    await (await supervisor.session()).client.archive?.refuseIfForked(threads);
    found.push({ place: record.server, threads });
  }
  return async () => {
    for (const { place, threads } of found) {
      const { client } = await (await server.at(place)).session();
      for (const thread of threads) await client.deletion?.deleteThread(thread);
    }
  };
}
