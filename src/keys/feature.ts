// The points at which a feature attaches to a key. The core calls these, and imports no feature.

import type { Metered, Outcome } from "../conversations/effects.js";
import type { Item, Progress, ToolCall } from "../conversations/events.js";
import type { HistoryTurn } from "../conversations/history.js";
import type { LateResult, Parts, ToolAnswer } from "../conversations/input.js";
import type { ThreadSettings } from "../dialects/contract/settings.js";
import type { Supervisor } from "../servers/supervisor.js";
import type { InboxEntry, Remembered, TurnRecord } from "../store/records.js";
import type { Change } from "../store/store.js";
import type { AnswerFormat } from "../tools/answer-format.js";
import type { Invocation } from "../tools/dispatch.js";
import type { CallResult } from "../tools/results.js";
import type { Conclusion } from "./feed/event-log.js";
import type { Key } from "./key.js";
import type { Loaded } from "./thread.js";
import type { Asked, TurnRequest } from "./turn/request.js";
import type { RunningTurn } from "./turn/running-turn.js";

/** Something that keys do beside running turns. Features are called in the order in which they are listed. */
export interface Feature {
  /** This process has become the key's owner. Nothing else happens on the key until this resolves. */
  owned?(key: Key): Promise<void> | undefined;
  /** A turn or a task is about to begin, and has the key to itself. */
  beforeWork?(key: Key): Promise<void> | undefined;
  /** The key's thread is lost, or is on another server than `to`. This gives the conversation a new start on `to`. */
  move?(key: Key, to: Supervisor): Promise<void>;
  /** The key's thread is about to be loaded. This gives the settings to load it with. */
  loading?(key: Key, settings: ThreadSettings): Promise<ThreadSettings>;
  /** The turns that come before those of the key's threads, oldest first. */
  earlier?(key: Key): Promise<HistoryTurn[]>;
  /** A turn is asked for. A feature that knows its outcome without a place in the key's line gives that. */
  answer?(key: Key, asked: Asked): Promise<Conclusion> | undefined;
  /** A turn has been accepted, or the server has started one. */
  turn?(key: Key, request: TurnRequest): TurnHooks | undefined;
  /** A tool's result is on its way to the model. This may give the text that goes in its place. */
  result?(key: Key, result: LateResult): Promise<string> | undefined;
  /** The model has called a tool that the host does not have. A feature whose own tool that is gives the answer. */
  call?(key: Key, call: ToolCall): Promise<ToolAnswer> | undefined;
  /** The host has declined a piece of work before it began, so no `item` event tells of it. */
  declined?(key: Key, turnId: string, item: Item): void;
  /** Gives a page of the server's history with what this feature has to add. */
  history?(key: Key, turns: HistoryTurn[]): Promise<HistoryTurn[]>;
  /** What to store in the same write as a turn's end. */
  stores?(key: Key, record: TurnRecord, ending: Remembered): Change[];
  /** The server has reported usage while no turn was running. */
  metered?(key: Key, metered: Metered): void;
  /** `source` is being forked. This gives what to store for `target`, in the write that gives it its conversation. */
  forked?(source: Key, target: Key): Promise<Change[]>;
  /** A rewind has dropped these turns. This gives what to store in the write that ends the rewind. */
  rewound?(key: Key, turnIds: string[]): Promise<Change[]>;
  /** The key's conversation is being closed, deleted or replaced. This gives what to store in the write that does it. */
  discard?(key: Key): Change[] | Promise<Change[]>;
  /** That write is over, so what the conversation had outside the store may go. */
  erased?(key: Key): Promise<void>;
}

/** One feature's part in one turn, in the order of the turn's life. */
export interface TurnHooks {
  /** The turn has its key. If this gives an outcome, the turn does not run. */
  instead?(format: AnswerFormat | undefined): Promise<Conclusion | undefined>;
  /** The thread is loaded, and the turn is about to be sent. It is called again if the turn has had to wait since. */
  before?(loaded: Loaded, prelude: Progress[]): Promise<void> | undefined;
  /** The turn is on its way to the server. */
  sent?(turn: RunningTurn): void;
  /** The server has named the turn. The caller gets it once this resolves, and it must not reject. */
  named?(turn: RunningTurn): Promise<void> | void;
  /** Sees each event before the consumer does. */
  event?(event: Progress): void;
  /** These inbox entries go into the turn. */
  took?(entries: readonly InboxEntry[]): void;
  /** These results were put into the thread ahead of the turn, which could not carry them. */
  injected?(entries: readonly InboxEntry[]): void;
  /** The server has recorded these entries, and this gives what to store in the write that takes them from the inbox. */
  recorded?(entries: readonly InboxEntry[]): Change[];
  /** Input or a tool's result has entered the model's context. */
  entered?(parts: Parts): void;
  /** The model, or one of its sub-agents, has set a piece of work going. */
  work?(bySubAgent: boolean): void;
  /** A call is going to the host to answer. Its `toolCall` event is not among those that `event` sees. */
  handedOver?(call: ToolCall): void;
  /** Wraps the running of one of the host's tools. */
  around?(invocation: Invocation, run: () => Promise<CallResult>): Promise<CallResult>;
  metered?(metered: Metered): void;
  /** The agent is about to end the turn. A reason sends it back to work. This must not reject. */
  stopping?(turn: RunningTurn, signal: AbortSignal): Promise<string | undefined>;
  /** The agent has been sent back to work. */
  sentBack?(): void;
  /** The turn and its tools have ended. This may change the outcome before it is stored, and must not reject. */
  after?(turn: RunningTurn, outcome: Outcome): Promise<Outcome> | undefined;
  /** The caller has its outcome, whether or not the turn ever ran. */
  settled?(conclusion: Conclusion): void;
}
