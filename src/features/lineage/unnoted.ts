// The first release kept no record of a thread that it closed, and a thread does not name its key. Only a remembered
// turn may still name such a thread. That is no proof that it is the key's own, since an import copies remembered
// turns from a conversation that may live on. So the thread is not deleted, and the host is told.

import type { Key } from "../../keys/key.js";

/** Logs the threads that a key may have closed, and that are not among the `known` ones. It never rejects. */
export async function warnOfUnnoted({ name, records, server, shared }: Key, known: string[]): Promise<void> {
  const remembered = await shared.store.list("receipt", name).catch(() => []);
  // A turn with a hash of its input is from a release that notes what it closes.
  const named = remembered.flatMap((turn) =>
    "outcome" in turn && !turn.inputHash ? turn.outcome.summary.threadId : [],
  );
  for (const threadId of new Set(named.filter((id) => !known.includes(id)))) {
    const isThere = await server
      .holding(records.conversation)
      .then(async (supervisor) =>
        (await supervisor.session()).client.history?.(threadId, { limit: 1, order: "newest" }, undefined),
      )
      .catch(() => false);
    const message = `the thread ${threadId} is not deleted, though an earlier release may have closed it under this key. If it did, attach the thread to a key and delete that`;
    if (isThere) shared.log("warn", { key: name, threadId, code: "threadLeft" }, message);
  }
}
