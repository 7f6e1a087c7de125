// A conversation follows its key to another server. Within one dialect its thread is copied. Otherwise its turns go to
// the store, where `history` finds them, and the new agent is told them in notes.

import { randomUUID } from "node:crypto";
import type { Progress } from "../../conversations/events.js";
import type { HistoryTurn } from "../../conversations/history.js";
import { RECAP_SHORTENED } from "../../conversations/recap.js";
import { DIALECTS, type DialectName } from "../../dialects/index.js";
import { unlessMissing } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import { readPage, sourcesOf } from "../../keys/history.js";
import type { Key } from "../../keys/key.js";
import { placeIn } from "../../keys/server.js";
import { type Loaded, ownThreads, unlessLost } from "../../keys/thread.js";
import type { Supervisor } from "../../servers/supervisor.js";
import { put, remove, trim } from "../../store/record-store.js";
import type { ConversationRecord } from "../../store/records.js";
import type { Change } from "../../store/store.js";
import { isOfShortenedRecap, isRecap, notesOn } from "./recap-notes.js";

/** Carries conversations from server to server. */
export const moving: Feature = {
  move,
  turn: (key) => ({
    before: (loaded, prelude) =>
      key.records.conversation?.context.estimate === 0 ? seeToRecap(key, loaded, prelude) : undefined,
  }),
  forked: async ({ name, shared }, fork) =>
    (await shared.store.list("past", name)).map((turn) => put("past", fork.name, turn.id, turn)),
  discard: ({ name }) => [trim("past", name, 0)],
};

async function move(key: Key, to: Supervisor): Promise<void> {
  const { name, records, server, shared } = key;
  const record = records.conversation;
  if (!record) return;
  const from = server.placeOf(record);
  const { needsTranscript, forgetsThreads } = DIALECTS[from.dialect as DialectName] ?? {};
  const keepsThreads = !forgetsThreads && record.threadId !== "";
  // A copied thread keeps its id, so that alone would not tell one server's row from another's.
  const leftId = randomUUID();
  const left = keepsThreads ? [put("left", name, leftId, { server: from, threads: ownThreads(record) })] : [];
  const mayCopy = from.dialect === to.setting.dialect && keepsThreads && !needsTranscript;
  if (mayCopy && (await copy(key, record, to, left))) return;

  const before = await shared.store.list("past", name);
  const latest = needsTranscript || !record.hasHistory ? [] : await turnsOf(await server.at(from), record);
  const notes = notesOn([...before, ...latest]);
  const stale = (await records.inbox()).filter(isRecap);
  // A record with no thread yet, which the next load replaces by one that has.
  const context = { estimate: 0, correction: 0 };
  const unstarted = {
    threadId: "",
    server: placeIn(to),
    fingerprint: {},
    hasHistory: false,
    total: record.total,
    context,
    updatedAt: Date.now(),
  };
  await records.setConversation(unstarted, [
    ...left,
    ...latest.map((turn) => put("past", name, turn.id, turn)),
    ...stale.map(({ id }) => remove("inbox", name, id)),
    ...notes.map((note) => put("inbox", name, note.id, note)),
  ]);
  if (!needsTranscript || left.length === 0) return;
  try {
    const { client } = await (await server.at(from)).session();
    await client.deletion?.deleteThread(record.threadId);
    await records.write("fact", [remove("left", name, leftId)]);
  } catch (err) {
    shared.log("warn", { key: name, err }, "the thread that the conversation has left stays until the key is deleted");
  }
}

/** Before a thread's first turn: has any recap ready, and warns if it leaves something out. */
async function seeToRecap(key: Key, loaded: Loaded, prelude: Progress[]): Promise<void> {
  if ((await key.shared.store.count("past", key.name)) === 0) return;
  if (key.records.conversation?.hasHistory) await recapAgain(key, loaded);
  const isShortened = (await key.records.inbox()).some(isOfShortenedRecap);
  if (isShortened && !prelude.includes(RECAP_SHORTENED)) prelude.push(RECAP_SHORTENED);
}

/** A recap is part of the first turn after a move. If a rewind or a fork has dropped that turn, the next gets a new one. */
async function recapAgain({ name, records, server, shared }: Key, { session, thread }: Loaded): Promise<void> {
  if (server.current.dialect.needsTranscript) return;
  const page = await session.client
    .history?.(thread.id, { limit: 1, order: "oldest" }, thread.memo)
    .catch(unlessMissing);
  if (page?.turns[0] || (await records.inbox()).some(isRecap)) return;
  await records.addEntries(notesOn(await shared.store.list("past", name)));
}

/** Gives a server of the same dialect the conversation's thread. False if it cannot take one. */
async function copy(key: Key, record: ConversationRecord, to: Supervisor, left: Change[]): Promise<boolean> {
  const { records, server } = key;
  const { client } = await to.session();
  // The two may have one home, or be one server under two ids.
  const hasIt = await client
    .history?.(record.threadId, { limit: 1, order: "oldest" }, record.memo)
    .catch(unlessMissing);
  if (hasIt && (server.placeOf(record).home ?? client.home) === client.home) {
    records.update({ server: placeIn(to) });
    await records.saveConversation();
    return true;
  }
  const from = await server.at(server.placeOf(record));
  if (from.outlivesHosts || to.outlivesHosts || record.formerThreads?.[0]) return false;
  const text = await (await from.session()).client.archive
    ?.exportThread(record.threadId)
    .catch((error) => unlessLost(record, error));
  const target = text && (await (await server.use(to.setting)).session()).client.archive;
  const [threadId] = (target && (await target.importThreads([text], new Set()))) || [];
  if (threadId) await records.setConversation({ ...record, threadId, server: placeIn(to) }, left);
  return threadId !== undefined;
}

async function turnsOf(supervisor: Supervisor, record: ConversationRecord): Promise<HistoryTurn[]> {
  const sources = await sourcesOf(supervisor, record);
  const turns: HistoryTurn[] = [];
  let cursor: string | undefined;
  do {
    const page = await readPage(sources, { cursor, limit: 100, order: "oldest" });
    turns.push(...page.turns);
    cursor = page.nextCursor;
  } while (cursor);
  return turns;
}
