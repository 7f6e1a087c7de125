// What clients, workflows and workers say to each other.

import type { ErrorKind } from "../../errors.js";
import type { ApprovalRequest, Decision, Input, TurnResult } from "../../index.js";

/** The workflow's type. */
export const WORKFLOW = "codexHostConversation";

/** What holds for one turn. All of it is JSON, and goes into the workflow's history. */
export interface MessageOptions {
  /** The turn's idempotency key: a repeat of it runs nothing. Random by default. */
  id?: string;
  /** Reaches the turn's tools and usage reports, and never the model. */
  context?: unknown;
  model?: string;
  reasoningEffort?: string;
  budget?: { modelCalls?: number; toolCalls?: number; tokens?: number };
  /** A JSON Schema for the answer, which comes back validated as `result.output`. */
  outputSchema?: Record<string, unknown>;
}

/** A request for one turn. A turn that is `woken` has been started by a job or an inbox entry, and is only followed. */
export type Message = MessageOptions & { id: string; input: Input; woken?: true };

/** An `AdapterError`, as data. */
export interface Failure {
  kind: ErrorKind;
  message: string;
  retryable: boolean;
  code?: string;
  text?: string;
}

/** What came of a message. */
export type Outcome = { result: TurnResult<unknown>; failure?: undefined } | { failure: Failure };

/** An outcome as a worker reports it, with the ids of the key's requests that still wait for a decision. */
export type Report = Outcome & { open?: string[] };

/** A decision on its way to the store. One that is `alone` is delivered without waiting for a turn. */
export type Verdict = { requestId: string; decision: Decision; reason?: string; alone?: boolean };

/** Something for the key's turn. A steer's `id` keeps it from arriving twice. */
export type Control = { steer: Input; id?: string } | { stop: true; alone: true } | Verdict;

/** The worker that runs a key's turns, and the terms on which it keeps it. */
export interface Placement {
  /** The task queue that only this worker polls. */
  worker: string;
  failoverMs: number;
  maxHistoryEvents: number;
}

/** What a key's workflow is doing. */
export interface ConversationStatus {
  /** The ids of the messages that have not settled. The first is running. */
  pending: string[];
  /** The requests that wait for a decision. One can outlive its turn and its worker. */
  approvals: ApprovalRequest[];
  /** The `id` of the worker that had the key last. */
  worker?: string;
}

/** The workflow's signals, each with its argument. */
export interface Signals {
  message: Message;
  control: Control;
  /** With `true`, a worker is told at once, and not only in the answer to a heartbeat. */
  interrupt: true | undefined;
  /** From a worker: the turn for this message waits for an approval. A woken turn brings its `options` along. */
  asked: { id: string; request: ApprovalRequest; deferred?: boolean; options?: MessageOptions };
  /** From a worker: the request with this id needs no answer any more. */
  withdrawn: string;
}

/** The workflow's one update. It carries a signal that may not fit, so that it can be refused before it is in the history. */
export const LARGE = "large";

/** The signal that the update `LARGE` carries. */
export type Large = { signal: "message"; value: Message } | { signal: "control"; value: Control };

/** The workflow's queries. */
export interface Queries {
  status(): ConversationStatus;
  outcome(id: string): Outcome | "pending" | "unknown";
}

/** What a worker does for workflows. `place` comes by the fleet's task queue, and the others by its own. */
export interface Activities {
  place(key: string): Promise<Placement>;
  turn(key: string, message: Message): Promise<Report>;
  /**
   * Hands over a control. It gives `"told"` if a running turn has taken a decision, so that no other is needed to tell
   * the model.
   */
  control(key: string, control: Control): Promise<"told" | undefined>;
}
