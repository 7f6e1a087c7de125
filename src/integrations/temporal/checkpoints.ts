// A key's history lives in one worker's CODEX_HOME. The shared store has what another needs to go on: the snapshot
// from the end of the last turn, the turn begun since, and the inbox entries that the snapshot may lack.

import { internals } from "../../adapter/adapter.js";
import { pack } from "../../features/snapshots/snapshot.js";
import type { Adapter, Change, Input, Snapshot, StoreSession } from "../../index.js";
import type { KeyRecords } from "../../keys/records.js";
import { seal, unseal } from "../../store/envelope.js";
import type { Message } from "./messages.js";
import { dropHistory, readHistory, writeHistory } from "./stored-history.js";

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
      await this.#session.write(dropHistory(key));
    } else if (moved) {
      await this.#ask(key, (records) => records.restoreInbox());
      const snapshot = (await readHistory(this.#session, key)) ?? blank(this.#adapter.server.dialect);
      await this.#adapter.importConversation(key, snapshot, { replace: true });
    } else if (!head) {
      // The conversation is older than the fleet. This fails, and changes nothing, unless its thread is here.
      await this.save(key);
    }
    return head?.unsaved && (moved || head.unsaved.lost) ? { ...head.unsaved, lost: true } : undefined;
  }

  /** Notes that a turn is about to start here. `lost` is its earlier attempt. */
  async begin(key: string, { id, input }: Message, lost: Unsaved | undefined): Promise<void> {
    await this.#ask(key, (records) => records.copyInbox());
    const head: Head = { worker: this.#worker, unsaved: lost ?? { id, input, startedAt: Date.now() } };
    await this.#session.write([put(key, HEAD, head)]);
  }

  /** Stores the key's history as it now is. */
  async save(key: string): Promise<void> {
    const history = (await this.#exists(key))
      ? await writeHistory(this.#session, key, await this.#adapter.exportConversation(key))
      : dropHistory(key);
    await this.#session.write([
      { op: "trim", kind: KIND, key, keep: 0 },
      put(key, HEAD, { worker: this.#worker } satisfies Head),
      ...history,
    ]);
  }

  #exists(key: string): Promise<boolean> {
    return this.#ask(key, (records) => records.hasConversation());
  }

  /** The key's own records are the adapter's to read and write. */
  #ask<Result>(key: string, work: (records: KeyRecords) => Promise<Result>): Promise<Result> {
    return internals.partsOf(this.#adapter).keys.use(key, ({ inbox, records }) => inbox.inOrder(() => work(records)));
  }

  async #read<Value>(key: string, id: string): Promise<Value | undefined> {
    const value = await this.#session.get(KIND, key, id);
    return value === undefined ? undefined : decode(key, value);
  }
}

/** What a key whose first turn was lost goes back to. Closing its conversation would withdraw its approvals too. */
function blank(dialect: string): Snapshot {
  const context = { estimate: 0, correction: 0 };
  const conversation = { threadId: "none", fingerprint: {}, hasHistory: false, context, updatedAt: 0 };
  return pack({ dialect, conversation, threads: [], records: [] });
}

function put(key: string, id: string, value: unknown): Change {
  return { op: "put", kind: KIND, key, id, value: seal(FORMAT, value) };
}

function decode<Value>(key: string, text: string): Value {
  return unseal(text, FORMAT, { kind: KIND, key }, (value) => value != null);
}
