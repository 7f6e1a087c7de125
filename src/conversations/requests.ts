/** A host's answer to a request for approval. `cancel` declines and ends the turn. */
export type Decision = "accept" | "acceptForSession" | "decline" | "cancel";

/** A decision, alone or with a `reason` that the model is told if it is no. */
export type ApprovalAnswer = Decision | { decision: Decision; reason?: string };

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
  | { type: "tool"; name: string; callId: string; arguments: unknown }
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
