import PQueue from "p-queue";
import type { TurnResult } from "../conversations/events.js";
import type { Thread } from "../dialects/dialect.js";
import type { AdapterError } from "../errors.js";
import type { ConversationRecord, Delivery } from "../store/records.js";
import type { Change } from "../store/store.js";
import type { Link } from "./link.js";
import type { LiveTurn } from "./live-turn.js";
import type { Settings } from "./settings.js";
import type { Turn } from "./turn.js";

/** A key's thread, while the child has it loaded. */
export interface Loaded {
  link: Link;
  thread: Thread;
  settings: Settings;
}

/** A turn that has been accepted and has not settled: waiting, being prepared, or running. */
export interface Ticket {
  readonly idempotencyKey: string | undefined;
  /** Resolves with the turn once the server has named it. */
  readonly started: Promise<Turn<unknown>>;
  readonly result: Promise<TurnResult<unknown>>;
  /** Fails the turn, wherever it is. */
  abort(error: AdapterError): void;
}

/** The turn that has the key's thread. */
export interface Active {
  live: LiveTurn;
  turn: Turn<unknown>;
  ticket: Ticket;
  /** Resolves, and never rejects, once the turn has been booked and the thread is free. */
  over: Promise<void>;
}

/** A background call that is still running. */
export interface Job {
  id: string;
  key: string;
  callId: string;
  name: string;
  startedAt: number;
}

/** What an adapter holds in memory for one key. It is dropped when the key is idle and its thread unloaded. */
export class Conversation {
  readonly key: string;
  /** How many operations are using it. */
  users = 0;
  /** Whether this adapter owns the key in the store. Only then are `record` and `deliveries` known. */
  owned = false;
  record: ConversationRecord | undefined;
  loaded: Loaded | undefined;
  active: Active | undefined;
  tickets: Ticket[] = [];
  /** Inbox entries that are not known to be recorded, with the turn that was sent them or that the server named for them. */
  deliveries: (Delivery & { recorded?: true; turn?: LiveTurn | string })[] = [];
  /** What has happened and the store failed to take. It is written before the key's next operation. */
  unwritten: Change[] = [];
  /** Whether its thread is being resumed so that its history can be read. */
  catchingUp = false;
  /** Inbox entries that want a turn. */
  waking: string[] = [];
  /** Whether an inbox entry for the running turn came while it was starting. */
  urgent = false;
  jobs: (Job & { cancel(reason: "cancelled" | "dropped" | "closing"): Promise<void> })[] = [];
  /** Takes the next turn that the server starts, in place of `onTurn`. */
  claimant: ((loaded: Loaded, turnId: string) => void) | undefined;
  #lanes: Partial<Record<"thread" | "inbox", PQueue>> | undefined;

  constructor(key: string) {
    this.key = key;
  }

  /** Runs `work` after all earlier work in the same lane. Thread work may wait for inbox work, never the reverse. */
  inOrder<Result>(lane: "thread" | "inbox", work: () => Promise<Result>): Promise<Result> {
    this.#lanes ??= {};
    this.#lanes[lane] ??= new PQueue({ concurrency: 1 });
    return this.#lanes[lane].add(work);
  }

  /** Lets go of what only a key in use needs. */
  rest(): void {
    this.#lanes = undefined;
  }
}
