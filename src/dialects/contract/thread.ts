// What a dialect does with one loaded thread, and the groups of capabilities that it may add.

import type { LateResult, Parts, ReviewTarget } from "../../conversations/input.js";
import type { Ending, Notice } from "../../conversations/signals.js";
import type { Requester } from "../../rpc/connection.js";

/** What holds for one turn only. */
export interface TurnSettings {
  model?: string;
  reasoningEffort?: string;
  mode?: "default" | "plan";
  outputSchema?: Record<string, unknown>;
  /** The host's own members for the request. */
  extra?: object;
  /** Late results that go before the input, under a receipt of their own. Each is one that the thread `carries`. */
  late?: { results: LateResult[]; receipt: string };
}

/** Input that was sent under a receipt, and of which a crash left open whether the server recorded it. */
export interface UnconfirmedDelivery {
  receipt: string;
  /** The text that the message began with. A late result has none. */
  opening: string | undefined;
  sentAt: number;
}

/** Which turn to look for: by its id or, if the server has not named it to us, by a receipt of its input. */
export interface TurnQuery {
  turnId: string | undefined;
  receipts: readonly string[];
}

/** What a turn has done so far, as the notices that would have said so. It was `lost` if its server died under it. */
export type Rejoined = { turnId: string; notices: Notice[]; last: Notice | undefined } | "absent" | "lost";

/** A thread that is loaded in a server. A capability that the dialect lacks is absent. */
export interface Thread {
  readonly id: string;
  /** The key's own model, where the server says. */
  readonly model: string | undefined;
  /** What `resumeThread` wants back. It is stored, so it holds no secret. */
  readonly memo: string | undefined;
  /** Whether it was made by an earlier release or for another model, and lacks something that `reviseThread` gives. */
  readonly isOutdated?: boolean;
  /**
   * Calls `named` with the turn's id before any later signal. Where the agent has no ids, the dialect makes one up.
   * A `recorded` notice quotes the `receipt`.
   */
  startTurn(
    input: Parts,
    receipt: string | undefined,
    settings: TurnSettings,
    named: (turnId: string) => void,
  ): Promise<void>;
  /** False if that turn is over, or takes no more input. The input then waits for the next turn. */
  steer(turnId: string, input: Parts, receipt: string): Promise<boolean>;
  /** `refused` means that the turn has not begun yet, or has just ended. */
  interrupt(turnId: string): Promise<"stopped" | "stopping" | "refused">;
  /** How a turn ended, or nothing if it is still running. */
  inspect(turnId: string): Promise<Ending | undefined>;
  unload(): Promise<void>;

  /** Starts a review, as `startTurn` does a turn. */
  startReview?(target: ReviewTarget, named: (turnId: string) => void): Promise<void>;
  /** Has the server start a turn with this input once that turn completes. False if that turn is over. */
  followUp?(turnId: string, input: Parts): Promise<boolean>;
  /** Asks for a compaction, which the server then runs as a turn of its own. */
  compact?(): Promise<void>;
  readonly results?: ToolResults;
  readonly receipts?: Receipts;
  readonly leftovers?: Leftovers;
  readonly rejoining?: Rejoining;
  readonly editing?: Editing;
}

/** How the results of the host's tools reach the model. Every dialect that has host tools has this. */
export interface ToolResults {
  /** How many bytes of a tool's output reach this model. The server cuts the rest without a word. */
  outputLimit(model: string | undefined): Promise<number> | undefined;
  /** Whether the model has the tool `READ_RESULT`, for a result that is longer than that. */
  readonly offersReader: boolean;
  /** Whether `startTurn` can take this late result. One that it can is not lost to a compaction before the turn. */
  carries(result: LateResult): boolean;
  /** Puts late results into the history of an idle thread. They are recorded when it resolves. */
  inject(results: LateResult[], receipt: string): Promise<void>;
  /** Hands a late result to the running turn, and gives the id of the turn that took it: a new one, if that had ended. */
  handIn(result: LateResult, receipt: string): Promise<string>;
}

/** How to learn, after a crash or an interrupt, which input a thread has recorded. */
export interface Receipts {
  /** Whether a turn that is cut short may have recorded input without a `recorded` notice, which `resolve` finds. */
  readonly recordsSilently: boolean;
  /** The receipts of those deliveries that are in the thread's history. The others can then be sent again. */
  resolve(deliveries: UnconfirmedDelivery[]): Promise<string[]>;
}

/** How to end the commands and sub-agents that outlive their turn. */
export interface Leftovers {
  /** Ends the commands that an interrupted turn left running. */
  endCommands(): Promise<void>;
  /** Stops whatever this thread or one of its sub-agents is doing, commands included. */
  halt(threadId: string): Promise<void>;
}

/** How to find a turn that ran on without us, on a server that outlives its connections. */
export interface Rejoining {
  /** Whether the thread had a turn running when it was loaded. */
  readonly wasAtWork: boolean;
  /** Listens to the thread again, by way of `through` if given, and finds the turn. */
  rejoin(query: TurnQuery, through?: Requester): Promise<Rejoined>;
  /** Listens to a sub-agent again if it is at work, and says whether it is. */
  rejoinSubAgent(threadId: string): Promise<boolean>;
}

/** How to change what a thread remembers. */
export interface Editing {
  /** Drops a turn and all after it from the history. Afterwards the thread must be loaded afresh. */
  revert(turnId: string): Promise<void>;
}
