// What an agent says of a tool call, in our terms.

import { resolve } from "node:path";
import type { Item } from "../../conversations/events.js";
import type { FileChange } from "../../conversations/requests.js";
import { defined } from "../../defined.js";
import { diffOf } from "../shared/items.js";
import type { ToolCallUpdate } from "./generated/protocol.js";

/** A call of one of the agent's own tools, as an item. Relative paths are from `cwd`. */
export function toItem(call: ToolCallUpdate, id: string, status: Item["status"], cwd: string): Item {
  const { kind, title, rawInput, rawOutput } = call;
  const output = status === "running" ? undefined : outputOf(call);
  if (kind === "execute") {
    const { command = title, workdir = "." } = Object(rawInput);
    const { exit } = Object(Object(rawOutput).metadata);
    const exitCode = typeof exit === "number" ? exit : undefined;
    const stage = { status: exitCode && status === "completed" ? ("failed" as const) : status, output, exitCode };
    return defined({ type: "command", id, command: String(command), cwd: resolve(cwd, String(workdir)), ...stage });
  }
  if (kind === "edit" || kind === "delete" || kind === "move")
    return { type: "fileChange", id, status, changes: changesOf(call, cwd) };
  const given = kind === "read" ? (rawInput ?? { path: call.locations?.[0]?.path }) : rawInput;
  const name = call.name ?? (kind && kind !== "other" ? kind : title) ?? "tool";
  return defined({ type: "tool", id, status, name, arguments: given, output });
}

/** Every file that a call names. */
export function pathsOf({ locations, content, rawInput }: ToolCallUpdate, cwd: string): string[] {
  // opencode has the files of a patch only in `files`.
  const inPatch = [Object(rawInput).files ?? []].flat().flatMap((file) => [file?.filePath, file?.movePath]);
  const named = [
    ...(locations ?? []).map(({ path }) => path),
    ...(content ?? []).map((each) => each.type === "diff" && each.path),
    ...inPatch,
  ];
  return [...new Set(named.flatMap((path) => (typeof path === "string" && path ? resolve(cwd, path) : [])))];
}

function changesOf(call: ToolCallUpdate, cwd: string): FileChange[] {
  const diffs = (call.content ?? []).filter((each) => each.type === "diff");
  return pathsOf(call, cwd).map((path) => {
    const found = diffs.find((each) => resolve(cwd, each.path) === path);
    const kind = call.kind === "delete" ? "delete" : found && !found.oldText ? "add" : "update";
    return {
      path,
      kind,
      diff: found ? diffOf(found.oldText, found.newText) : String(Object(call.rawInput).diff ?? ""),
    };
  });
}

/** The text that a call has given. */
export function outputOf({ content }: ToolCallUpdate): string {
  const blocks = (content ?? []).flatMap((each) => (each.type === "content" ? each.content : []));
  return blocks.flatMap((block) => (block.type === "text" ? block.text : [])).join("\n");
}
