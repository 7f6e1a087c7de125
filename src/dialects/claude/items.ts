import type { Item } from "../../conversations/events.js";
import { defined } from "../../defined.js";
import { diffOf } from "../shared/items.js";
import type { Block } from "./messages.js";

/** How far a use of a tool has come. `isNew` is for a file that did not exist. */
export type Stage = { status: Item["status"]; output?: string; cwd?: string; isNew?: boolean };

/** A use of a tool, in our terms. */
export function toItem(
  { id = "", name = "", input = {} }: Pick<Block, "id" | "name" | "input">,
  { status, output, cwd, isNew }: Stage,
): Item {
  if (name === "Bash") {
    const [head = "", code] = (status === "failed" && /^Exit code (\d+)\n?/.exec(output ?? "")) || [];
    const exitCode = status === "completed" ? 0 : code ? Number(code) : undefined;
    const command = String(input.command);
    return defined({ type: "command", id, status, command, cwd, output: output?.slice(head.length), exitCode });
  }
  if (name !== "Write" && name !== "Edit") return defined({ type: "tool", id, status, name, arguments: input, output });
  const diff = diffOf(input.old_string, input.new_string ?? input.content);
  const changes = [{ path: String(input.file_path), kind: isNew ? "add" : "update", diff }];
  return { type: "fileChange", id, status, changes };
}
