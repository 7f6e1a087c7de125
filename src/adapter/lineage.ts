// Conversations as wholes: copied, taken over, erased.

import { unsupported } from "../dialects/dialect.js";
import { AdapterError } from "../errors.js";
import { trim } from "../store/ledger.js";
import { type ConversationRecord, KINDS } from "../store/records.js";
import { ignore } from "../waiting.js";
import type { Conversation } from "./conversation.js";
import type { Core } from "./core.js";
import { saveRecord, whileIdle } from "./ownership.js";
import { closeThread, loadThread, newRecord, unlessLost } from "./threads.js";

/** Gives `newKey` a conversation that starts with the history of `key`. */
export function fork(core: Core, key: string, newKey: string): Promise<void> {
  const { dialect, capabilities } = core.supervisor.info;
  if (!capabilities.fork) throw unsupported("forks", dialect);
  return found(core, newKey, async () => {
    // Checked before the second key is taken, so that two opposite forks cannot wait for each other.
    if (!(await core.ledger.get("conversation", key))?.hasHistory) throw noConversation(key);
    return whileIdle(core, key, async ({ record }) => {
      if (!record) throw noConversation(key);
      const [{ client }, settings] = await Promise.all([core.supervisor.link(), core.settings(key)]);
      const thread = await client
        .forkThread?.(record.threadId, settings.thread, record.memo)
        .catch((error) => unlessLost(record, error));
      if (!thread) throw noConversation(key);
      // Its first turn loads it with the new key's own settings.
      await thread.unload();
      const formerThreads = record.formerThreads?.map(({ id }) => ({ id, own: false }));
      return {
        ...newRecord(thread, record.fingerprint),
        hasHistory: true,
        formerThreads,
        context: { ...record.context },
      };
    });
  });
}

/** Makes a thread that was made elsewhere the conversation of `key`. */
export function attach(core: Core, key: string, threadId: string): Promise<void> {
  return found(core, key, async (conversation) => {
    const [{ client }, settings] = await Promise.all([core.supervisor.link(), core.settings(key)]);
    const differing = (await client.mismatches?.(threadId, settings.thread)) ?? [];
    const stored = await core.ledger.scan("conversation");
    // Two keys on one thread would get each other's events, and deleting one would erase the other.
    const holder = [...stored, ...core.keys.all()].find(
      ({ record }) => record && ownThreads(record).includes(threadId),
    );
    if (holder) {
      const message = `that thread is the conversation of the key ${JSON.stringify(holder.key)}. Use that key, or fork it`;
      throw new AdapterError("InvalidArgument", message);
    }
    const fingerprint = { ...settings.fingerprint, ...Object.fromEntries(differing.map((name) => [name, "foreign"])) };
    const record = { ...newRecord({ id: threadId, memo: undefined }, fingerprint), hasHistory: true };
    conversation.record = record;
    const { thread } = await loadThread(core, conversation, settings);
    return Object.assign(conversation.record, { memo: thread.memo });
  });
}

/** Erases a key's history on the server, and everything that the store has on it. */
export function erase(core: Core, key: string): Promise<void> {
  return whileIdle(core, key, async (conversation) => {
    const { record } = conversation;
    if (record) {
      const { client } = await core.supervisor.link();
      if (!client.deleteThread)
        throw unsupported("deleting a thread; use closeConversation", core.supervisor.info.dialect);
      // The server unloads a thread, without a word, even when it refuses to delete it.
      await core.keys.unload(conversation);
      for (const id of ownThreads(record)) await client.deleteThread(id);
    }
    await closeThread(core, conversation);
    await conversation.inOrder("inbox", () => core.ledger.write(KINDS.map((kind) => trim(kind, key, 0))));
    conversation.waking = [];
    for (const reports of Object.values(core.cutOff))
      for (const [id, report] of reports) if (report.key === key) reports.delete(id);
  });
}

/** Gives a key that has no conversation the one that `make` describes. */
function found(
  core: Core,
  key: string,
  make: (conversation: Conversation) => Promise<ConversationRecord>,
): Promise<void> {
  return whileIdle(core, key, async (conversation) => {
    refuseExisting(conversation);
    try {
      conversation.record = await make(conversation);
      await core.ledger.write(saveRecord(conversation));
    } catch (error) {
      conversation.record = undefined;
      await core.keys.unload(conversation).catch(ignore);
      throw error;
    }
  });
}

/** The error for a key that has had no turn. */
export function noConversation(key: string): AdapterError {
  return new AdapterError(
    "InvalidArgument",
    `the key ${JSON.stringify(key)} has no conversation. Run a turn on it first`,
  );
}

/** Throws if the key has a conversation. */
export function refuseExisting({ key, record }: Conversation): void {
  if (!record) return;
  const message = `the key ${JSON.stringify(key)} has a conversation already. Close or delete it first, or use another key`;
  throw new AdapterError("InvalidArgument", message, { code: "conversationExists" });
}

/** The threads that go when a conversation does, the one in use first. */
export function ownThreads({ threadId, formerThreads = [] }: ConversationRecord): string[] {
  return [threadId, ...formerThreads.filter(({ own }) => own).map(({ id }) => id)];
}

/** The threads that hold a conversation's history, its own or not, oldest first. */
export function allThreads({ threadId, formerThreads = [] }: ConversationRecord): string[] {
  return [...formerThreads.map(({ id }) => id), threadId];
}
