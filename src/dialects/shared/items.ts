// Uses of an agent's own tools, where it is we who put them to the host.

import type { Call } from "../../conversations/actions.js";
import type { Item } from "../../conversations/events.js";
import type { Decision } from "../../conversations/requests.js";
import { defined } from "../../defined.js";

/** What the host may decide about one. */
export const DECISIONS: Decision[] = ["accept", "decline", "cancel"];

/** An item as `beforeTool` sees it. */
export function toCall(item: Item): Call {
  const { id } = item;
  if (item.type === "command") return defined({ type: "command", id, command: item.command, cwd: item.cwd });
  if (item.type === "fileChange") return { type: "fileChange", id, paths: item.changes.map(({ path }) => path) };
  const { name, arguments: given } = item as Item & { type: "tool" };
  return { type: "tool", id, name, arguments: given };
}

/** One hunk that replaces a text by another. */
export function diffOf(before: unknown, after: unknown): string {
  return `@@\n${marked("-", before)}${marked("+", after)}`;
}

function marked(sign: string, text: unknown): string {
  const lines = typeof text === "string" && text !== "" ? text.replace(/\n$/, "").split("\n") : [];
  return lines.map((line) => `${sign}${line}\n`).join("");
}
