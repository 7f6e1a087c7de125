import type { ApprovalRequest, Decision, FileChange, UserInputRequest } from "./requests.js";
import type { Usage } from "./usage.js";

/** The model's call of a host tool. */
export interface ToolCall {
  callId: string;
  name: string;
  arguments: unknown;
}

/** Something that a tool made, recorded with its call. */
export interface Artifact {
  name: string;
  uri?: string;
  mediaType?: string;
  data?: unknown;
}

/** A piece of the agent's work. It is reported when it starts and again, under the same `id`, when it ends. */
export type Item = { id: string; status: "running" | "completed" | "failed" | "declined" } & (
  | { type: "command"; command: string; cwd?: string; output?: string; exitCode?: number }
  | { type: "fileChange"; changes: FileChange[] }
  | { type: "tool"; name: string; arguments?: unknown; output?: string; parentId?: string; artifacts?: Artifact[] }
  | { type: "subAgent"; action: string; threadIds: string[]; prompt?: string }
  | { type: "webSearch"; query: string }
  /** Work of a kind that has no type here, as the server reported it. */
  | { type: "other"; raw: { type: string; [member: string]: unknown } }
);

/** Whether an event is the start of work that the model asked for, and not word of a sub-agent's end. */
export function startsWork(event: Progress): boolean {
  if (event.type !== "item" || event.item.status !== "running") return false;
  return event.item.type !== "subAgent" || event.item.action !== "completed";
}

/** Which message some text belongs to, and whether that is commentary or the answer, as far as the server says. */
export interface MessageLabel {
  /** The message's `id` in `history`. */
  messageId?: string;
  phase?: "commentary" | "final";
}

/** Something that went wrong without failing the turn. */
export interface Warning {
  message: string;
  code?: string;
}

/** What happens during a turn. More types may be added. */
export type Progress =
  | ({ type: "text"; delta: string } & MessageLabel)
  /** A retry or a steer has cut this message off, and it is no part of the conversation. Take its text back. */
  | { type: "withdrawn"; messageId: string }
  | { type: "toolCall"; call: ToolCall }
  | { type: "reasoning"; delta: string }
  | { type: "item"; item: Item }
  /** Live output of the command or tool with this id. */
  | { type: "output"; itemId: string; delta: string }
  /** All of the turn's file changes so far, as a unified diff. */
  | { type: "diff"; diff: string }
  | { type: "plan"; explanation?: string; steps: { step: string; status: string }[] }
  /** What one model call spent. */
  | { type: "usage"; usage: Usage }
  | { type: "retry"; message: string; code?: string }
  | ({ type: "warning" } & Warning)
  | { type: "compaction"; status: "running" | "completed" }
  /** The agent has asked something and works on. `onUserInput` answers, or else the host can through the inbox. */
  | { type: "question"; request: UserInputRequest & { type: "questions" } }
  | { type: "approval"; request: ApprovalRequest }
  | { type: "decision"; requestId: string; decision: Decision };

/** What a turn's iterator yields. `done` is always the last. */
export type TurnEvent<Output = undefined> = Progress | { type: "done"; result: TurnResult<Output> };

/** What a turn that did not fail came to, whatever its status. */
export interface Summary {
  /** The final answers without commentary, with a blank line between them; if there is none, the joined deltas. */
  text: string;
  /** The turn's `warning` events, if it had any. */
  warnings?: Warning[];
  /** This turn's alone. */
  usage?: Usage;
  threadId: string;
  turnId: string;
  /** With the setting `checkpoints`, every file that changed in the key's folder while the turn ran. */
  changes?: FileChange[];
  /** The server's id for the run, where it has one. */
  runId?: string;
  /** Why the server ended the turn, where it says. `"wait_user"` means that `text` is a question. */
  completionReason?: string;
}

/** What a reviewer has found. */
export interface Review {
  /** Whether the reviewer takes the change to be right. */
  correct: boolean;
  /** `priority` goes from 0, the most serious, to 3. `path` is absolute, and lines count from 1. */
  findings: { title: string; body: string; priority: number; path: string; line: number; endLine: number }[];
}

/** How a turn ended. `output` is the answer, parsed and validated by the turn's `outputSchema`. */
export type TurnResult<Output = undefined> = Summary &
  ({ status: "completed"; output: Output } | { status: "interrupted" });
