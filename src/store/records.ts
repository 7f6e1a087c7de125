import type { Delivery } from "../conversations/deliveries.js";
import type { Artifact, Progress, Review, Summary, TurnResult } from "../conversations/events.js";
import type { HistoryItem, HistoryTurn } from "../conversations/history.js";
import type { LateResult, Parts } from "../conversations/input.js";
import type { ApprovalRequest, Verdict } from "../conversations/requests.js";
import type { Budget, Usage } from "../conversations/usage.js";
import type { ErrorKind } from "../errors.js";
import type { StoredError } from "./stored-error.js";

/** How full a conversation's context is. */
export interface ContextGauge {
  /** Our own count of what went in, in tokens. */
  estimate: number;
  /** The server's last reported count, less the estimate at that time. */
  correction: number;
  window?: number;
  /** Set while nothing has gone in since a compaction. */
  compacted?: boolean;
}

/** Where a thread lives. */
export interface ServerPlace {
  id: string;
  dialect: string;
  home?: string;
}

/** A key's thread. It holds no setting, only hashes of those that a thread cannot change. */
export interface ConversationRecord {
  /** Empty between a move to another server and the start of a thread there. */
  threadId: string;
  /** Absent in a record from before keys could name a server. */
  server?: ServerPlace;
  /** What the dialect needs to resume the thread. */
  memo?: string;
  fingerprint: Record<string, string>;
  /** Whether the server is known to have recorded anything. If not, a thread that cannot be resumed is no loss. */
  hasHistory: boolean;
  /** Threads that this conversation was migrated from, oldest first. Those of a fork's source are not its `own`. */
  formerThreads?: { id: string; own: boolean }[];
  /** A rewind that has begun and is not known to be over, with the turns that it drops, oldest first. */
  rewinding?: { turnIds: string[]; files: boolean; inbox?: boolean };
  total?: Usage;
  /** For a host that picks this turn up: the `position` of the last model call in `total`, by thread. */
  metered?: { turnId: string; positions: Record<string, number> };
  context: ContextGauge;
  updatedAt: number;
}

/** When an inbox entry is delivered: with the next turn, into the running one, or by starting one. */
export type Deliver = "next" | "now" | "wake";

/** A turn's `context` in the store: its JSON, or else the `name` under which one process has it in memory. */
export type StoredContext = { json: unknown; name?: undefined } | { name: string };

/** Something that waits to enter a thread's history. One that is `refused` is set aside by the next turn. */
export type InboxEntry = { id: string; deliver: Deliver; context?: StoredContext; at?: number; refused?: string } & (
  | { input: Parts; result?: undefined }
  | { result: LateResult }
);

/** A turn that has not settled. */
export interface TurnRecord {
  id: string;
  /** The server's name for the turn, once it has given one. */
  turnId?: string;
  idempotencyKey?: string;
  /** A hash of the input that goes with the idempotency key. */
  inputHash?: string;
  /** Set on one whose server outlives this host. */
  outlives?: true;
  /** The turn's own `budget`, `context` and `outputSchema`, for a host that picks it up. */
  budget?: Budget;
  context?: StoredContext;
  outputSchema?: { readonly [keyword: string]: unknown };
  /** Set on one that has settled here while its server was out of reach, and that may still be running there. */
  givenUp?: true;
  /** For one that a tool has run, the outermost turn that it works for. Its usage is reported as that turn's. */
  payer?: { key: string; turnId: string | undefined };
  toolStarted: boolean;
  startedAt: number;
}

/** A tool call, from just before it starts. */
export interface JournalEntry {
  id: string;
  turnId: string;
  callId: string;
  name: string;
  arguments: unknown;
  /** Set when `arguments` is only the start of their JSON. */
  clipped?: true;
  /** The `exec` call that made this one. */
  parentId?: string;
  background?: boolean;
  /** `unknown` means that it was cut off, and may or may not have had its effect. */
  status: "started" | "completed" | "failed" | "unknown";
  artifacts?: Artifact[];
  startedAt: number;
}

/** The work that was running when its host died or closed. None of it is run again. */
export interface Recovered {
  turns: ({ key: string } & Pick<TurnRecord, "turnId" | "idempotencyKey" | "toolStarted" | "startedAt">)[];
  /** Calls that may or may not have had their effect. */
  calls: ({ key: string } & Omit<JournalEntry, "id" | "status">)[];
}

/** A request that was deferred. One that is `granted` was accepted after its turn was gone, and allows its action once. */
export interface ApprovalRecord {
  request: ApprovalRequest;
  granted?: Verdict["decision"];
  /** The context of the turn that asked. A turn that goes on in its place has the same. */
  context?: StoredContext;
}

/** The states of a key's folder around one turn. One whose host died has no `after`. */
export interface Checkpoint {
  turnId: string;
  cwd: string;
  before: string;
  after?: string;
}

/** An item of a turn that the server's history lacks, or has with another status. */
export interface Unrecorded {
  turnId: string;
  item: Exclude<HistoryItem, { type: "note" }>;
  /** The ids of the last few items before it. Without them it goes at the turn's end. */
  after?: string[];
}

/** What the host has said of a conversation. */
export interface Description {
  title?: string;
  /** The host's own JSON. */
  data?: unknown;
}

/** What a repeat of an idempotency key gets. */
export type Remembered = { inputHash?: string } & (
  | { outcome: { status: "completed" | "interrupted"; summary: Summary & { output?: Review } } }
  | { failure: { kind: ErrorKind; message: string; code?: string } }
  /** The host died under the turn, and only the server can say how far it got. The next owner came at `foundAt`. */
  | { cutOff: TurnRecord; foundAt?: number }
);

/** A request to a key's owner from another process. The sender deletes it. */
export interface Letter {
  /** The sender's address. */
  from: string;
  request?: unknown;
  /** The address of the process that has begun to act on it. Nobody acts on it again. */
  takenBy?: string;
  reply?: { value?: unknown; error?: StoredError };
}

/** Consecutive events of one span of a turn's log: `event`, and then the deltas that followed it. */
export interface Run {
  span: number;
  offset: number;
  event: Progress;
  more: string[];
}

/** Some of a turn's events, for watchers in other processes. */
export interface Page {
  /** Names the turn's log. A turn that another host picks up gets a new one. */
  log: string;
  turnId: string;
  /** The oldest span that the log still has. */
  first: number;
  runs: Run[];
  end?: { result?: TurnResult<unknown>; error?: StoredError };
}

/** What the store has of a key's threads. Their text is in its `lines`. */
export interface StoredHistory {
  /** Names the server home that has had the key last. Only its copy may hold more than the store. */
  home: string;
  /** Oldest first. A thread that has recorded nothing is left out. */
  threads: { id: string; length: number; sha256: string }[];
  /** The home beside which the key's folder had files, when its last turn ended. */
  filesAt?: string;
}

/** Something that was sent to a key's thread, and that the stored history lacks. */
export type Unsaved = { delivery: Delivery; entries: InboxEntry[] } | UnsavedTurn;

/** A turn that the stored history lacks. */
export interface UnsavedTurn {
  said: string;
  startedAt: number;
  idempotencyKey?: string;
  /** Whether its commands could start before the store knew of them. */
  unguarded?: boolean;
  /** Set once it has ended. */
  answer?: string;
}

/** What one server home may have of a key. */
export interface Copy {
  threads: string[];
  /** The ids of its `repository` records. */
  repositories?: string[];
}

/** What is stored under each kind. Changing one of these shapes changes the format's version. */
export interface Records {
  conversation: ConversationRecord;
  inbox: InboxEntry;
  delivery: Delivery;
  turn: TurnRecord;
  /** Calls that have started and not ended. */
  launch: JournalEntry;
  /** Calls that have ended. */
  journal: JournalEntry;
  /** By idempotency key. It has nothing to do with the receipts that inbox entries are sent under. */
  receipt: Remembered;
  /** Inbox entries that the server refused, with its reason. No turn takes them. */
  aside: InboxEntry & { refused: string };
  /** Threads of conversations that were closed, which go when the key is deleted. A `spare` one may go sooner, and `fork` notes a fork that was begun. */
  closed: { id: string; spare?: true; fork?: { of: string; from: number; to: number } };
  /** A row for each member, so that two processes can set one each. */
  description: Description;
  /** Marks a conversation that is `rewinding`, so that an adapter finds it when it opens. */
  rewinding: Record<string, never>;
  /** Names the folder, under the server's home, that has a conversation's checkpoints. */
  repository: { id: string };
  /** The `repository` of a conversation that has ended, until its folders are deleted. It outlasts its key. */
  discarded: { id: string };
  checkpoint: Checkpoint;
  approval: ApprovalRecord;
  /** The answer to the `approval` with this id, from any process, until the key's owner has acted on it. */
  decision: Verdict & { wake: boolean };
  /** Inbox entries whose time has not come. */
  timed: InboxEntry & { at: number };
  /** The ids that the host has given to inbox entries. Each is taken once. */
  taken: Record<string, never>;
  /** By call id, tool results that were too long for the model. */
  result: { text: string };
  /** By turn id, the host's inbox entries that a turn took, for a rewind to give back. */
  took: { entries: InboxEntry[] };
  /** Usage reports that `onUsage` has not accepted yet. They outlast their key. */
  usage: { report: unknown };
  /** The turns that no server can list: those from before a move, and those of an agent that keeps no history. */
  past: HistoryTurn;
  /** The threads that a conversation has left on other servers. */
  left: { server: ServerPlace; threads: string[] };
  history: StoredHistory;
  /** What one write has added to the thread with this index. */
  lines: { thread: number; text: string };
  /** By the id of the delivery or the turn. */
  unsaved: Unsaved;
  /** By the home's name. */
  copy: Copy;
  /** The copies of deleted keys. These rows belong to a home and not to a key, and that home deletes them. */
  doomed: Copy;
  unrecorded: Unrecorded;
  /** Under the key whose tool has called it, a key that is waited for, and the address of the process that waits. */
  wait: { for: string; from: string };
  /** By address, the processes that have had an inbox entry to start a turn for. These rows belong to no key. */
  waker: Record<string, never>;
  mail: Letter;
  /** Under the id `head`, the numbers of the first page and of the next. Under its address, each process that watches. */
  feed: { first?: number; next?: number };
  page: Page;
}

/**
 * The kinds of record that go when a key is erased. Temporal workers write `outcome`, and only earlier releases wrote
 * the other untyped ones. The mailbox and the feed clear away their own.
 */
export const KINDS: (keyof Records | "snapshot" | "piece" | "events" | "outcome" | "nudge")[] = [
  "snapshot",
  "piece",
  "events",
  "outcome",
  "conversation",
  "inbox",
  "delivery",
  "turn",
  "launch",
  "journal",
  "receipt",
  "aside",
  "closed",
  "description",
  "rewinding",
  "repository",
  "checkpoint",
  "approval",
  "decision",
  "nudge",
  "history",
  "lines",
  "unsaved",
  "copy",
  "timed",
  "past",
  "left",
  "taken",
  "result",
  "took",
  "unrecorded",
  "wait",
];
