import type { AdapterError } from "../errors.js";
import type { MessageLabel, Progress, Review, Summary, ToolCall } from "./events.js";
import type { ToolAnswer } from "./input.js";
import type { Decision, Inquiry, Proposal, UserInputAnswer } from "./requests.js";
import type { Usage } from "./usage.js";

/** A request of the server's that a turn must answer. `encode` spells an answer for the wire. */
export type Ask = {
  id: number | string;
} /** A call `inCell` comes from one of the server's own cells, which is given the tool's JSON `value`. */ & (
  | {
      kind: "call";
      call: ToolCall;
      inCell?: boolean;
      /** Gives an error if the model has repeated that cell's id, or `"unknown"` if that cannot be told. */
      checkCell?(): Promise<AdapterError | "unknown" | undefined>;
      encode(answer: ToolAnswer, value?: unknown): unknown;
    }
  | { kind: "approval"; proposal: Proposal; encode(decision: Decision): unknown }
  | { kind: "inquiry"; inquiry: Inquiry; encode(answer: UserInputAnswer): unknown }
);

/** A request of the server's, as a dialect reads it. */
export type Request = { type: "request"; id: number | string; threadId?: string; turnId?: string } & (
  | { ask: Ask }
  /** A request with a flaw gets an error reply. A `malformed` one also fails the turn it names. */
  | { ask?: undefined; flaw: "unknown" | "malformed" | "misplaced"; message: string }
);

/** Our answer to a request of the server's: what an `Ask` has encoded, or why there is no such answer. */
export type Reply =
  { result: unknown } | { flaw: "unknown" | "malformed" | "misplaced" | "duplicate"; message: string };

/** How the server says a turn ended. `text` is its own word on the final answer. */
export type Ending =
  | ({ status: "completed" | "interrupted"; text?: string } & Pick<Summary, "runId" | "completionReason">)
  | { status: "failed"; error: AdapterError };

/** A notification of the server's, in our terms. With no `turnId` it is about whichever turn is running. */
export type Notice = { threadId: string; turnId?: string } & (
  | { type: "started"; turnId: string }
  /** The model has begun a message. One that it had begun before and not finished, it never will. */
  | { type: "opening"; itemId: string; phase: MessageLabel["phase"] }
  | { type: "text"; itemId?: string; delta: string }
  | { type: "message"; itemId?: string; text: string; phase: "commentary" | "final" | "plan" | "unknown" }
  /** A retry is `afterSilence` if the server gave up waiting for the model. */
  | { type: "progress"; event: Progress; afterSilence?: boolean }
  /** Some input is now in the thread's history: that which was sent under this receipt, if it had one. */
  | { type: "recorded"; receipt: string | undefined }
  /**
   * `last` is one model call; `total`, where given, is the thread's running total and overrules it.
   * `uncounted` tells of a model request that was cut short, and for which the server will give no counts.
   */
  | { type: "usage"; uncounted?: true; last?: Usage; total?: Usage; contextTokens?: number; contextWindow?: number }
  /** The agent has asked the user something, and works on without waiting for the answer. */
  | { type: "asked"; inquiry: Inquiry & { type: "questions" } }
  | { type: "verdict"; review: Review }
  | { type: "rerouted"; model: string }
  /** The turn seems to be over, and `ended` should follow. */
  | { type: "quiet"; error?: AdapterError }
  | { type: "ended"; ending: Ending }
  | { type: "spawned"; childId: string; model?: string }
  /** The server no longer waits for the answer to this request. */
  | { type: "withdrawn"; id: number | string }
  | { type: "unloaded" }
);

/** A notice without its `threadId`, for code that knows which thread it speaks of. */
export type Unaddressed<Each = Notice> = Each extends unknown ? Omit<Each, "threadId"> : never;

/** Anything the server says unasked. */
export type Signal = Notice | Request;
