import * as z from "zod";
import type { Item, MessageLabel } from "../../conversations/events.js";
import type { FileChange } from "../../conversations/requests.js";
import { defined } from "../../defined.js";
import { failureText, maybe, text } from "../wire.js";

const id = z.string().catch("");
const change = z
  .object({ path: z.string(), kind: maybe(z.object({ type: z.string(), move_path: text })), diff: text })
  .transform(
    ({ path, kind, diff }): FileChange =>
      defined({ path, kind: kind?.type ?? "update", diff: diff ?? "", movedTo: kind?.move_path }),
  );
const part = z.object({ type: z.string(), text, url: text, path: text });

const knownItem = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("userMessage"),
    id: text,
    startedAtMs: maybe(z.number()),
    clientId: text,
    content: maybe(z.array(part)),
  }),
  z.object({
    type: z.literal("agentMessage"),
    id: text,
    startedAtMs: maybe(z.number()),
    text: z.string(),
    phase: text,
    delivery: text,
    questions: maybe(z.array(z.object({ title: z.string(), options: maybe(z.array(z.string())) }))),
  }),
  z.object({ type: z.literal("plan"), id: text, startedAtMs: maybe(z.number()), text: z.string() }),
  z.object({ type: z.literal("enteredReviewMode") }),
  z.object({ type: z.literal("exitedReviewMode") }),
  z.object({ type: z.literal("reasoning"), id: text }),
  z.object({ type: z.literal("functionCallOutput"), id: text, output: z.union([z.string(), z.array(part)]) }),
  z.object({ type: z.literal("hookPrompt"), id: text, fragments: z.array(z.object({ text: z.string() })).catch([]) }),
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
    result: maybe(z.object({ content: z.array(part).catch([]), structuredContent: z.unknown().optional() })),
    error: maybe(z.object({ message: failureText })),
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

const KNOWN = new Set<string>(knownItem.options.map(({ shape }) => shape.type.value));
const otherItem = z
  .looseObject({ type: z.string().refine((type) => !KNOWN.has(type)) })
  .transform((raw) => ({ type: "other" as const, id: id.parse(raw.id), status: text.parse(raw.status), raw }));

/** Any item. One of a type that we know, and of a shape that we don't, fails to parse. */
export const itemShape = z.union([knownItem, otherItem]);

/** An item of the server's, as far as we read it. */
export type WireItem = z.output<typeof itemShape>;

/** Names an item across threads. Item ids come from the model, so two threads may use the same one. */
export function itemKey(threadId: string, itemId: string): string {
  return `${threadId} ${itemId}`;
}

/** Whether a message is commentary or the answer, if it says. */
export function phaseOf({ phase, delivery }: WireItem & { type: "agentMessage" }): MessageLabel["phase"] {
  // A message that the agent sends while it works calls itself final too.
  return phase === "commentary" ? phase : phase === "final_answer" && delivery !== "async" ? "final" : undefined;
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
    case "mcpToolCall": {
      const { id, server, tool, result, error } = item;
      const said = result?.content.flatMap((each) => each.text ?? []).join("\n");
      const output =
        error?.message ?? (said || (result?.structuredContent ? JSON.stringify(result.structuredContent) : said));
      return defined({ type: "tool", id, status, name: `mcp__${server}__${tool}`, arguments: item.arguments, output });
    }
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
    case "other":
      return { type: "other", id: item.id, status, raw: item.raw };
    default:
      return undefined;
  }
}

/** A status that we don't know is never taken for success. */
function endStatus(reported = "completed"): Item["status"] {
  return reported === "completed" || reported === "declined" ? reported : "failed";
}
