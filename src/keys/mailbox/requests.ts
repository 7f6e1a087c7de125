// What a process can ask of a key's owner, and what it gets back. All of it is JSON.

import type { TurnResult } from "../../conversations/events.js";
import type { HistoryPage, HistoryQuery } from "../../conversations/history.js";
import type { Parts, ReviewTarget } from "../../conversations/input.js";
import type { TurnOptions } from "../turn/turn.js";

/** A turn that another process wants. The owner gives that process the key if it can, and otherwise runs the turn. */
export interface TurnLetter {
  type: "turn";
  /** Names the turn in later requests. */
  id: string;
  input: Parts;
  options: Omit<TurnOptions, "signal">;
  review?: ReviewTarget;
  /** What the turn has that cannot be sent. Such a turn can run only where it was asked for. */
  uncarried?: string;
}

/** A request to a key's owner. */
export type Request =
  | TurnLetter
  | { type: "stop"; id: string }
  | { type: "steer"; id: string; input: Parts }
  | { type: "interrupt" }
  | { type: "cancelJob" | "removeEntry"; id: string }
  /** The store has a new decision, or an entry that cannot wait. */
  | { type: "catchUp" }
  /** The sender watches the key, so its events must go to the store. */
  | { type: "watch" }
  /** Only the server that runs a turn lists it as running. */
  | { type: "history"; query: HistoryQuery }
  /**
   * One of the adapter's methods, with its arguments. With `moves`, the sender would rather have the key. With
   * `uncarried`, which names what could not be sent, it must have the key.
   */
  | { type: "call"; method: string; args: unknown[]; moves?: boolean; uncarried?: string };

/** The reply to each type of request. */
export interface Replies {
  /** The log in the key's feed that has the turn's events, or the result of a turn that did not have to run. */
  turn: { turnId: string; log: string } | { result: TurnResult<unknown> };
  stop: undefined;
  steer: undefined;
  interrupt: undefined;
  cancelJob: boolean;
  removeEntry: boolean;
  catchUp: undefined;
  /** The log of the last turn that has ended. */
  watch: string | undefined;
  call: unknown;
  history: HistoryPage;
}
