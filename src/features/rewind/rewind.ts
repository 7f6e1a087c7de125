// A rewind is noted in the store, then done to the thread, then to the files. Whoever finds the note asks the thread:
// if the turn is still there, nothing has happened, and otherwise the rest is done.

import { unsupported } from "../../dialects/dialect.js";
import { AdapterError } from "../../errors.js";
import type { Key } from "../../keys/key.js";
import type { Log } from "../../log.js";
import { ignore } from "../../waiting.js";
import { type Library, noConversation, turnsFrom } from "../lineage/lineage.js";

/** Drops a turn and all after it from a key's conversation and, with `files`, undoes them in its folder. */
export function rewind(library: Library, key: Key, turnId: string, files: boolean): Promise<void> {
  const { name, records } = key;
  const { dialect, capabilities } = library.supervisor.info;
  if (!capabilities.fork) throw unsupported("rewinding", dialect);
  return key.whileIdle(async () => {
    if (!records.conversation) throw noConversation(name);
    await key.thread.overrun();
    const settings = await library.settings(name);
    // A thread is not migrated for this, which would put its turns out of reach.
    const { session, thread } = await key.thread.reopen(settings);
    if (records.deliveries.length > 0) await key.inbox.resolve(thread);
    const turnIds = await turnsFrom(session.client, records.conversation, turnId);
    if (files) await library.checkpoints.undo(name, turnIds, "check");
    await key.endWork();
    try {
      await records.beginRewind({ turnIds, files });
      await key.inbox.inOrder(async () => {
        const results = (await records.inbox()).filter(({ result }) => result);
        await thread.editing?.revert(turnId);
        await records.editEntries(
          [],
          results.map(({ id }) => id),
        );
      });
    } catch (error) {
      await finishRewind(library, key).catch(ignore);
      throw error;
    }
    const left = await finishRewind(library, key);
    if (left.length === 0) return;
    const message = `the conversation was rewound, but these files were changed meanwhile, or may not be written, and are left as they are: ${left.join(", ")}`;
    throw new AdapterError("InvalidArgument", message, { code: "filesLeft" });
  });
}

/** Finishes a rewind that was cut off, if the key has one. Its caller has the key to itself. */
export function mendRewind(library: Library, key: Key, log: Log): Promise<void> | undefined {
  if (!key.records.conversation?.rewinding) return undefined;
  return finishRewind(library, key).then((files) => {
    if (files.length > 0)
      log("warn", { key: key.name, files }, "a rewind that was cut off has left files that it could not put back");
  });
}

/** Gives the files that it could not put back. */
async function finishRewind(
  { settings, checkpoints, feeds }: Library,
  { name, records, thread }: Key,
): Promise<string[]> {
  const { conversation } = records;
  if (!conversation?.rewinding) return [];
  const { turnIds, files } = conversation.rewinding;
  // The server takes its usage total back too, and says the new one only when the thread is resumed.
  await thread.unload();
  const { context } = conversation;
  const { session } = await thread.reopen({ ...(await settings(name)), onChange: "migrate" });
  const kept = await session.client.archive?.turnsFrom(conversation.threadId, turnIds[0] ?? "");
  if (kept?.length) {
    await records.endRewind([]);
    return [];
  }
  const left = files ? await checkpoints.undo(name, turnIds, "do").catch(explainUnfinished) : [];
  const { turns = [] } =
    (await session.client.history?.(conversation.threadId, { limit: 1, order: "oldest" }, conversation.memo)) ?? {};
  Object.assign(context, { compacted: undefined }, turns.length === 0 && { estimate: 0, correction: 0 });
  feeds.forget(name);
  await records.endRewind(turnIds);
  return left;
}

function explainUnfinished(cause: AdapterError): never {
  const message = `a rewind is not finished: ${cause.message}. Once that is mended, the key's next use finishes it. deleteConversation gives it up`;
  throw new AdapterError(cause.kind, message, { cause, code: cause.code });
}
