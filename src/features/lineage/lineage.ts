// Conversations as wholes: copied, taken over, closed, erased.

import { existsSync } from "node:fs";
import { defined } from "../../defined.js";
import type { Client } from "../../dialects/contract/client.js";
import { offered } from "../../dialects/dialect.js";
import { DIALECTS, type DialectName } from "../../dialects/index.js";
import { AdapterError } from "../../errors.js";
import type { Key, Shared } from "../../keys/key.js";
import { placeIn } from "../../keys/server.js";
import { deleteSpares, isSpare, spare } from "../../keys/spare-threads.js";
import { FOREIGN, newRecord, ownThreads, unlessLost } from "../../keys/thread.js";
import { put, remove } from "../../store/record-store.js";
import type { ConversationRecord, Description } from "../../store/records.js";
import { ignore } from "../../waiting.js";
import { checkLeft, noteClosing } from "../moving/left-threads.js";
import { deleteStrayForks, isNeededByFork, isThread, noteFork } from "./forks.js";
import { warnOfUnnoted } from "./unnoted.js";

/** Gives `target` a conversation that starts with the history of `source`, or with its part before a turn. */
export function fork(source: Key, target: Key, beforeTurnId?: string): Promise<void> {
  const { settings, features } = source.shared;
  return whileForking(source, target, beforeTurnId, async (record, client) => {
    const own = await settings(source.name);
    const done = await noteFork(source, record.threadId);
    const thread = await client.archive
      ?.forkThread(record.threadId, own.thread, record.memo, beforeTurnId)
      .catch((error) => unlessLost(record, error));
    if (!thread) throw noConversation(source.name);
    // The fork's first turn loads it again, with the new key's own settings.
    await thread.unload();
    const formerThreads = record.formerThreads?.map(({ id }) => ({ id, own: false }));
    const forked = {
      ...newRecord(thread, record.fingerprint, source.server.placeOf(record)),
      hasHistory: true,
      formerThreads,
      context: beforeTurnId === undefined ? { ...record.context } : { estimate: 0, correction: 0 },
    };
    const copies = await Promise.all(features.map((feature) => feature.forked?.(source, target) ?? []));
    await target.records.setConversation(forked, copies.flat());
    await done();
  });
}

/** Runs `work` with both keys of a fork to itself, once it is known that the fork can be made. */
export async function whileForking<Result>(
  source: Key,
  target: Key,
  beforeTurnId: string | undefined,
  work: (record: ConversationRecord, client: Client) => Promise<Result>,
): Promise<Result> {
  const { store } = source.shared;
  const supervisor = await source.server.holding(await store.get("conversation", source.name));
  await supervisor.sessionWith("fork", "forks");
  return target.whileIdle(async () => {
    refuseExisting(target);
    // Checked before the second key is taken, so that two opposite forks cannot wait for each other.
    if (!(await store.get("conversation", source.name))?.hasHistory) throw noConversation(source.name);
    return source.whileIdle(async () => {
      const record = source.records.conversation;
      if (!record) throw noConversation(source.name);
      const { client } = await supervisor.session();
      if (beforeTurnId !== undefined) await turnsFrom(client, record, beforeTurnId);
      return work(record, client);
    });
  });
}

/** Makes a thread that was made elsewhere the conversation of `key`. */
export function attach(key: Key, threadId: string): Promise<void> {
  const { records, thread, shared } = key;
  return key.whileIdle(async () => {
    refuseExisting(key);
    const settings = await shared.settings(key.name);
    const supervisor = await key.server.named(settings);
    const { client } = await supervisor.session();
    const differing = (await client.archive?.mismatches(threadId, settings.thread)) ?? [];
    const stored = await shared.store.scan("conversation");
    const held = shared.keys.all().map(({ name, records }) => ({ key: name, record: records.conversation }));
    const spares = (await shared.store.scan("closed")).filter(({ record }) => isSpare(record));
    // Two keys on one thread would get each other's events, and deleting one would erase the other.
    const holder =
      [...stored, ...held].find(({ record }) => record && ownThreads(record).includes(threadId)) ??
      spares.find(({ id }) => id === threadId);
    if (holder) {
      const message = `that thread is the conversation of the key ${JSON.stringify(holder.key)}. Use that key, or fork it`;
      throw new AdapterError("InvalidArgument", message);
    }
    const fingerprint = { ...settings.fingerprint, ...Object.fromEntries(differing.map((name) => [name, FOREIGN])) };
    const record = {
      ...newRecord({ id: threadId, memo: undefined }, fingerprint, placeIn(supervisor)),
      hasHistory: true,
    };
    try {
      await records.tryConversation(record, async () => (await thread.reopen(settings)).thread.memo);
    } catch (error) {
      await thread.unload().catch(ignore);
      throw error;
    }
  });
}

/** Ends a key's conversation. What the host put in its inbox stays; its jobs and their results go. */
export function close(key: Key): Promise<void> {
  const { records, inbox, thread } = key;
  return key.whileIdle(async () => {
    await key.endWork();
    await noteClosing(key);
    await inbox.inOrder(async () => {
      const results = (await records.inbox()).filter(({ result }) => result);
      const record = records.conversation;
      // The threads of a server that forgets them could not be deleted later.
      await records.endConversation(
        record && !DIALECTS[key.server.placeOf(record).dialect as DialectName]?.forgetsThreads
          ? ownThreads(record).reverse()
          : [],
        results,
        await key.discard(),
      );
    });
    await thread.unload();
    await key.erased();
  });
}

/** Erases every thread that a key has had and all that the store has on it, or else nothing. */
export function erase(key: Key): Promise<void> {
  const { name, records, inbox, thread } = key;
  const { store, feeds, mailbox, recovery } = key.shared;
  return key.whileIdle(async () => {
    const noted = await store.list("closed", name);
    const closed = noted
      .filter(isThread)
      .map(({ id }) => id)
      .reverse();
    const others = closed[0] ? (await store.scan("conversation")).filter((other) => other.key !== name) : [];
    // Another key may have attached a thread that this one closed.
    const taken = new Set(others.flatMap(({ record }) => ownThreads(record)));
    const current = records.conversation ? ownThreads(records.conversation) : [];
    const ids = [...new Set([...current, ...closed.filter((id) => !taken.has(id))])];
    const [first] = ids;
    const supervisor = first === undefined ? undefined : await key.server.holding(records.conversation);
    const deleteLeft = await checkLeft(key, supervisor, ids);
    const client = (await supervisor?.session())?.client;
    const deletion =
      supervisor && offered(client?.deletion, "deleting a thread; use closeConversation", supervisor.info.dialect);
    const archive = client?.archive;
    // Without an archive there are no forks to protect.
    if (deletion && !archive) {
      await thread.unload();
      for (const id of ids.splice(0)) await deletion.deleteThread(id);
    }
    if (archive && first !== undefined) {
      await deleteStrayForks(key, archive, noted);
      await archive.refuseIfForked(ids);
      if (ids.length > 1 && (await isNeededByFork(key, ids))) {
        const message = "a fork still uses this conversation's history. Delete its forks first";
        throw new AdapterError("Server", message, { code: "hasForks" });
      }
      // The server unloads a thread, without a word, even when it refuses to delete it.
      await thread.unload();
      // Of a home that we cannot read, only the server can say whether it has a fork, and it does so by refusing.
      if (!existsSync(client?.home ?? "")) await archive.deleteThread(ids.shift() ?? first);
    }
    await warnOfUnnoted(key, [...current, ...closed]);
    await key.endWork();
    await deleteLeft();
    const also = await key.discard();
    await Promise.all([feeds.forget(name), mailbox.sweep(name)]);
    recovery.forget(name);
    await inbox.inOrder(async () => {
      try {
        // With this write the key is gone. After a crash, the next adapter or the next delete sees to its threads.
        const threads = ids.toReversed();
        await records.erase(threads, [...threads.map((id) => spare(key, id)), ...also]);
        for (; ids[0]; ids.shift()) await archive?.deleteThread(ids[0]);
      } finally {
        await records.erase(ids.toReversed());
        await key.erased();
      }
    });
  }, true);
}

/** Deletes the threads that earlier adapters had yet to delete when they died. It never rejects. */
export async function finishDeletions({ store, keys, log }: Shared): Promise<void> {
  const finish = (key: Key): Promise<void> =>
    key.whileIdle(async () => {
      const { archive } = (await (await key.server.holding(key.records.conversation)).session()).client;
      if (archive) await deleteSpares(key, archive);
    });
  try {
    const spares = (await store.scan("closed")).filter(({ record }) => isSpare(record));
    // A key that lives on keeps its spare threads for its forks, and is not taken from its owner for them.
    for (const name of new Set(spares.map(({ key }) => key)))
      if ((await store.count("conversation", name)) === 0) await keys.use(name, finish).catch(ignore);
  } catch (err) {
    log("warn", { err }, "deletions that were cut off could not be finished");
  }
}

/** Sets the members that are given. One that is `null` is deleted. */
export function describe(
  { name: key, records }: Key,
  members: Partial<Record<keyof Description, unknown>>,
): Promise<void> {
  const changes = Object.entries(defined(members)).map(([name, value]) =>
    value === null ? remove("description", key, name) : put("description", key, name, { [name]: value }),
  );
  return records.write("intent", changes);
}

/** The ids of a turn and of those after it. It throws if the conversation cannot go back to that turn. */
export async function turnsFrom(client: Client, record: ConversationRecord, turnId: string): Promise<string[]> {
  const ids =
    (await client.archive?.turnsFrom(record.threadId, turnId).catch((error) => unlessLost(record, error))) ?? [];
  if (ids.length > 0) return ids;
  const since = record.formerThreads?.length ? " since it was last migrated, which is as far as it can go back" : "";
  const message = `the conversation has no turn ${JSON.stringify(turnId)}${since}. \`history\` lists their ids`;
  throw new AdapterError("InvalidArgument", message, { code: "unknownTurn" });
}

/** The error for a key that has had no turn. */
export function noConversation(key: string): AdapterError {
  return new AdapterError(
    "InvalidArgument",
    `the key ${JSON.stringify(key)} has no conversation. Run a turn on it first`,
  );
}

/** Throws if the key has a conversation. */
export function refuseExisting({ name, records }: Key): void {
  if (!records.conversation) return;
  const message = `the key ${JSON.stringify(name)} has a conversation already. Close or delete it first, or use another key`;
  throw new AdapterError("InvalidArgument", message, { code: "conversationExists" });
}
