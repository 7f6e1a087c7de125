import { existsSync } from "node:fs";
import { type Thread, unsupported } from "../dialects/dialect.js";
import { AdapterError, detailsOf, messageOf, unlessMissing } from "../errors.js";
import { put, remove, trim } from "../store/ledger.js";
import type { ConversationRecord } from "../store/records.js";
import { ignore } from "../waiting.js";
import type { Conversation, Loaded } from "./conversation.js";
import type { Core } from "./core.js";
import { resolveDeliveries } from "./inbox.js";
import type { Link } from "./link.js";
import { dropQuestions } from "./questions.js";
import { changedSettings, type Settings } from "./settings.js";

/** Has the key's thread loaded with these settings: as it is, resumed, migrated or started. The caller owns the key. */
export async function loadThread(core: Core, conversation: Conversation, settings: Settings): Promise<Loaded> {
  const migrating = conversation.record !== undefined && mustMigrate(conversation.record, settings);
  if (conversation.deliveries.length > 0) {
    await resolveDeliveries(core, conversation, (await load(core, conversation, settings, false)).thread);
  }
  return load(core, conversation, settings, migrating);
}

/** Has the key's thread loaded, and not migrated. After a crash, the server lists all of its turns only then. */
export async function reopenThread(core: Core, conversation: Conversation): Promise<Loaded> {
  const settings = await core.settings(conversation.key);
  // For its refusal of settings that the thread cannot follow.
  if (conversation.record) mustMigrate(conversation.record, settings);
  return load(core, conversation, settings, false);
}

/** Ends a key's conversation. What the host put in its inbox stays; its jobs and their results go. */
export async function closeThread(core: Core, conversation: Conversation): Promise<void> {
  const { key } = conversation;
  dropQuestions(core, key);
  await Promise.all(conversation.jobs.map((job) => job.cancel("dropped")));
  await conversation.inOrder("inbox", async () => {
    const results = (await core.ledger.list("inbox", key)).filter((entry) => entry.result);
    await core.ledger.write([
      trim("conversation", key, 0),
      trim("delivery", key, 0),
      ...results.map(({ id }) => remove("inbox", key, id)),
    ]);
    conversation.record = undefined;
    conversation.deliveries = [];
  });
  await core.keys.unload(conversation);
}

/** The record of a thread that is new to us. */
export function newRecord(
  { id, memo }: Pick<Thread, "id" | "memo">,
  fingerprint: Settings["fingerprint"],
): ConversationRecord {
  return {
    threadId: id,
    memo,
    fingerprint,
    hasHistory: false,
    context: { estimate: 0, correction: 0 },
    updatedAt: Date.now(),
  };
}

/** Rethrows an error, unless it says that a thread is missing which never recorded anything. */
export function unlessLost({ hasHistory }: ConversationRecord, error: unknown): undefined {
  unlessMissing(error);
  if (!hasHistory) return undefined;
  const message = `the history of this key is gone from the server (${messageOf(error)}). Restore its home folder, or call closeConversation to start afresh`;
  throw new AdapterError("Server", message, detailsOf(error as AdapterError));
}

async function load(core: Core, conversation: Conversation, settings: Settings, migrating: boolean): Promise<Loaded> {
  const { record, loaded } = conversation;
  if (!migrating && loaded?.link.alive && loaded.settings.hash === settings.hash)
    return Object.assign(loaded, { settings });
  const { cwd } = settings.thread;
  if (cwd && !existsSync(cwd)) {
    const message = `the key's \`cwd\`, ${JSON.stringify(cwd)}, does not exist. Create it, or change the setting`;
    throw new AdapterError("InvalidArgument", message);
  }
  // The server keeps a loaded thread's old settings without a word.
  await core.keys.unload(conversation);
  const link = await core.supervisor.link();
  await core.keys.makeRoom(conversation);
  const resumed = record && !migrating ? await resume(link, conversation, record, settings) : undefined;
  if (resumed) return resumed;
  const thread = await start(core, link, conversation, settings, migrating ? record : undefined);
  conversation.loaded = { link, thread, settings };
  return conversation.loaded;
}

function mustMigrate(record: ConversationRecord, settings: Settings): boolean {
  const changed = changedSettings(record.fingerprint, settings.fingerprint);
  // Keeping the old provider would spend somebody else's credentials.
  if (changed.length === 0 || (settings.onChange === "keep" && !changed.includes("provider"))) return false;
  if (settings.onChange === "migrate") return true;
  throw new AdapterError(
    "InvalidArgument",
    `this key's ${changed.join(", ")} changed, which its thread cannot follow. Set onSettingsChange to "migrate" (a new thread with the same history) or "keep" (the old tools and instructions), or call closeConversation to start afresh`,
    { code: "settingsChanged" },
  );
}

async function resume(
  link: Link,
  conversation: Conversation,
  record: ConversationRecord,
  settings: Settings,
): Promise<Loaded | undefined> {
  const { key } = conversation;
  // A server that forgets its threads may since have given this id to another key.
  if ((link.machine.ownerOf(record.threadId) ?? key) !== key) {
    return unlessLost(record, new AdapterError("Server", "its id now names another thread", { code: "threadMissing" }));
  }
  // Listen first: the thread's usage is replayed right behind the reply.
  link.machine.attach(record.threadId, key, "resumed");
  // So may a turn of the server's own begin, which cannot be adopted before the thread counts as loaded.
  const release = link.holdTurns(record.threadId);
  try {
    const thread = await link.client.resumeThread(record.threadId, settings.thread, record.memo);
    conversation.loaded = { link, thread, settings };
    return conversation.loaded;
  } catch (error) {
    link.machine.detach(record.threadId);
    return unlessLost(record, error);
  } finally {
    release();
  }
}

/** Starts the key's thread. With a `former` one, it carries on from that. */
async function start(
  core: Core,
  link: Link,
  conversation: Conversation,
  settings: Settings,
  former: ConversationRecord | undefined,
): Promise<Thread> {
  const { key } = conversation;
  const thread = await link.client.startThread(settings.thread);
  const record = newRecord(thread, settings.fingerprint);
  try {
    if (former) {
      if (!thread.inherit) throw unsupported('onSettingsChange: "migrate"', core.supervisor.info.dialect);
      await thread.inherit(former.threadId).catch((error) => unlessLost(former, error));
      const formerThreads = [...(former.formerThreads ?? []), { id: former.threadId, own: true }];
      Object.assign(record, {
        hasHistory: former.hasHistory,
        formerThreads,
        total: former.total,
        context: former.context,
      });
    }
    await core.ledger.write([put("conversation", key, "", record), trim("delivery", key, 0)]);
  } catch (error) {
    await thread.unload().catch(ignore);
    throw error;
  }
  conversation.record = record;
  conversation.deliveries = [];
  link.machine.attach(thread.id, key, "fresh");
  return thread;
}
