import type { AdapterError } from "../errors.js";
import type { Progress, Review, Summary } from "./events.js";
import type { Inquiry } from "./requests.js";
import type { Ask } from "./signals.js";
import type { Usage } from "./usage.js";

/** How a turn settles. */
export type Outcome =
  /** `lastAnswer` is set where the summary's text has several. */
  | { status: "completed" | "interrupted"; summary: Summary & { output?: Review }; lastAnswer?: string }
  | { status: "failed"; error: AdapterError };

/** One usage report of the server's, less what earlier ones had counted. */
export interface Metered {
  threadId: string;
  turnId: string | undefined;
  spent: Usage | undefined;
  /** The thread's total of input tokens with this call, which tells it from the turn's other calls. */
  position?: number;
  /** Set for a model request that was cut short, and for which the server gives no counts. */
  uncounted?: true;
  /** Set when a sub-agent spent it. */
  subAgent: { model: string | undefined } | undefined;
  contextTokens: number | undefined;
  contextWindow: number | undefined;
}

/** What must happen to one turn. */
export type TurnEffect<Turn> = { turn: Turn } & (
  | { type: "emit"; event: Progress }
  | { type: "ask"; ask: Ask }
  | { type: "withdraw"; ask: Ask }
  | { type: "recorded"; receipt: string | undefined }
  | { type: "asked"; inquiry: Inquiry & { type: "questions" } }
  /** One of the turn's sub-agents has started a piece of work. */
  | { type: "delegated" }
  | { type: "rerouted"; model: string }
  /** The turn is being stopped: abort its tools. With an `error` its outcome is already decided. */
  | { type: "abort"; error: AdapterError | undefined }
  | { type: "interrupt" }
  /** If the turn has not ended after a short grace, ask the server about it. */
  | { type: "verify"; error: AdapterError | undefined }
  | { type: "settle"; outcome: Outcome }
);

/** What the state machine wants done. `Owner` and `Turn` are the caller's own handles. */
export type Effect<Owner, Turn> =
  | TurnEffect<Turn>
  /** Answer in the negative: a failed call, a declined approval. */
  | { type: "refuse"; ask: Ask; routed: boolean }
  /** Answer with an error. */
  | { type: "reject"; id: number | string; flaw: "unknown" | "malformed" | "misplaced" | "duplicate"; message: string }
  /** The server started a turn by itself: `begin` and `confirm` it before the next signal. */
  | { type: "adopt"; owner: Owner; threadId: string; turnId: string }
  /** A turn that we gave up on has started after all. */
  | { type: "halt"; owner: Owner; turnId: string }
  | { type: "usage"; owner: Owner; metered: Metered }
  /** Whether the thread has commands or sub-agents at work, with or without a turn. */
  | { type: "leftovers"; owner: Owner; running: boolean }
  | { type: "unloaded"; owner: Owner };
