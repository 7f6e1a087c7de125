import { z } from "zod";
import type { Item } from "../../conversations/events.js";
import type { FileChange } from "../../conversations/requests.js";
import { defined } from "../../defined.js";
import { maybe, text } from "../wire.js";

const id = z.string().catch("");
const change = z
  .object({ path: z.string(), kind: maybe(z.object({ type: z.string(), move_path: text })), diff: text })
  .transform(
    ({ path, kind, diff }): FileChange =>
      defined({ path, kind: kind?.type ?? "update", diff: diff ?? "", movedTo: kind?.move_path }),
  );
const part = z.object({ type: z.string(), text, url: text, path: text });

/** The items that mean something to us. Any other fails to parse, and is passed over. */
export const itemShape = z.discriminatedUnion("type", [
  z.object({ type: z.literal("userMessage"), clientId: text, content: maybe(z.array(part)) }),
  z.object({ type: z.literal("agentMessage"), id: text, text: z.string(), phase: text }),
  z.object({ type: z.literal("functionCallOutput"), output: z.union([z.string(), z.array(part)]) }),
  z.object({ type: z.literal("contextCompaction") }),
  z.object({
    type: z.literal("commandExecution"),
    id,
    status: text,
    command: z.string().catch(""),
    cwd: text,
    aggregatedOutput: text,
    exitCode: maybe(z.number()),
  }),
  z.object({ type: z.literal("fileChange"), id, status: text, changes: z.array(change).catch([]) }),
  z.object({
    type: z.literal("mcpToolCall"),
    id,
    status: text,
    server: z.string(),
    tool: z.string(),
    arguments: z.unknown().optional(),
  }),
  z.object({
    type: z.literal("dynamicToolCall"),
    id,
    status: text,
    tool: z.string(),
    arguments: z.unknown().optional(),
    contentItems: maybe(z.array(part)),
  }),
  z.object({
    type: z.literal("collabAgentToolCall"),
    id,
    status: text,
    tool: z.string(),
    receiverThreadIds: z.array(z.string()).catch([]),
    prompt: text,
    model: text,
  }),
  z.object({ type: z.literal("subAgentActivity"), id, kind: z.string(), agentThreadId: z.string(), model: text }),
  z.object({ type: z.literal("webSearch"), id, query: z.string().catch("") }),
]);

/** An item of the server's, as far as we read it. */
export type WireItem = z.output<typeof itemShape>;

/** Names a file change across threads. Item ids come from the model, so two threads may use the same one. */
export function changeKey(threadId: string, itemId: string): string {
  return `${threadId} ${itemId}`;
}

/** The item as a piece of work, if it is one. */
export function toWork(item: WireItem, ended: boolean): Item | undefined {
  const reported = "status" in item ? item.status : undefined;
  const status = ended ? endStatus(reported) : "running";
  switch (item.type) {
    case "commandExecution": {
      const { id, command, cwd, aggregatedOutput: output, exitCode } = item;
      return defined({ type: "command", id, status, command, cwd, output, exitCode });
    }
    case "fileChange":
      return { type: "fileChange", id: item.id, status, changes: item.changes };
    case "mcpToolCall":
      return {
        type: "tool",
        id: item.id,
        status,
        name: `mcp__${item.server}__${item.tool}`,
        arguments: item.arguments,
      };
    case "dynamicToolCall": {
      const output = item.contentItems?.map((each) => each.text ?? "").join("");
      return defined({ type: "tool", id: item.id, status, name: item.tool, arguments: item.arguments, output });
    }
    case "collabAgentToolCall":
      return defined({
        type: "subAgent",
        id: item.id,
        status,
        action: item.tool,
        threadIds: item.receiverThreadIds,
        prompt: item.prompt,
      });
    case "subAgentActivity":
      return { type: "subAgent", id: item.id, status, action: item.kind, threadIds: [item.agentThreadId] };
    case "webSearch":
      return { type: "webSearch", id: item.id, status, query: item.query };
    default:
      return undefined;
  }
}

/** A status that we don't know is never taken for success. */
function endStatus(reported = "completed"): Item["status"] {
  return reported === "completed" || reported === "declined" ? reported : "failed";
}
