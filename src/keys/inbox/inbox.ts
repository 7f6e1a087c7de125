// Entries wait in the store, are sent under a receipt, and leave only once the server has recorded them.

import { randomUUID } from "node:crypto";
import PQueue from "p-queue";
import { closeAsFound, closeByReceipt, type OpenDelivery } from "../../conversations/deliveries.js";
import type { Progress } from "../../conversations/events.js";
import { joinInputs, type Parts } from "../../conversations/input.js";
import type { Thread, TurnSettings } from "../../dialects/contract/thread.js";
import { AdapterError, messageOf, unlessMissing } from "../../errors.js";
import type { InboxEntry } from "../../store/records.js";
import type { Change } from "../../store/store.js";
import { ignore, within } from "../../waiting.js";
import { isSameContext } from "../contexts.js";
import type { Key } from "../key.js";
import { enlistAsWaker, tellOwner } from "../resuming.js";
import { turnEnded } from "../turn/handle.js";
import type { TurnRequest } from "../turn/request.js";
import type { RunningTurn } from "../turn/running-turn.js";
import { fitting, formFor, onlyInforms } from "./selection.js";

/** An entry that the host added. */
export type Message = InboxEntry & { input: Parts; result?: undefined };

/** What a new turn is sent: the waiting entries, and then its own input. */
export interface Opening {
  input: Parts;
  /** The receipt of the entries in `input`. */
  receipt: string | undefined;
  late: TurnSettings["late"];
  messages: Message[];
  warnings: Progress[];
  deliveries: OpenDelivery[];
}

/** One key's inbox. */
export class KeyInbox {
  readonly #key: Key;
  #line: PQueue | undefined;
  /** Whether the store may have entries for the running turn that it has not been sent. */
  #behind = false;
  /** What was sent since the turn began. It is needed again if the server says that it could not save it. */
  #sent: { delivery: OpenDelivery; entries: InboxEntry[] }[] | undefined;

  constructor(key: Key) {
    this.#key = key;
  }

  /** Runs `work` after all earlier work on the inbox. It must not wait for the key's queue. */
  inOrder<Result>(work: () => Promise<Result>): Promise<Result> {
    this.#line ??= new PQueue({ concurrency: 1 });
    const line = this.#line;
    return this.#key.runner.hold(() => line.add(work));
  }

  /** Lets go of what only a key in use needs. */
  rest(): void {
    this.#line = undefined;
    this.#sent = undefined;
  }

  size(): Promise<number> {
    return this.inOrder(() => this.#key.records.inboxSize());
  }

  /** The entries that wait, and then those that were set aside. */
  list(): Promise<InboxEntry[]> {
    return this.inOrder(async () => [...(await this.#key.records.inbox()), ...(await this.#key.records.aside())]);
  }

  /** Deletes an entry. False if it is gone, or has been sent. */
  remove(id: string): Promise<boolean> {
    const records = this.#key.records;
    return this.inOrder(async () => {
      // The deliveries are read before the entries, as one can close at any time and none can open.
      if ((await records.sentEntries()).has(id)) return false;
      if (![...(await records.inbox()), ...(await records.aside())].some((entry) => entry.id === id)) return false;
      await records.removeEntry(id);
      this.#key.runner.dispatch({ type: "wantNoTurn", entries: [id] });
      return true;
    });
  }

  /** Takes an entry that the server refuses out of every turn's way, and gives the warning that says so. */
  setAside(entry: InboxEntry, refusal: unknown): Progress {
    const message = `the inbox entry ${entry.id} was set aside, as the server refuses it: ${messageOf(refusal)}. It stays in inbox.list() until you remove it`;
    this.#key.shared.log("warn", { key: this.#key.records.key, id: entry.id, code: "entrySetAside" }, message);
    this.#key.runner.dispatch({ type: "wantNoTurn", entries: [entry.id] });
    // If this fails, it is written later.
    this.#key.records.setAside(entry, messageOf(refusal)).catch(ignore);
    return { type: "warning", code: "entrySetAside", message };
  }

  /** Ends a turn's deliveries by `persist`. If its thread was `unsavedIn` the server, they stay open with their entries. */
  endTurn(unsavedIn: Thread | undefined, persist: () => Promise<void>): Promise<void> {
    const records = this.#key.records;
    return this.inOrder(async () => {
      const sent = this.#sent ?? [];
      this.#sent = undefined;
      if (unsavedIn) {
        const waiting = await records.inbox();
        const left = new Set(waiting.map(({ id }) => id));
        const gone = sent.filter(({ delivery }) => !delivery.entries.some((id) => left.has(id)));
        const reopened = records.reopenDeliveries(
          gone.map(({ delivery }) => delivery),
          gone.flatMap(({ entries }) => entries),
          waiting,
        );
        reopened.catch(ignore);
        for (const { delivery } of sent)
          if (delivery.turn || gone.some((it) => it.delivery === delivery))
            Object.assign(delivery, { turn: undefined, unsavedIn });
      }
      await persist();
    });
  }

  /**
   * Stores the host's entries, `also` a feature's changes, and sends on the entries that cannot wait. Entries that
   * were counted against the inbox's limit before are not refused.
   */
  async add(entries: InboxEntry[], also: Change[] = [], wasCounted = false): Promise<void> {
    const { name, ownership, shared } = this.#key;
    const isOurs = await this.inOrder(async () => {
      await this.#store(entries, also, wasCounted);
      const isUrgent = entries.some(({ deliver }) => deliver !== "next");
      if (isUrgent && shared.sharesStore && !(await ownership.claim().catch(() => false))) return false;
      await this.#passOn(entries);
      return true;
    });
    // The entries are stored, so an owner that is slow to answer does not hold up the caller.
    if (!isOurs) await within(tellOwner(shared, name), shared.timeouts.graceMs);
  }

  /**
   * For input whose giver can no longer be told of a refusal. If it cannot be sent, it is marked, and the next turn
   * sets it aside with a warning.
   */
  checked(entry: Message): Message {
    const { shared, server } = this.#key;
    try {
      const input = shared.checkInput(entry.input, server.current.dialect);
      server.current.dialect.checkEntry?.(input);
      return entry;
    } catch (refusal) {
      return { ...entry, deliver: "next", refused: messageOf(refusal) };
    }
  }

  /** Stores an entry of our own by `write`, and sends it on. If the store fails, it is sent once that has recovered. */
  report(make: () => InboxEntry, write: (entry: InboxEntry) => Promise<void>): Promise<void> {
    return this.inOrder(async () => {
      const entry = make();
      try {
        await write(entry);
      } finally {
        await this.#passOn([entry]);
      }
    });
  }

  /** Lets go of the contexts that no entry or approval has any longer. */
  forgetContexts(): Promise<void> {
    const { records, contexts } = this.#key;
    return this.inOrder(async () => contexts.keepOnly([...(await records.inbox()), ...records.approvals]));
  }

  /** Looks in the store for entries that cannot wait, as another process may have added some. */
  refresh(): Promise<void> {
    return this.inOrder(async () => {
      this.#behind = true;
      await this.#passOn(await this.#key.records.inbox());
    });
  }

  /** Sends the running turn the entries that came while it could not take them. */
  catchUp(): void {
    if (this.#behind) void this.inOrder(() => this.#passOn([]));
  }

  /** Keeps entries from starting a turn, in this adapter and in later ones: those with these ids, or else all. */
  stopWaking(ids?: readonly string[]): Promise<void> {
    const records = this.#key.records;
    const sent = (): Set<string> => new Set(records.deliveries.flatMap(({ entries }) => entries));
    return this.inOrder(async () => {
      const before = sent();
      const waking = (await records.inbox()).filter(
        ({ id, deliver }) => deliver === "wake" && ids?.includes(id) !== false,
      );
      // An entry that was recorded while the inbox was read must not be written back.
      const after = sent();
      const left = waking.filter(({ id }) => !before.has(id) || after.has(id));
      await records.editEntries(
        left.map((entry) => ({ ...entry, deliver: "now" })),
        [],
      );
    });
  }

  /** Steers a turn. The input goes through the inbox, so it outlives an interrupt that the server would drop it on. */
  async steer(turn: RunningTurn, input: Parts): Promise<void> {
    if (input.length === 0) throw new AdapterError("InvalidArgument", "a steer cannot be empty");
    return this.inOrder(async () => {
      if (!turn.steerable) throw turnEnded();
      const entry: InboxEntry = { id: randomUUID(), deliver: "now", input, context: turn.request.storeContext() };
      await this.#store([entry]);
      try {
        if (!(await this.#sendInto(turn, entry))) throw turnEnded();
      } catch (error) {
        await this.#key.records.editEntries([], [entry.id]);
        throw error;
      }
    });
  }

  /** Takes what waits for a new turn, whose record is stored with it. It gives nothing if there is nothing to say. */
  drain(thread: Thread, request: TurnRequest, woken: boolean): Promise<Opening | undefined> {
    const records = this.#key.records;
    const own = request.input;
    return this.inOrder(async () => {
      const warnings: Progress[] = [];
      const sent = await records.sentEntries();
      const unsent = (await this.#waiting()).filter((entry) => {
        try {
          if (entry.refused) throw new Error(entry.refused);
          if (!entry.result) this.#key.server.current.dialect.checkEntry?.(entry.input);
          return !sent.has(entry.id);
        } catch (refusal) {
          return !warnings.push(this.setAside(entry, refusal));
        }
      });
      const entries = (await this.#sortOut(unsent, request)).map((entry) => formFor(thread, entry));
      this.#behind = false;
      if (woken ? this.#key.runner.state.waking.length === 0 : entries.length + own.length === 0) return undefined;
      const ended = await Promise.all(
        entries.flatMap((entry) =>
          entry.result ? this.#key.forModel(entry.result).then((result) => ({ ...entry, result })) : [],
        ),
      );
      const carried = ended.filter(({ result }) => thread.results?.carries(result));
      const injected = ended.filter(({ result }) => !thread.results?.carries(result));
      if (injected.length > 0) {
        const delivery = this.#newDelivery(thread, injected);
        await records.openDeliveries([delivery]);
        await thread.results?.inject(
          injected.map(({ result }) => result),
          delivery.id,
        );
        await this.confirm(delivery.id);
        for (const hooks of request.hooks) hooks.injected?.(injected);
      }
      const messages = fitting(
        this.#key,
        entries.filter((entry) => entry.result === undefined),
        own,
      );
      const [said, late] = [messages, carried].map((some) => some[0] && this.#newDelivery(thread, some));
      const deliveries = [late, said].filter((delivery) => delivery !== undefined);
      await records.openDeliveries(deliveries, request.record);
      return {
        input: joinInputs([...messages.map(({ input }) => input), own]),
        receipt: said?.id,
        late: late && { results: carried.map(({ result }) => result), receipt: late.id },
        messages,
        warnings,
        deliveries,
      };
    });
  }

  /** Has a turn that was refused under `receipt` go with these messages in place of those. It gives their receipt. */
  exchange(turn: RunningTurn, receipt: string | undefined, messages: Message[]): Promise<string | undefined> {
    const records = this.#key.records;
    return this.inOrder(async () => {
      await records.closeDeliveries(closeByReceipt(records.deliveries, [receipt], false));
      if (messages.length === 0) return undefined;
      const delivery = Object.assign(this.#newDelivery(turn.thread, messages), { turn });
      await records.openDeliveries([delivery]);
      return delivery.id;
    });
  }

  /** The first entry that asked for a turn and is still there. */
  firstWaking(): Promise<InboxEntry | undefined> {
    return this.inOrder(async () => {
      const entries = await this.#waiting();
      const waking = new Set(this.#key.runner.state.waking);
      return entries.find(({ id }) => waking.has(id));
    });
  }

  /** The server has recorded some input: the entries that were sent under this receipt leave the inbox. */
  async confirm(receipt: string | undefined): Promise<void> {
    const { conversation, deliveries } = this.#key.records;
    const closed = closeByReceipt(deliveries, [receipt], true);
    if (!conversation || (closed.length === 0 && conversation.hasHistory)) return;
    const entries = this.#sent?.find(({ delivery }) => delivery === closed[0]?.delivery)?.entries;
    const also = entries && this.#key.runner.active?.hooks.flatMap(({ recorded }) => recorded?.(entries) ?? []);
    this.#key.records.update({ hasHistory: true });
    await this.#key.records.closeDeliveries(closed, undefined, also);
  }

  /** Asks an idle thread about the deliveries that a crash or an interrupt left open. What it lacks is sent again. */
  resolve(thread: Thread): Promise<void> {
    const records = this.#key.records;
    return this.inOrder(async () => {
      if (!records.conversation || this.#key.runner.active?.running?.steerable) return;
      const inbox = await records.inbox();
      const asked = records.deliveries;
      const unconfirmed = asked.map(({ id, entries, sentAt }) => {
        const entry = inbox.find((each) => each.id === entries[0]);
        const first = entry?.result ? undefined : (entry?.input[0] ?? "");
        return { receipt: id, sentAt, opening: typeof first === "object" ? "" : first?.toWellFormed() };
      });
      const found = (await thread.receipts?.resolve(unconfirmed).catch(unlessMissing)) ?? [];
      // What the thread could not save is not sent again while it is loaded, as the model has it.
      const decided = asked.filter(({ id, unsavedIn }) => unsavedIn !== thread || found.includes(id));
      await records.closeDeliveries(closeAsFound(records.deliveries, decided, found));
    });
  }

  /** The inbox. An entry that another process has sent, or that went with its conversation, wants no turn. */
  async #waiting(): Promise<InboxEntry[]> {
    const entries = await this.#key.records.inbox();
    const { waking } = this.#key.runner.state;
    const wakes = new Set(waking[0] && entries.filter(({ deliver }) => deliver === "wake").map(({ id }) => id));
    if (waking[0]) this.#key.runner.dispatch({ type: "wantNoTurn", entries: waking.filter((id) => !wakes.has(id)) });
    return entries;
  }

  /**
   * The entries that may go into a turn: those with its context, and those that ask nothing on anyone's behalf. Of the
   * others, each that cannot wait gets a turn of its own.
   */
  async #sortOut(entries: InboxEntry[], request: TurnRequest): Promise<InboxEntry[]> {
    if (entries.every(onlyInforms)) return entries;
    const context = request.storeContext();
    const mayGo = (entry: InboxEntry): boolean => onlyInforms(entry) || isSameContext(entry.context, context);
    const urgent = entries.filter((entry) => entry.deliver === "now" && !mayGo(entry));
    if (urgent.length > 0) {
      await this.#key.records.editEntries(
        urgent.map((entry) => ({ ...entry, deliver: "wake" })),
        [],
      );
      await this.#wantTurn(urgent.map(({ id }) => id));
    }
    return entries.filter(mayGo);
  }

  /** Has these entries start a turn: here or, if this process dies first, in another. */
  #wantTurn(entries: string[]): Promise<void> | undefined {
    this.#key.runner.dispatch({ type: "wantTurn", entries });
    return enlistAsWaker(this.#key.shared);
  }

  async #store(entries: InboxEntry[], also: Change[] = [], wasCounted = false): Promise<void> {
    const { maxInboxEntries } = this.#key.shared.limits;
    if (!wasCounted && (await this.#key.records.inboxSize()) + entries.length > maxInboxEntries) {
      const message = `the inbox holds at most ${maxInboxEntries} entries (limits.maxInboxEntries). Run a turn to drain it`;
      throw new AdapterError("LimitExceeded", message);
    }
    await this.#key.records.addEntries(entries, also);
  }

  /** Sends stored entries that cannot wait into the running turn, or has them start one. It never rejects. */
  async #passOn(added: InboxEntry[]): Promise<void> {
    const records = this.#key.records;
    const wakes = added.filter(({ deliver }) => deliver === "wake").map(({ id }) => id);
    if (wakes.length > 0) await this.#wantTurn(wakes);
    if (!this.#behind && added.every(({ deliver }) => deliver === "next")) return;
    const turn = this.#key.runner.active?.running;
    const wasBehind = this.#behind;
    this.#behind = true;
    if (!turn?.steerable || this.#key.runner.state.blocked) return;
    try {
      const sent = new Set(wasBehind ? records.deliveries.flatMap(({ entries }) => entries) : []);
      const urgent = (wasBehind ? await records.inbox() : added).filter(
        ({ id, deliver }) => deliver !== "next" && !sent.has(id),
      );
      for (const entry of await this.#sortOut(urgent, turn.request)) {
        if (!(await this.#sendInto(turn, formFor(turn.thread, entry)))) return;
        for (const { took } of turn.request.hooks) took?.([entry]);
      }
      this.#behind = false;
    } catch (err) {
      this.#key.shared.log("warn", { key: records.key, err }, "inbox entries wait for the next turn");
    }
  }

  async #sendInto(turn: RunningTurn, entry: InboxEntry): Promise<boolean> {
    const { thread } = turn;
    const delivery = this.#newDelivery(thread, [entry]);
    const result = entry.result && (await this.#key.forModel(entry.result));
    await this.#key.records.openDeliveries([delivery]);
    let refused = true;
    try {
      if (!turn.steerable) return false;
      let turnId: string | undefined;
      if (entry.result) turnId = await thread.results?.handIn(result ?? entry.result, delivery.id);
      else if (!(await thread.steer(turn.id, entry.input, delivery.id))) return false;
      // The delivery is tied to its turn only once the server has accepted it, as a turn's success proves no more.
      delivery.turn = turnId ?? turn;
      if (turnId !== undefined && turnId !== turn.id) turn.yieldTo(turnId);
      refused = false;
      turn.count(entry.result ? [result?.output ?? ""] : entry.input);
      return true;
    } catch (error) {
      // Without the server's answer, it may have the input all the same.
      refused = error instanceof AdapterError && (error.kind === "Server" || error.code === "inputRefused");
      throw error;
    } finally {
      if (refused) await this.#key.records.closeDeliveries([{ delivery, recorded: false }]).catch(ignore);
    }
  }

  #newDelivery(thread: Thread, entries: InboxEntry[]): OpenDelivery {
    const delivery = {
      id: randomUUID(),
      threadId: thread.id,
      entries: entries.map(({ id }) => id),
      sentAt: Date.now(),
    };
    this.#sent ??= [];
    this.#sent.push({ delivery, entries });
    return delivery;
  }
}
