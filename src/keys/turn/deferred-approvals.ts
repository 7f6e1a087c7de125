// Requests for approval that wait in the store. Any process may add a decision, under a lock that only one gets.
// Only the key's owner acts on it: it answers the request if its turn still waits, and otherwise tells the model.

import { setImmediate } from "node:timers/promises";
import {
  type ApprovalRequest,
  actionOf,
  type Proposal,
  type Verdict,
  verdictOf,
} from "../../conversations/requests.js";
import { AdapterError } from "../../errors.js";
import type { RecordStore } from "../../store/record-store.js";
import type { ApprovalRecord, InboxEntry } from "../../store/records.js";
import { type Deferred, deferred, ignore, unlessAborted } from "../../waiting.js";
import { isSameContext } from "../contexts.js";
import { toNote } from "../inbox/notes.js";
import type { Key } from "../key.js";
import type { RunningTurn } from "./running-turn.js";

const MAX_ACTION_LENGTH = 20_000;

/** The deferred requests of all keys. */
export class DeferredApprovals {
  readonly #store: RecordStore;
  /** The requests that a turn of this adapter waits on. */
  readonly #waiting = new Map<string, Deferred<Verdict>>();
  /** The requests that are being stored. */
  readonly #arriving = new Map<string, Promise<unknown>>();

  constructor(store: RecordStore) {
    this.#store = store;
  }

  /** A stored request for the same action on the same behalf, which no turn waits on. */
  earlier({ parts, request }: RunningTurn, proposal: Proposal): ApprovalRecord | undefined {
    const action = parts.records.approvals[0] && actionOf(proposal);
    return parts.records.approvals.find(
      (open) =>
        !this.#waiting.has(open.request.id) &&
        actionOf(open.request) === action &&
        isSameContext(open.context, request.storeContext()),
    );
  }

  /** The requests that have no decision, a key's oldest first. */
  async pending(key: string | undefined): Promise<ApprovalRequest[]> {
    await this.#settle();
    const decided = new Set((await this.#store.rows("decision", key)).map(({ id }) => id));
    const open = await this.#store.scan("approval", key);
    return open.flatMap(({ id, record }) => (record.granted || decided.has(id) ? [] : record.request));
  }

  /** Stores a decision by `write`, if its request is pending and this is the first. It gives the request's key if so. */
  async decide(
    id: string,
    answer: unknown,
    write: (key: string, verdict: Verdict) => Promise<void>,
  ): Promise<string | undefined> {
    const store = this.#store;
    await this.#settle();
    const found = (await store.scan("approval")).find((row) => row.id === id);
    if (!found) return undefined;
    const { key, record } = found;
    const verdict = verdictOf(answer, record.request.decisions);
    if (!verdict)
      throw new AdapterError(
        "InvalidArgument",
        `that decision is not on offer. Choose from ${record.request.decisions.join(", ")}`,
      );
    return store.exclusively(`approval ${id}`, async () => {
      // The decision is read before the request, because the owner deletes both at once.
      if (await store.get("decision", key, id)) return undefined;
      const open = await store.get("approval", key, id);
      if (!open || open.granted) return undefined;
      await write(key, verdict);
      return key;
    });
  }

  /** Acts on the decisions for a key that this adapter owns. */
  async carryOut(key: Key): Promise<void> {
    const { runner, records, inbox } = key;
    for (const { id, record } of await this.#store.scan("decision", records.key)) {
      const { wake, ...verdict } = record;
      const open = records.approvals.find(({ request }) => request.id === id);
      const waiting = this.#waiting.get(id);
      const turn = runner.active?.running;
      if (!open) await records.closeApprovals([id]);
      else if (open.granted) continue;
      else if (waiting) waiting.resolve(verdict);
      // A turn that was picked up from another host asks again by itself.
      else if (!turn?.steerable || turn.id !== open.request.turnId) {
        const grant = verdict.decision.startsWith("accept") ? { ...open, granted: verdict.decision } : undefined;
        const deliver = wake && verdict.decision !== "cancel" ? "wake" : "now";
        const word: InboxEntry = { ...toNote(id, wordFor(open.request, verdict), deliver), context: open.context };
        const written = records.closeApprovals([id], grant, word);
        written.catch(ignore);
        const { request } = open;
        if (!grant) key.declined(request.turnId, request.type === "tool" ? request.callId : id, request);
        await inbox.report(
          () => word,
          () => written,
        );
      }
    }
  }

  /** A turn is over. Its requests that nothing waits on go with it, and so does a grant that the model has been told of and not used. */
  async endTurn({ records }: Key, turnId: string): Promise<void> {
    const untold = new Set((await records.inbox()).map(({ id }) => id));
    const over = records.approvals.filter(({ request, granted }) =>
      granted ? !untold.has(request.id) : request.turnId === turnId && !this.#waiting.has(request.id),
    );
    if (over.length > 0) await records.closeApprovals(over.map(({ request }) => request.id));
  }

  /** Withdraws all of a key's requests and grants, unless another process owns it. */
  async withdraw({ records, inbox, ownership }: Key): Promise<void> {
    if (!ownership.owned && (await this.#store.count("approval", records.key)) > 0) await ownership.own();
    const ids = ownership.owned ? records.approvals.map(({ request }) => request.id) : [];
    if (ids.length > 0) await records.closeApprovals(ids);
    for (const id of ids) await inbox.remove(id);
  }

  /** Has `handler` answer or defer, and waits for the verdict. It gives none for a request that outlives the turn. */
  async ask(
    turn: RunningTurn,
    request: ApprovalRequest,
    handler: () => Promise<Verdict | "defer">,
    signal: AbortSignal,
  ): Promise<Verdict | undefined> {
    const { records } = turn.parts;
    const { session } = turn;
    const { id } = request;
    const isStored = (): boolean => records.approvals.some((open) => open.request.id === id);
    const decided = deferred<Verdict>();
    const askedBefore = isStored();
    this.#waiting.set(id, decided);
    let verdict: Verdict | undefined;
    try {
      const earlier = askedBefore ? await this.#store.get("decision", records.key, id) : undefined;
      const answer = earlier ?? (await Promise.race([handler(), decided.promise]));
      if (answer === "defer" && !signal.aborted) {
        const storing = records.openApproval({ request, context: turn.request.storeContext() });
        this.#arriving.set(id, storing.catch(ignore));
        await storing.finally(() => this.#arriving.delete(id));
      }
      verdict = answer === "defer" ? await unlessAborted(decided.promise, signal) : answer;
      // An answer that cannot be sent must not use up the decision.
      while (session.outage) await unlessAborted(session.outage, signal);
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      this.#waiting.delete(id);
    }
    // A turn that was lost with its server or its host leaves its request, and any decision, to the next.
    if (signal.aborted && isStored() && !session.alive) return undefined;
    // The request is deleted before its action runs, so that no crash can have the action allowed again.
    if (isStored()) await records.closeApprovals([id]);
    return verdict ?? { decision: "decline" };
  }

  /** A host may hear of a request, from its event, a moment before it is stored. */
  async #settle(): Promise<void> {
    await setImmediate();
    await Promise.all(this.#arriving.values());
  }
}

function wordFor({ id, key, turnId, decisions, ...action }: ApprovalRequest, { decision, reason }: Verdict): string {
  return [
    "<approval_decision>",
    "An earlier turn was cut off while this request of yours waited for approval, so its action has not run:",
    JSON.stringify(action).slice(0, MAX_ACTION_LENGTH),
    decision.startsWith("accept")
      ? "It is now accepted. Do it again exactly as you asked, and go on with the task."
      : `It is declined${reason ? `: ${reason}` : ""}. Go on without it.`,
    "</approval_decision>",
  ].join("\n");
}
