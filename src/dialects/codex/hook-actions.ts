// What a hook says of one of the server's tools, in our terms.

import { resolve } from "node:path";
import * as z from "zod";
import type { Action, ActionEnd } from "../../conversations/actions.js";
import type { Item } from "../../conversations/events.js";
import type { ThreadSettings } from "../contract/settings.js";
import { reading, text } from "../wire.js";

/** A hook gets a tool's name with its namespace run into it. */
const NAMESPACE = /^(clock|collaboration|goals|message_user|multi_agent_v1|web)(?=[a-z])/;
const FILE_LINE = /^\s*\*\*\* (Add File|Update File|Delete File|Move to): (.*?)\s*$/;

/** Reads the input of a hook before or after a tool. */
export const readHook = reading(
  z.object({
    hook_event_name: z.enum(["PreToolUse", "PostToolUse"]),
    session_id: z.string(),
    turn_id: z.string(),
    tool_name: z.string(),
    tool_use_id: z.string(),
    cwd: text,
    tool_input: z.unknown(),
    tool_response: z.unknown().optional(),
  }),
);

/** The input of such a hook. */
export type ToolHook = ReturnType<typeof readHook>;

/** Whether the server reports this tool as an item, which then tells how it ended. */
export function hasItem(tool: string): boolean {
  return tool === "Bash" || tool === "apply_patch" || tool.startsWith("mcp__");
}

/** The action that a hook is about. */
export function actionOf(hook: ToolHook, settings: ThreadSettings): Omit<Action, "signal"> {
  const { session_id: threadId, turn_id: turnId, tool_name: tool, tool_use_id: id } = hook;
  return { threadId, turnId, ...describe(id, tool, hook.tool_input, hook.cwd ?? settings.cwd ?? "/") };
}

function describe(id: string, tool: string, input: unknown, cwd: string): Pick<Action, "call" | "changes"> {
  if (tool !== "Bash" && tool !== "apply_patch")
    return { call: { id, type: "tool", name: tool.replace(NAMESPACE, ""), arguments: input } };
  const command = z.string().parse(Object(input).command);
  if (tool === "Bash") return { call: { id, type: "command", command, cwd } };
  const paths: string[] = [];
  const changes: NonNullable<Action["changes"]> = [];
  for (const line of command.split("\n")) {
    const [, verb, file = ""] = FILE_LINE.exec(line) ?? [];
    const last = changes.at(-1);
    if (verb) paths.push(resolve(cwd, file));
    if (verb === "Move to") Object.assign(last ?? {}, { movedTo: resolve(cwd, file) });
    else if (verb) changes.push({ path: resolve(cwd, file), kind: verb.replace(" File", "").toLowerCase(), diff: "" });
    // As in the server's own items, a new file's `diff` is its content.
    else if (last?.kind === "add" && line.startsWith("+")) last.diff += `${line.slice(1)}\n`;
    else if (last && !line.startsWith("*** End")) last.diff += `${line}\n`;
  }
  return { call: { id, type: "fileChange", paths }, changes };
}

/** How an action ended, by its item. */
export function endOf(item: Item): ActionEnd {
  return { output: ("output" in item && item.output) || "", success: item.status === "completed" };
}
