// Keeps each key's history in the store, so that a machine's CODEX_HOME is only a cache. What a turn has added goes in
// the same write as its end. Until then the store has what was sent to the thread, as `unsaved` rows.

import { opendir } from "node:fs/promises";
import type { Delivery } from "../../conversations/deliveries.js";
import { defined } from "../../defined.js";
import { AdapterError, unlessMissing } from "../../errors.js";
import type { Feature, TurnHooks } from "../../keys/feature.js";
import type { Key, Shared } from "../../keys/key.js";
import type { EndedTurn, WriteHooks } from "../../keys/records.js";
import { ownThreads } from "../../keys/thread.js";
import { put, remove, trim } from "../../store/record-store.js";
import type { ConversationRecord, StoredHistory, TurnRecord, UnsavedTurn } from "../../store/records.js";
import type { Change } from "../../store/store.js";
import { type Home, homeFor, homeOf, isAtHand, noteCopy, scheduleDeletion, sweep } from "./homes.js";
import { saidIn } from "./recap.js";
import { readReleased } from "./released-snapshots.js";
import { readPast, restore } from "./restoring.js";
import { appendThreads, continues } from "./text.js";

/** Tells every process that a home has something to delete. */
const TOPIC = "doomed";

/** The history of all of an adapter's keys. It must be the first feature, as the others need the key's thread. */
export class HistoryInStore implements Feature, WriteHooks {
  readonly #shared: () => Shared;
  /** The keys whose folder had files on another machine, and has not been looked at on this one. */
  readonly #arrived = new WeakSet<Key>();

  constructor(shared: () => Shared) {
    this.#shared = shared;
  }

  /** Deletes this home's copies of the keys that were deleted elsewhere: now, and whenever there are more. */
  async resume(): Promise<void> {
    const shared = this.#shared();
    const look = async (): Promise<void> => {
      for (const server of shared.servers.all().filter(isAtHand)) {
        await homeOf(server)
          .then((home) => home && sweep(shared, home))
          .catch((err) => shared.log("debug", { err }, "the copies of deleted conversations could not be looked for"));
      }
    };
    shared.store.notices.on(TOPIC, look);
    await look();
  }

  async owned(key: Key): Promise<void> {
    const { name, records, shared } = key;
    const record = records.conversation;
    const home = record?.threadId && (await homeFor(key, record));
    if (!record || !home) return;
    const history = await shared.store.get("history", name);
    if ((history?.filesAt ?? home.name) !== home.name) this.#arrived.add(key);
    if (history && (await isWhole(home, record, history))) return;
    const past = history ? await readPast(key, record, history) : await readReleased(key, record);
    // A conversation that is older than its stored history gets one once it is used where its thread is.
    await (past ? restore(key, home, past) : records.saveConversation([], "intent").catch(unlessMissing));
  }

  turn(key: Key): TurnHooks | undefined {
    return {
      before: ({ settings }) => (this.#arrived.has(key) ? this.#requireFiles(key, settings.thread.cwd) : undefined),
    };
  }

  async conversation(key: Key, record: ConversationRecord | undefined, ended?: EndedTurn): Promise<Change[]> {
    const { name, runner, shared } = key;
    if (!record?.threadId) return (["history", "lines", "unsaved"] as const).map((kind) => trim(kind, name, 0));
    if (!ended) return runner.active ? [] : save(key, record);
    const { turn, remembered } = ended;
    const answer = remembered && "outcome" in remembered ? remembered.outcome.summary.text : undefined;
    // A turn that was lost with its server is not worth waiting for another.
    if (!turn || (answer === undefined && !runner.active?.running?.session.alive)) return [];
    return save(key, record, turn).catch((err) => {
      shared.log("error", { key: name, err }, "a turn's history could not be stored, and goes with the next turn's");
      return [put("unsaved", name, turn.id, { ...unsavedTurn(key, turn), answer })];
    });
  }

  async sending(key: Key, deliveries: Delivery[], turn: TurnRecord | undefined): Promise<Change[]> {
    const { name, shared } = key;
    if (!key.thread.loaded?.session.client.archive || key.server.current.outlivesHosts) return [];
    const inbox = deliveries[0] ? await shared.store.list("inbox", name) : [];
    const rows = deliveries.map(({ id, threadId, entries, sentAt }) =>
      put("unsaved", name, id, {
        delivery: { id, threadId, entries, sentAt },
        entries: inbox.filter((entry) => entries.includes(entry.id)),
      }),
    );
    return turn ? [...rows, put("unsaved", name, turn.id, unsavedTurn(key, turn))] : rows;
  }

  unsent({ name }: Key, ids: string[]): Change[] {
    return ids.map((id) => remove("unsaved", name, id));
  }

  async erasing(key: Key, threads: string[]): Promise<Change[]> {
    const { name, runner, records, shared } = key;
    const home = (await shared.store.count("copy", name)) > 0 && (await homeFor(key, records.conversation));
    if (home === false) return [];
    // This runs after the delete, which has the key to itself.
    void runner.maintain(async () => shared.store.notices.send(TOPIC));
    return scheduleDeletion(key, home?.name, threads);
  }

  async #requireFiles(key: Key, cwd: string | undefined): Promise<void> {
    if (cwd === undefined || (await hasFiles(cwd))) return void this.#arrived.delete(key);
    const message = `the key's \`cwd\`, ${JSON.stringify(cwd)}, had files on the machine that ran its last turn, and is empty on this one. Put it on storage that all machines share. To go on without those files, put any file in it`;
    throw new AdapterError("InvalidArgument", message, { code: "cwdMissing" });
  }
}

/** Whether this home's copy is the key's true history: all that the store has, and perhaps a turn that was cut off. */
async function isWhole(home: Home, record: ConversationRecord, history: StoredHistory): Promise<boolean> {
  if (history.home !== home.name) return false;
  const last = history.threads.at(-1);
  if (!last) return true;
  const text = await home.archive.exportThread(last.id).catch(unlessMissing);
  // A rewind that was cut off has made the thread shorter, and is about to be finished.
  return record.rewinding ? text !== undefined : continues(text, last);
}

/** The changes that bring the store up to the threads of `record`, as they are after the turn that has `ended`. */
async function save(key: Key, record: ConversationRecord, ended?: TurnRecord): Promise<Change[]> {
  const { name, runner, records, thread, shared } = key;
  const home = await homeFor(key, record);
  if (!home) return [];
  const [before, unsaved] = await Promise.all([shared.store.get("history", name), shared.store.rows("unsaved", name)]);
  // A write that has failed lands before this one, so what the store has now is no guide.
  const isSure = runner.state.unwritten.every(({ kind }) => kind !== "history");
  const [{ threads, changes }, copy] = await Promise.all([
    appendThreads(key, home.archive, record, (isSure && before?.threads) || []),
    noteCopy(key, home.name, ownThreads(record)),
  ]);
  const cwd = thread.loaded?.settings.thread.cwd;
  const filesAt = ended ? (cwd !== undefined && (await hasFiles(cwd)) ? home.name : undefined) : before?.filesAt;
  const open = [...records.deliveries, ...runner.requests.map((request) => request.record)].map(({ id }) => id);
  const saved = unsaved.filter(({ id }) => id === ended?.id || !open.includes(id));
  return [
    ...changes,
    ...copy,
    put("history", name, "", { home: home.name, threads, filesAt }),
    ...saved.map(({ id }) => remove("unsaved", name, id)),
  ];
}

function unsavedTurn({ runner, thread, shared }: Key, { id, startedAt, idempotencyKey }: TurnRecord): UnsavedTurn {
  const input = runner.requests.find(({ record }) => record.id === id)?.input ?? [];
  const unguarded = thread.loaded?.settings.thread.builtinTools !== false && !shared.beforeTool;
  return defined({ said: saidIn(input), startedAt, idempotencyKey, unguarded: unguarded || undefined });
}

async function hasFiles(path: string): Promise<boolean> {
  const folder = await opendir(path).catch(() => undefined);
  return !!(await folder?.read().finally(() => folder.close()));
}
