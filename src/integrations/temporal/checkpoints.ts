// A key's history lives in one worker's CODEX_HOME. The shared store has what another needs to go on: the snapshot
// from the end of the last turn, the turn begun since, and the inbox entries that the snapshot may lack.

import type { Adapter, Change, Input, Snapshot, StoreSession } from "../../index.js";
import { seal, unseal } from "../../store/envelope.js";
import type { Message } from "./messages.js";

/** A turn that began after the last snapshot. */
export interface Unsaved {
  id: string;
  input: Input;
  startedAt: number;
  /** Set once the worker that began it is gone, and its part of the history with it. */
  lost?: boolean;
}

/** Whose copy of a key's history is the true one. */
interface Head {
  worker: string;
  unsaved?: Unsaved;
}

const KIND = "snapshot";
/** The version of these rows, which each of them carries. */
const FORMAT = 1;
const HEAD = "head";
const HISTORY = "history";
const ENTRY = "inbox/";

/** The change that keeps a copy of a new inbox entry, since a turn that is lost takes what it drained with it. */
export function copyOfEntry(change: Change): Change[] {
  return change.op === "put" && change.kind === "inbox" ? [put(change.key, ENTRY + change.id, change.value)] : [];
}

/** Moves histories between one worker and the shared store. The caller of `begin` and `save` owns the key. */
export class Checkpoints {
  readonly #adapter: Adapter;
  readonly #session: StoreSession;
  readonly #worker: string;

  constructor(adapter: Adapter, session: StoreSession, worker: string) {
    this.#adapter = adapter;
    this.#session = session;
    this.#worker = worker;
  }

  /** The worker that began the key's last turn. */
  async lastWorker(key: string): Promise<string | undefined> {
    return (await this.#read<Head>(key, HEAD))?.worker;
  }

  /** Brings this worker's copy up to date. It gives the turn that the copy lacks, if one was lost. */
  async restore(key: string): Promise<Unsaved | undefined> {
    const head = await this.#read<Head>(key, HEAD);
    // A worker's id is new at each start, so a copy from before a restart is never trusted.
    const moved = head !== undefined && head.worker !== this.#worker;
    if (!(await this.#exists(key))) {
      // The conversation was closed, and its snapshot must not bring it back.
      await this.#session.write([{ op: "delete", kind: KIND, key, id: HISTORY }]);
    } else if (moved) {
      await this.#refillInbox(key);
      const snapshot = await this.#read<Snapshot>(key, HISTORY);
      if (snapshot) await this.#adapter.importConversation(key, snapshot, { replace: true });
      // The first turn was lost, and only its worker had the thread.
      else await this.#adapter.closeConversation(key);
    } else if (!head) {
      // The conversation is older than the fleet. This fails, and changes nothing, unless its thread is here.
      await this.save(key);
    }
    return head?.unsaved && (moved || head.unsaved.lost) ? { ...head.unsaved, lost: true } : undefined;
  }

  /** Notes that a turn is about to start here. `lost` is its earlier attempt. */
  async begin(key: string, { id, input }: Message, lost: Unsaved | undefined): Promise<void> {
    const head: Head = { worker: this.#worker, unsaved: lost ?? { id, input, startedAt: Date.now() } };
    await this.#session.write([put(key, HEAD, head), ...(await this.#copiesOfInbox(key))]);
  }

  /** Stores the key's history as it now is. */
  async save(key: string): Promise<void> {
    const history = (await this.#exists(key)) ? [put(key, HISTORY, await this.#adapter.exportConversation(key))] : [];
    await this.#session.write([
      { op: "trim", kind: KIND, key, keep: 0 },
      put(key, HEAD, { worker: this.#worker } satisfies Head),
      ...history,
      ...(await this.#copiesOfInbox(key)),
    ]);
  }

  async #exists(key: string): Promise<boolean> {
    return (await this.#session.count("conversation", key)) > 0;
  }

  /** Other processes add entries too, and make no copy. */
  async #copiesOfInbox(key: string): Promise<Change[]> {
    return (await this.#session.list("inbox", key)).map(({ id, value }) => put(key, ENTRY + id, value));
  }

  async #refillInbox(key: string): Promise<void> {
    const changes = (await this.#copies(key)).flatMap(({ id, value }): Change[] => [
      // Deleted first, so that entries which are still there keep their order among the others.
      { op: "delete", kind: "inbox", key, id },
      { op: "put", kind: "inbox", key, id, value },
    ]);
    await this.#session.write(changes);
  }

  async #copies(key: string): Promise<{ id: string; value: string }[]> {
    const rows = (await this.#session.list(KIND, key)).filter(({ id }) => id.startsWith(ENTRY));
    return rows.map(({ id, value }) => ({ id: id.slice(ENTRY.length), value: decode<string>(key, value) }));
  }

  async #read<Value>(key: string, id: string): Promise<Value | undefined> {
    const value = await this.#session.get(KIND, key, id);
    return value === undefined ? undefined : decode(key, value);
  }
}

function put(key: string, id: string, value: unknown): Change {
  return { op: "put", kind: KIND, key, id, value: seal(FORMAT, value) };
}

function decode<Value>(key: string, text: string): Value {
  return unseal(text, FORMAT, { kind: KIND, key }, (value) => value != null);
}
