/** Something that the agent is about to do. */
export type Call = { id: string } /** `cwd` is the folder that it runs in, where the server says. */ & (
  | { type: "command"; command: string; cwd?: string }
  | { type: "fileChange"; paths: string[] }
  /** One of the host's tools, an MCP server's, or another of the server's own. */
  | { type: "tool"; name: string; arguments: unknown }
);

/** What `beforeTool` may answer beside nothing. A command's `arguments` are `{ command }`. */
export type Ruling = { decline: string } | { arguments: unknown };

/** An action of one of the server's own tools, held until it is ruled on. */
export interface Action {
  threadId: string;
  /** A sub-agent's has its own. */
  turnId: string;
  call: Call;
  /** What a patch would do to each file. */
  changes?: { path: string; kind: string; diff: string }[];
  /** Aborts when the server no longer waits. */
  signal: AbortSignal;
}

/** How such an action ended. Undefined if it was cut off, and may or may not have had its effect. */
export type ActionEnd = { output: string; success: boolean } | undefined;

/** Whether an action may run, with what, and who hears of its end. */
export type Admission = { decline: string } | { arguments?: unknown; ended?(end: ActionEnd): Promise<void> };
