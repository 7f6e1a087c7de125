import type { Item } from "./events.js";
import type { Proposal } from "./requests.js";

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
  /** Set if an earlier host has let it run, so that only its end is left to hear of. */
  admitted?: true;
  /** Aborts when the server no longer waits. */
  signal: AbortSignal;
}

/** How such an action ended. Undefined if it was cut off, and may or may not have had its effect. */
export type ActionEnd = { output: string; success: boolean } | undefined;

/** Whether an action may run, with what, and who hears of its end. */
export type Admission = { decline: string } | { arguments?: unknown; ended?(end: ActionEnd): Promise<void> };

/** The item for a call or a request that was declined. A request for permissions is no piece of work. */
export function declinedItem(id: string, work: Call | Proposal): Item | undefined {
  const declined = { id, status: "declined" as const };
  if (work.type === "permissions") return undefined;
  if (work.type === "command") return { ...declined, type: "command", command: work.command };
  if (work.type === "tool") return { ...declined, type: "tool", name: work.name, arguments: work.arguments };
  const changes = "changes" in work ? work.changes : work.paths.map((path) => ({ path, kind: "update", diff: "" }));
  return { ...declined, type: "fileChange", changes };
}
