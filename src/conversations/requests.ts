import { canonical } from "../defined.js";

/** A host's answer to a request for approval. `cancel` declines and ends the turn. */
export type Decision = "accept" | "acceptForSession" | "decline" | "cancel";

/** A decision, alone or with a `reason` that the model is told if it is no. */
export type ApprovalAnswer = Decision | { decision: Decision; reason?: string };

/** What `onApproval` may answer. `"defer"` leaves the request open for `decide`. */
export type ApprovalReply = ApprovalAnswer | "defer";

/** One file that the agent changes. */
export interface FileChange {
  path: string;
  /** `add`, `update` or `delete`. */
  kind: string;
  diff: string;
  /** Where an updated file ends up, if it is also moved. */
  movedTo?: string;
}

/** What would be done if a request were accepted. */
export type Proposal = { reason?: string; decisions: Decision[] } & (
  | {
      type: "command";
      command: string;
      cwd?: string;
      /** What the command would get beyond the sandbox. */
      permissions?: Record<string, unknown>;
      /** The host that it wants to reach. */
      network?: { host: string; protocol?: string };
    }
  | { type: "fileChange"; changes: FileChange[]; grantRoot?: string }
  | { type: "permissions"; permissions: Record<string, unknown> }
  | {
      type: "tool";
      name: string;
      callId: string;
      arguments: unknown;
      /** Set if the tool is of an MCP server in the app-server's own config. */
      server?: string;
    }
);

/** Whose request it is. `id` is unique across keys, children and restarts. */
interface Origin {
  id: string;
  key: string;
  turnId: string;
}

/** A request for approval: plain data, safe to send to a UI. */
export type ApprovalRequest = Origin & Proposal;

/** What the agent or one of its MCP servers wants to know. */
export type Inquiry =
  | {
      type: "questions";
      questions: { id: string; question: string; header?: string; secret: boolean; options: string[] }[];
    }
  | { type: "elicitation"; server: string; message: string; schema?: unknown; url?: string };

/** A request for the user's input: plain data, safe to send to a UI. */
export type UserInputRequest = Origin & Inquiry;

/** Answers by question id, or an elicitation's form content. `"decline"` gives none. */
export type UserInputAnswer = Record<string, unknown> | "decline";

/** A decision that was on offer, with the reason for a no. */
export interface Verdict {
  decision: Decision;
  reason?: string;
}

/** What an answer comes to among the decisions on offer. Nothing if it is none of them. */
export function verdictOf(answer: unknown, offered: readonly Decision[]): Verdict | undefined {
  const { decision: given = answer, reason, ...others } = typeof answer === "string" ? {} : Object(answer);
  // Such as `{ decision: "accept", decline: "no" }`, which says both.
  if (Object.keys(others).length > 0 && given !== "decline" && given !== "cancel") return undefined;
  // Anything can be refused, and the turn ended with it.
  if (given === "decline" || given === "cancel")
    return typeof reason === "string" && reason ? { decision: given, reason } : { decision: given };
  // Where a standing approval is not on offer, the host has still said yes to this one.
  const decision = offered.find((each) => each === given) ?? (given === "acceptForSession" && "accept");
  return decision && offered.includes(decision) ? { decision } : undefined;
}

/** What a request would allow, as a text that is the same when the model asks for the same again. */
export function actionOf(request: Proposal & Partial<Origin>): string {
  const { id, key, turnId, decisions, reason, callId, ...action } = { callId: undefined, ...request };
  // A tool that asks as it runs says in its reason what for. Any other reason is the model's own wording.
  return canonical(request.type === "tool" ? { ...action, reason } : action);
}
