// The one file that writes a key's records. A write is one of two kinds:
//
//   an intent   is stored before its act. If it fails, the act is not done, and nothing is kept.
//               If it times out it may still land, so its undoing becomes a fact.
//   a fact      has happened. If it fails, the key's state keeps it, and it goes before every later write.
//               Only the end of a call lets later writes pass, as nothing depends on it.

import { type ClosedDelivery, type Delivery, type OpenDelivery, recordedEntries } from "../conversations/deliveries.js";
import type { AdapterError } from "../errors.js";
import { isStoreTimeout, keyLost, put, remove, trim } from "../store/record-store.js";
import {
  type ApprovalRecord,
  type ConversationRecord,
  type InboxEntry,
  type JournalEntry,
  KINDS,
  type Records,
  type Remembered,
  type TurnRecord,
} from "../store/records.js";
import type { Change } from "../store/store.js";
import { toJson } from "../tools/results.js";
import type { Key } from "./key.js";

const NONE: readonly never[] = [];

/** How a write is made. `undo` gives the changes that take back an intent, and `sync` has it survive a power cut. */
type How = {
  undo?: () => Change[];
  withAllFacts?: boolean;
  sync?: boolean;
  /** More changes, which are worked out once all earlier writes are over. */
  also?: (hooks: WriteHooks) => Promise<Change[]>;
};

/** For a feature whose records must change in the same write as the key's own. It must not write by itself. */
export interface WriteHooks {
  /** The conversation's record is being stored or deleted, perhaps with the end of a turn. */
  conversation(key: Key, record: ConversationRecord | undefined, ended?: EndedTurn): Promise<Change[]>;
  /** Entries are about to be sent, and with them perhaps a turn. */
  sending(key: Key, deliveries: Delivery[], turn: TurnRecord | undefined): Promise<Change[]>;
  /** The deliveries or turns with these ids did not reach the thread. */
  unsent(key: Key, ids: string[]): Change[];
  /** All records of the key are being deleted, and these threads by the caller. */
  erasing(key: Key, threads: string[]): Promise<Change[]>;
}

/** A turn whose end is being stored. It has no `turn` if it was cut off. */
export type EndedTurn = { turn: TurnRecord | undefined; remembered: Remembered | undefined };

/** One key's records: the store's, and the owner's picture of them. Each record is replaced, and never changed. */
export class KeyRecords {
  readonly #key: Key;
  #conversation: Readonly<ConversationRecord> | undefined;
  #deliveries: readonly OpenDelivery[] = NONE;
  #approvals: readonly ApprovalRecord[] = NONE;
  /** The last write, while there is one under way. Writes go one at a time, so that a fact is never overtaken. */
  #writing: Promise<void> | undefined;
  #writes = 0;

  constructor(key: Key) {
    this.#key = key;
  }

  get key(): string {
    return this.#key.name;
  }

  get conversation(): Readonly<ConversationRecord> | undefined {
    return this.#conversation;
  }

  get deliveries(): readonly OpenDelivery[] {
    return this.#deliveries;
  }

  get approvals(): readonly ApprovalRecord[] {
    return this.#approvals;
  }

  /** Reads what the key's owner keeps in memory. `unlessDamaged` says what becomes of a record that cannot be read. */
  async read(unlessDamaged: (error: AdapterError) => undefined): Promise<void> {
    const { store } = this.#key.shared;
    [this.#conversation, this.#deliveries = NONE, this.#approvals = NONE] = await Promise.all([
      store.get("conversation", this.key).catch(unlessDamaged),
      store.list("delivery", this.key).catch(unlessDamaged),
      store.list("approval", this.key).then((found) => (found[0] ? found : NONE), unlessDamaged),
    ]);
  }

  /** Changes the conversation's record. It is stored by `saveConversation`, or with the end of the running turn. */
  update(members: Partial<ConversationRecord>): void {
    if (this.#conversation) this.#conversation = { ...this.#conversation, ...members };
  }

  /** Stores the conversation's record as it now is, and with it any `changes` of a feature's. */
  saveConversation(changes: Change[] = [], kind: "intent" | "fact" = "fact"): Promise<void> {
    const record = this.#conversation;
    return this.write(kind, [...this.#asItIs(), ...changes], { also: (it) => it.conversation(this.#key, record) });
  }

  /** The inbox, after all that has happened to it. */
  async inbox(): Promise<InboxEntry[]> {
    await this.flush();
    return this.#key.shared.store.list("inbox", this.key);
  }

  async inboxSize(): Promise<number> {
    await this.flush();
    return this.#key.shared.store.count("inbox", this.key);
  }

  /** Tries every fact so far. It rejects if one that later work depends on is still not in the store. */
  flush(): Promise<void> | undefined {
    if (this.#writes === 0 && this.#key.runner.state.unwritten.length === 0) return undefined;
    return this.write("fact", [], { withAllFacts: true }).catch((error) =>
      this.#key.runner.state.blocked ? Promise.reject(error) : undefined,
    );
  }

  /** Makes `record` the key's conversation, or leaves it none. Other `rows` may come with it. */
  async setConversation(record: ConversationRecord | undefined, rows: Change[] = []): Promise<void> {
    const { key } = this;
    await this.#intend(
      [record ? put("conversation", key, "", record) : trim("conversation", key, 0), trim("delivery", key, 0), ...rows],
      () => [...undone(rows), ...this.#restored()],
      { also: (hooks) => hooks.conversation(this.#key, record) },
    );
    this.#conversation = record;
    this.#deliveries = NONE;
  }

  /** Stores `record` as the key's conversation if its thread can be loaded, which gives its memo. */
  async tryConversation(record: ConversationRecord, load: () => Promise<string | undefined>): Promise<void> {
    this.#conversation = record;
    const memo = await load().finally(() => {
      this.#conversation = undefined;
    });
    await this.setConversation({ ...record, memo });
  }

  /** Ends the conversation. Its `threads` are kept on record, so that deleting the key still reaches them. */
  async endConversation(threads: string[], entries: InboxEntry[], also: Change[]): Promise<void> {
    const { key } = this;
    const ending = [
      ...also,
      trim("conversation", key, 0),
      trim("delivery", key, 0),
      trim("description", key, 0),
      ...entries.map(({ id }) => remove("inbox", key, id)),
    ];
    const closed = this.#toDelete(threads);
    const undo = (): Change[] => [...undone(closed), ...this.#restored(), ...this.#entered(entries)];
    await this.#intend([...ending, ...closed], undo, { also: (hooks) => hooks.conversation(this.#key, undefined) });
    this.#conversation = undefined;
    this.#deliveries = NONE;
  }

  /** Deletes every record. Only `left` is stored then: by default, notes of the `threads` that are still to be deleted. */
  async erase(threads: string[], left = this.#toDelete(threads)): Promise<void> {
    this.#conversation = undefined;
    this.#deliveries = NONE;
    this.#approvals = NONE;
    const all = KINDS.map((kind) => trim(kind, this.key, 0));
    await this.write("fact", [...all, ...left], { withAllFacts: true, also: (it) => it.erasing(this.#key, threads) });
  }

  addEntries(entries: InboxEntry[], also: Change[] = []): Promise<void> {
    const added = [...this.#entered(entries), ...also];
    // Entries that take the place of other records must stay if they land late, or both would be gone.
    return this.#intend(added, () => (also.some(({ op }) => op === "delete") ? [] : undone(added)));
  }

  /** Changes entries in their places, and deletes others. */
  editEntries(changed: InboxEntry[], gone: string[]): Promise<void> {
    return this.write("fact", [...this.#entered(changed), ...gone.map((id) => remove("inbox", this.key, id))]);
  }

  /** Takes an entry out of the way of every turn. */
  setAside(entry: InboxEntry, refused: string): Promise<void> {
    const { key } = this;
    const kept = [
      put("aside", key, entry.id, { ...entry, refused }),
      trim("aside", key, this.#key.shared.limits.maxInboxEntries),
    ];
    return this.write("fact", [remove("inbox", key, entry.id), ...kept]);
  }

  /** The entries that were set aside. */
  aside(): Promise<Records["aside"][]> {
    return this.#key.shared.store.list("aside", this.key);
  }

  /** The ids of the entries that have been sent, by us or by the key's owner. */
  async sentEntries(): Promise<Set<string>> {
    const open = this.#key.ownership.owned ? this.#deliveries : await this.#key.shared.store.list("delivery", this.key);
    return new Set(open.flatMap(({ entries }) => entries));
  }

  /** Deletes an entry, whether it waits or was set aside. */
  removeEntry(id: string): Promise<void> {
    return this.write("intent", [remove("inbox", this.key, id), remove("aside", this.key, id)]);
  }

  /** Brings back deliveries that were closed as recorded, with their entries before those that wait. */
  reopenDeliveries(deliveries: OpenDelivery[], entries: InboxEntry[], waiting: InboxEntry[]): Promise<void> {
    const { key } = this;
    this.#deliveries = [...deliveries, ...this.#deliveries];
    const moved = waiting.map(({ id }) => remove("inbox", key, id));
    return this.write("fact", [...moved, ...this.#entered([...entries, ...waiting]), ...this.#opened(deliveries)]);
  }

  /**
   * Stores the conversation after its thread has gone back in time. The `deliveries` are open again, and `entries` are
   * the whole inbox. If this fails, the caller must give the key up.
   */
  goBack(record: ConversationRecord, deliveries: Delivery[], entries: InboxEntry[], changes: Change[]): Promise<void> {
    this.#conversation = record;
    this.#deliveries = [...deliveries, ...this.#deliveries.filter(({ id }) => deliveries.every((it) => it.id !== id))];
    const moved = entries.map(({ id }) => remove("inbox", this.key, id));
    return this.saveConversation(
      [...moved, ...this.#entered(entries), ...this.#opened(deliveries), ...changes],
      "intent",
    );
  }

  /** Stores a request that was deferred. It counts as there at once, so that it can be withdrawn meanwhile. */
  openApproval(approval: ApprovalRecord): Promise<void> {
    const { id } = approval.request;
    this.#approvals = [...this.#approvals.filter((other) => other.request.id !== id), approval];
    return this.write("fact", [put("approval", this.key, id, approval)]);
  }

  /** Leaves a decision for the key's owner. */
  addDecision(id: string, decision: Records["decision"]): Promise<void> {
    const added = put("decision", this.key, id, decision);
    return this.#intend([added], () => undone([added]));
  }

  /** Deletes requests with their decisions. In their place may come a grant, and word for the model. */
  closeApprovals(ids: readonly string[], grant?: ApprovalRecord, word?: InboxEntry): Promise<void> {
    const { key } = this;
    this.#approvals = [
      ...this.#approvals.filter(({ request }) => !ids.includes(request.id)),
      ...(grant ? [grant] : []),
    ];
    return this.write("fact", [
      ...ids.flatMap((id) => [remove("approval", key, id), remove("decision", key, id)]),
      ...(grant ? [put("approval", key, grant.request.id, grant)] : []),
      ...this.#entered(word ? [word] : []),
    ]);
  }

  /** Notes that entries are about to be sent, and with them perhaps a turn. */
  async openDeliveries(deliveries: Delivery[], turn?: TurnRecord): Promise<void> {
    const opened = [...this.#opened(deliveries), ...(turn ? [put("turn", this.key, turn.id, turn)] : [])];
    await this.#intend(opened, () => undone(opened), { also: (hooks) => hooks.sending(this.#key, deliveries, turn) });
    this.#deliveries = [...this.#deliveries, ...deliveries];
  }

  /** Closes deliveries, and with them perhaps a turn that was never sent. */
  closeDeliveries(closed: ClosedDelivery[], unsent?: TurnRecord, also: Change[] = []): Promise<void> {
    const dropped = unsent ? [remove("turn", this.key, unsent.id), ...this.#unsent([unsent.id])] : [];
    return this.write("fact", [...this.#closed(closed), ...dropped, ...also, ...this.#asItIs()]);
  }

  saveTurn(turn: TurnRecord): Promise<void> {
    return this.write("fact", [put("turn", this.key, turn.id, turn)]);
  }

  /** Stores a turn's end. With no `turn`, its record stays, and the next owner reports it as cut off. */
  persistOutcome(
    turn: TurnRecord | undefined,
    remembered: Remembered | undefined,
    closed: ClosedDelivery[],
  ): Promise<void> {
    const changes = [...this.#closed(closed), ...(turn ? this.#over(turn, remembered) : []), ...this.#asItIs()];
    const record = this.#conversation;
    return this.write("fact", changes, { also: (it) => it.conversation(this.#key, record, { turn, remembered }) });
  }

  /**
   * Journals a call that is about to start, and with the first such call of a turn, that turn's record.
   * It is the one write that waits for the disk: a call whose start is forgotten could run twice.
   */
  startCall(call: JournalEntry, turn: TurnRecord | undefined): Promise<void> {
    const marked = turn ? [put("turn", this.key, turn.id, turn)] : [];
    const started = put("launch", this.key, call.id, call);
    return this.#intend([started, ...marked], () => undone([started]), { sync: true });
  }

  /** Journals the end of calls, with what the model is to be told of them. */
  endCalls(calls: JournalEntry[], reports: InboxEntry[] = []): Promise<void> {
    return this.write("fact", this.#ended(calls, reports));
  }

  /** Ends what a dead owner left open. A turn that was given up has had its outcome. If this fails, the next owner finds the same. */
  endCutOff(turns: TurnRecord[], calls: JournalEntry[], reports: InboxEntry[]): Promise<void> {
    return this.write("intent", [
      ...turns.flatMap((turn) => this.#over(turn, turn.givenUp ? undefined : { cutOff: turn })),
      ...this.#ended(calls, reports),
    ]);
  }

  /** Writes any of the key's records, in line with all others. Features write theirs with this. */
  write(kind: "intent" | "fact", changes: Change[], how: How = {}): Promise<void> {
    const done = this.#writeAfter(this.#writing, kind, changes, how);
    if (this.#writes > 0) this.#writing = done;
    return done;
  }

  #ended(calls: JournalEntry[], reports: InboxEntry[]): Change[] {
    const { key } = this;
    const { maxJournalArgumentBytes, maxJournalEntries } = this.#key.shared.limits;
    const changes = this.#entered(reports);
    for (const call of calls)
      changes.push(
        remove("launch", key, call.id),
        put("journal", key, call.id, clipped(call, maxJournalArgumentBytes)),
      );
    changes.push(trim("journal", key, maxJournalEntries));
    return changes;
  }

  #asItIs(): Change[] {
    return this.#conversation ? [put("conversation", this.key, "", this.#conversation)] : [];
  }

  #restored(): Change[] {
    return [trim("conversation", this.key, 0), ...this.#asItIs(), ...this.#opened(this.#deliveries)];
  }

  #opened(deliveries: readonly Delivery[]): Change[] {
    return deliveries.map(({ id, threadId, entries, sentAt }) =>
      put("delivery", this.key, id, { id, threadId, entries, sentAt }),
    );
  }

  #unsent(ids: string[]): Change[] {
    return this.#key.shared.writeHooks?.unsent(this.#key, ids) ?? [];
  }

  #toDelete(threads: string[]): Change[] {
    return threads.map((id) => put("closed", this.key, id, { id }));
  }

  #entered(entries: InboxEntry[]): Change[] {
    return entries.map((entry) => put("inbox", this.key, entry.id, entry));
  }

  #over(turn: TurnRecord, ending: Remembered | undefined): Change[] {
    const kept = ending
      ? this.#key.shared.features.flatMap((each) => each.stores?.(this.#key, turn, ending) ?? [])
      : [];
    return [remove("turn", this.key, turn.id), ...kept];
  }

  #closed(closed: ClosedDelivery[]): Change[] {
    if (closed.length === 0) return [];
    const entries = recordedEntries(closed);
    const ids = new Set(closed.map(({ delivery }) => delivery.id));
    this.#deliveries = this.#deliveries.filter(({ id }) => !ids.has(id));
    if (entries.length > 0) this.update({ hasHistory: true });
    this.#key.runner.dispatch({ type: "wantNoTurn", entries });
    return [
      ...Array.from(ids, (id) => remove("delivery", this.key, id)),
      ...entries.map((id) => remove("inbox", this.key, id)),
      ...this.#unsent(closed.flatMap(({ delivery, recorded }) => (recorded ? [] : delivery.id))),
    ];
  }

  #intend(changes: Change[], undo: () => Change[], { also, sync }: How = {}): Promise<void> {
    return this.write("intent", changes, { undo, also, sync });
  }

  async #writeAfter(
    before: Promise<void> | undefined,
    kind: "intent" | "fact",
    given: Change[],
    { withAllFacts, undo, sync, also }: How,
  ): Promise<void> {
    const { runner, ownership, shared } = this.#key;
    let changes = given;
    runner.startHold();
    this.#writes++;
    try {
      // Behind a write that timed out, each would wait as long again.
      if (this.#writes > 1) await before?.catch((error) => isStoreTimeout(error) && Promise.reject(error));
      if (also && shared.writeHooks && !ownership.isLost) changes = [...given, ...(await also(shared.writeHooks))];
      if (ownership.isLost) throw keyLost();
      const earlier = withAllFacts || runner.state.blocked ? runner.state.unwritten : [];
      if (earlier.length + changes.length > 0)
        await shared.store.write(earlier[0] ? [...earlier, ...changes] : changes, sync);
      if (earlier.length > 0) runner.dispatch({ type: "written" });
    } catch (error) {
      // The key's next owner goes by what the store has.
      if (ownership.isLost) throw error;
      const mayLand = isStoreTimeout(error) || Object(error).code === "connectionLost";
      const keep = kind === "fact" ? changes : (mayLand && undo?.()) || [];
      const blocks = keep.some((change) => change.kind !== "launch" && change.kind !== "journal");
      runner.dispatch({ type: "writeFailed", keep, blocks });
      throw error;
    } finally {
      if (--this.#writes === 0) this.#writing = undefined;
      runner.endHold();
    }
  }
}

/** An entry whose arguments take at most about `maxBytes`. */
function clipped(entry: JournalEntry, maxBytes: number): JournalEntry {
  const json = toJson(entry.arguments) ?? "";
  if (3 * json.length <= maxBytes || Buffer.byteLength(json) <= maxBytes) return entry;
  return { ...entry, arguments: Buffer.from(json.slice(0, maxBytes)).toString("utf8", 0, maxBytes), clipped: true };
}

/** The changes that delete the rows which these added. */
function undone(changes: Change[]): Change[] {
  return changes.flatMap((change) =>
    change.op === "put" ? { op: "delete", kind: change.kind, key: change.key, id: change.id } : [],
  );
}
