import type { Artifact, TurnResult } from "../conversations/events.js";
import type { Input } from "../conversations/input.js";
import type { Budget } from "../conversations/usage.js";
import type { Infer, Schema } from "./schema.js";

/** What a running tool is given beside its arguments. */
export interface ToolContext<Context = unknown> {
  /** Aborts when the turn stops, the job is cancelled, or the tool's time is up. */
  signal: AbortSignal;
  key: string;
  callId: string;
  /** The `exec` call whose cell made this one, if any. */
  parentId?: string;
  /** The host's own value for the turn that made the call. */
  context: Context;
  /** Shows the host live progress, as an `output` event. The model does not see it. */
  emitOutput(text: string): void;
  /** Notes something that the call made, in its `item` event and in the journal. */
  recordArtifact(artifact: Artifact): void;
  /** Waits for `onApproval`. It throws unless the request is accepted, so nothing after it runs. */
  requestPermission(reason?: string): Promise<true>;
  /**
   * Runs a turn on another key, such as a specialist with settings of its own, once that key is free. The turn has
   * this call's `context` and `signal`, and what it spends counts to this call's turn.
   */
  run<Given extends Schema | undefined = undefined>(
    key: string,
    input: Input,
    options?: RunOptions<Given>,
  ): Promise<TurnResult<Given extends undefined ? undefined : Infer<Given>>>;
}

/** What holds for a turn that a tool runs. */
export interface RunOptions<Given extends Schema | undefined = Schema | undefined> {
  model?: string;
  reasoningEffort?: string;
  outputSchema?: Given;
  /** This turn's own budget. The calling turn's budget applies too. */
  budget?: Budget;
}

/** One of the host's functions, offered to the model. */
export interface Tool<Arguments = unknown, Context = unknown> {
  /** Letters, digits, `_` and `-`; at most 128. */
  name: string;
  description: string;
  inputSchema: Schema;
  /**
   * Runs a call. It may return text, JSON, an image part, or an array with image parts in it. Without it, a call
   * is a `toolCall` event that the host answers.
   */
  execute?(args: Arguments, call: ToolContext<Context>): unknown;
  /** Acknowledge at once, and send the result later through the key's inbox. */
  background?: boolean;
  /** Let a background result start a turn when none is running. */
  wake?: boolean;
  /** Ask `onApproval` before every call. */
  needsApproval?: boolean;
  /** Keep the tool out of code-mode cells. */
  directOnly?: boolean;
  /** The tool's name inside cells, if it is not `name`. */
  cellName?: string;
  /** How long a call may run. There is no default. */
  timeoutMs?: number;
  /** How many calls of this tool may run at once, across all keys. */
  concurrency?: number;
}

/** Defines a tool, with the type of its arguments inferred from its schema. */
export function defineTool<Input extends Schema, Context = unknown>(
  tool: Tool<Infer<Input>, Context> & { inputSchema: Input },
): Tool<Infer<Input>, Context> {
  return tool;
}
