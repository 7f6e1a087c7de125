// A rewind is noted in the store, then done to the thread, then to the files. Whoever finds the note asks the thread:
// if the turn is still there, nothing has happened, and otherwise the rest is done.

import { AdapterError } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { Key, Shared } from "../../keys/key.js";
import { takeOver } from "../../keys/resuming.js";
import { put, remove } from "../../store/record-store.js";
import { ignore } from "../../waiting.js";
import type { Checkpoints, Rewound } from "../checkpoints/checkpoints.js";
import { noConversation, turnsFrom } from "../lineage/lineage.js";
import { dropTaken } from "./giving-back.js";

/** Drops a turn and all after it from a key's conversation and, with `files`, undoes them in its folder. */
export async function rewind(
  checkpoints: Checkpoints,
  key: Key,
  turnId: string,
  { files, inbox }: { files: boolean; inbox: boolean },
): Promise<Rewound> {
  const { name, records, shared } = key;
  return key.whileIdle(async () => {
    await (await key.server.holding(records.conversation)).sessionWith("rewind", "rewinding");
    if (!records.conversation) throw noConversation(name);
    await key.thread.overrun();
    const settings = await shared.settings(name);
    // A thread is not migrated for this, which would put its turns out of reach.
    const { session, thread } = await key.thread.reopen(settings);
    if (records.deliveries.length > 0) await key.inbox.resolve(thread);
    const turnIds = await turnsFrom(session.client, records.conversation, turnId);
    if (files) await checkpoints.checkUndo(key, turnIds);
    await key.endWork();
    try {
      records.update({ rewinding: { turnIds, files, inbox } });
      await records.saveConversation([put("rewinding", name, "", {})], "intent");
      await key.inbox.inOrder(async () => {
        const results = (await records.inbox()).filter(({ result }) => result);
        await thread.editing?.revert(turnId);
        await records.editEntries(
          [],
          results.map(({ id }) => id),
        );
      });
    } catch (error) {
      await finishRewind(checkpoints, key).catch(ignore);
      throw error;
    }
    return finishRewind(checkpoints, key);
  });
}

/** Finishes a rewind that was cut off, before anything else is done on its key. */
export function rewinding(checkpoints: Checkpoints): Feature {
  const finish = (key: Key): Promise<void> | undefined =>
    key.records.conversation?.rewinding &&
    finishRewind(checkpoints, key).then(({ saved, left }) => {
      if (saved) key.shared.log("warn", { key: key.name, saved, left }, "a rewind that was cut off has been finished");
    });
  return { owned: finish, beforeWork: finish };
}

/** Finishes the rewinds that were cut off before this adapter opened. */
export async function finishRewinds(shared: Shared): Promise<void> {
  for (const { key } of await shared.store.rows("rewinding")) await takeOver(shared, key);
}

async function finishRewind(checkpoints: Checkpoints, key: Key): Promise<Rewound> {
  const { name, records, thread, shared } = key;
  const { conversation } = records;
  const untouched: Rewound = { changes: [], left: [] };
  if (!conversation?.rewinding) return untouched;
  const { turnIds, files, inbox = false } = conversation.rewinding;
  const end = (dropped: string[]): Promise<void> =>
    key.inbox.inOrder(async () => {
      const entries = await dropTaken(key, dropped, inbox);
      const others = await Promise.all(shared.features.map((feature) => feature.rewound?.(key, dropped) ?? []));
      records.update({ rewinding: undefined });
      await records.saveConversation([remove("rewinding", name, ""), ...entries, ...others.flat()]);
    });
  // The server takes its usage total back too, and says the new one only when the thread is resumed.
  await thread.unload();
  const { session } = await thread.reopen({ ...(await shared.settings(name)), onChange: "migrate" });
  const kept = await session.client.archive?.turnsFrom(conversation.threadId, turnIds[0] ?? "");
  if (kept?.length) {
    await end([]);
    return untouched;
  }
  const rewound = files ? await checkpoints.undo(key, turnIds).catch(explainUnfinished) : untouched;
  const { turns = [] } =
    (await session.client.history?.(conversation.threadId, { limit: 1, order: "oldest" }, conversation.memo)) ?? {};
  const { context } = records.conversation ?? conversation;
  records.update({
    context: { ...context, compacted: undefined, ...(turns.length === 0 && { estimate: 0, correction: 0 }) },
  });
  await shared.feeds.forget(name);
  await end(turnIds);
  return rewound;
}

function explainUnfinished(cause: AdapterError): never {
  const message = `a rewind is not finished: ${cause.message}. Once that is mended, the key's next use finishes it. deleteConversation gives it up`;
  throw new AdapterError(cause.kind, message, { cause, code: cause.code });
}
