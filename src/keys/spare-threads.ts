// The store and a server cannot be changed in one step. So a thread that a crash would leave behind is first noted
// among the key's closed threads, as spare. Whoever finds such a note deletes the thread.

import type { Archive } from "../dialects/contract/client.js";
import { put, remove } from "../store/record-store.js";
import type { Records } from "../store/records.js";
import type { Change } from "../store/store.js";
import type { Key } from "./key.js";

/** The change that notes a thread as spare. */
export function spare({ name }: Key, id: string): Change {
  return put("closed", name, id, { id, spare: true });
}

/** Whether a closed thread is spare. */
export function isSpare(closed: Records["closed"]): boolean {
  return closed.spare === true;
}

/** Deletes a key's spare threads. One that a fork needs stays noted, for the next time. It never rejects. */
export async function deleteSpares({ name, records, shared }: Key, archive: Archive): Promise<void> {
  const closed = await shared.store.list("closed", name).catch(() => []);
  for (const { id } of closed.filter(isSpare).reverse()) {
    try {
      await archive.deleteThread(id);
      await records.write("fact", [remove("closed", name, id)]);
    } catch (err) {
      const level = Object(err).code === "hasForks" ? "debug" : "warn";
      shared.log(level, { key: name, threadId: id, err }, "a thread that the key no longer uses is kept for now");
    }
  }
}
