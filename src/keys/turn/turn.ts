import type { TurnEvent, TurnResult } from "../../conversations/events.js";
import type { Input } from "../../conversations/input.js";
import type { Budget } from "../../conversations/usage.js";
import type { Schema } from "../../tools/schema.js";

/** One turn of a conversation. It settles exactly once; a failure throws from the iterator and rejects `result()`. */
export interface Turn<Output = undefined> extends AsyncIterable<TurnEvent<Output>>, AsyncDisposable {
  readonly key: string;
  readonly id: string;
  /** Answers a `toolCall` event, and resolves once the answer is written. */
  respond(callId: string, result: { success: boolean; output: string }): Promise<void>;
  /** Adds input to this turn. It rejects if the turn is over; input that an interrupt cuts off waits in the inbox. */
  steer(input: Input): Promise<void>;
  /** Stops the turn, and resolves once it has settled. Harmless after its end. */
  interrupt(): Promise<void>;
  /** How the turn ended. With no iterator taken, it discards the events and answers `toolCall`s as failed. */
  result(): Promise<TurnResult<Output>>;
}

/** What holds for one turn. */
export interface TurnOptions<Context = unknown> {
  /** Interrupts the turn, or takes it out of the queue, and rejects it with `Interrupted`. */
  signal?: AbortSignal;
  /** The host's own value. It reaches this turn's tools, approvals and usage reports, and never the model. */
  context?: Context;
  /** What to do when the key has a turn already: reject with `Busy` (the default), or wait in line. */
  whenBusy?: "reject" | "queue";
  /** For this turn only. */
  model?: string;
  /** For this turn only. */
  reasoningEffort?: string;
  /** `"plan"` has the agent look and change nothing, for this turn only. Its plan is the result's `text`. */
  mode?: "default" | "plan";
  /** Asks for a JSON answer, and gives it, validated, as `result.output`. */
  outputSchema?: Schema;
  /** What this turn may use. Each member takes the place of the key's own. */
  budget?: Budget;
  /** A repeat of this on the same key gets the first turn's result, and runs nothing. */
  idempotencyKey?: string;
}

/** What holds for a review. */
export type ReviewOptions<Context = unknown> = Pick<
  TurnOptions<Context>,
  "signal" | "context" | "whenBusy" | "budget" | "idempotencyKey"
>;
