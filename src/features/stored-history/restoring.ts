// Puts a key's stored history in this machine's home. A turn that was running elsewhere is not in it, so its inbox
// entries are sent again, and the model is told what it did.

import { randomUUID } from "node:crypto";
import type { Delivery } from "../../conversations/deliveries.js";
import { unlessMissing } from "../../errors.js";
import { toNote } from "../../keys/inbox/notes.js";
import type { Key } from "../../keys/key.js";
import { ownThreads } from "../../keys/thread.js";
import { put, trim } from "../../store/record-store.js";
import type { ConversationRecord, InboxEntry, StoredHistory, UnsavedTurn } from "../../store/records.js";
import type { Change } from "../../store/store.js";
import { ignore } from "../../waiting.js";
import { type Home, noteCopy, sweep } from "./homes.js";
import { recap } from "./recap.js";
import { readThreads, type ThreadText } from "./text.js";

/** A conversation as the store has it, and what was sent to it since. */
export interface Past {
  record: ConversationRecord;
  threads: ThreadText[];
  deliveries: Delivery[];
  entries: InboxEntry[];
  turns: UnsavedTurn[];
}

/** Reads a key's stored history. */
export async function readPast(key: Key, record: ConversationRecord, history: StoredHistory): Promise<Past> {
  const unsaved = await key.shared.store.list("unsaved", key.name);
  const sent = unsaved.filter((row) => "delivery" in row).sort((a, b) => a.delivery.sentAt - b.delivery.sentAt);
  return {
    record,
    threads: await readThreads(key, history.threads),
    deliveries: sent.map(({ delivery }) => delivery),
    entries: sent.flatMap(({ entries }) => entries),
    turns: unsaved.filter((row) => "said" in row),
  };
}

/** Makes `past` the key's conversation in this home. If it is cut off, the key's next owner does the same again. */
export async function restore(key: Key, home: Home, past: Past): Promise<void> {
  const { name, records, shared } = key;
  // Pending deletes go first, or one of them could later take a thread that has come back under the same id.
  await sweep(shared, home);
  await records.write("intent", await noteCopy(key, home.name, ownThreads(past.record)));
  const record = await importThreads(home, past);
  const { notes, changes } = await accountFor(key, past.turns);
  // An entry whose turn has acted must not start that turn again.
  const again = past.entries.map(
    (entry): InboxEntry => (notes[0] && entry.deliver === "wake" ? { ...entry, deliver: "now" } : entry),
  );
  const ids = new Set(again.map(({ id }) => id));
  const waiting = (await records.inbox()).filter(({ id }) => !ids.has(id));
  // The thread is asked about each delivery, so it gets only the entries that it lacks.
  await records.goBack(
    record,
    past.deliveries,
    [...notes, ...again, ...waiting],
    // The files of the checkpoints are on the other machine. The other kinds are those of earlier releases.
    [...changes, ...(["checkpoint", "snapshot", "piece"] as const).map((kind) => trim(kind, name, 0))],
  );
  // If the key's settings do not allow this, its next turn says why.
  await open(key, record).catch((err) => shared.log("debug", { key: name, err }, "a moved thread could not be opened"));
  if (again.some(({ deliver }) => deliver === "wake")) key.inbox.refresh().catch(ignore);
}

/** The server lists the turns of an imported thread only once it has opened it. The one in use stays loaded. */
async function open(
  { name, thread, shared }: Key,
  { hasHistory, formerThreads = [], memo }: ConversationRecord,
): Promise<void> {
  if (!hasHistory) return;
  const { session, settings } = await thread.reopen({ ...(await shared.settings(name)), onChange: "migrate" });
  for (const { id } of formerThreads) await (await session.client.resumeThread(id, settings.thread, memo)).unload();
}

/** Replaces this home's copy of each thread. One that cannot be replaced, as a fork needs it, comes under a new id. */
async function importThreads({ archive }: Home, { record, threads }: Past): Promise<ConversationRecord> {
  const own = new Set(ownThreads(record));
  const unlessForked = (error: unknown): unknown => Object(error).code === "hasForks" || Promise.reject(error);
  const present: { id: string; own: boolean }[] = [];
  for (const { id, text } of threads) {
    const local = await archive
      .exportThread(id)
      .catch((error) => (Object(error).retryable ? unlessMissing(error) : ""));
    if (local === text) {
      present.push({ id, own: own.has(id) });
      continue;
    }
    if (own.has(id)) await archive.deleteThread(id).catch(unlessForked);
    // A thread of the key that this one was forked from becomes this key's own, so that a delete reaches it.
    const [imported = id] = await archive.importThreads([text], new Set(own.has(id) ? [] : [id]));
    present.push({ id: imported, own: true });
  }
  // The last may be a thread that the record does not name: its copy, from a change of tools that was stored and undone.
  const lastId = threads.at(-1)?.id;
  const current = record.formerThreads?.some(({ id }) => id === lastId) ? undefined : present.pop();
  if (lastId !== record.threadId) await archive.deleteThread(record.threadId).catch(unlessForked);
  const formerThreads = present[0] && present;
  return { ...record, threadId: current?.id ?? record.threadId, hasHistory: !!current, formerThreads };
}

/** The notes for the turns that did something. One that did nothing can simply run again. */
async function accountFor(
  { name, shared }: Key,
  turns: UnsavedTurn[],
): Promise<{ notes: InboxEntry[]; changes: Change[] }> {
  const journal = turns[0] ? await shared.store.list("journal", name) : [];
  const [notes, changes]: [InboxEntry[], Change[]] = [[], []];
  for (const [index, turn] of turns.entries()) {
    const { startedAt, idempotencyKey, unguarded, answer } = turn;
    const until = turns[index + 1]?.startedAt ?? Number.POSITIVE_INFINITY;
    const calls = journal.filter((call) => call.startedAt >= startedAt && call.startedAt < until);
    const receipt = idempotencyKey === undefined ? undefined : await shared.store.get("receipt", name, idempotencyKey);
    const told = answer ?? (receipt && "outcome" in receipt ? receipt.outcome.summary.text : undefined);
    const cutOff = receipt && "cutOff" in receipt ? receipt.cutOff : undefined;
    if (calls[0] || unguarded || told !== undefined || cutOff?.toolStarted)
      notes.push(toNote(randomUUID(), recap({ ...turn, answer: told }, calls), "next"));
    // Only the lost thread could say whether a command had begun, so a repeat must not run.
    if (idempotencyKey !== undefined && cutOff && unguarded)
      changes.push(put("receipt", name, idempotencyKey, { ...receipt, cutOff: { ...cutOff, toolStarted: true } }));
  }
  return { notes, changes };
}
