import type { IncomingHttpHeaders } from "node:http";

/** One request that the server sent to the scripted model. */
export interface ModelRequest {
  /** The Responses API body. `input` is the whole history, also where a WebSocket carried only the new items. */
  readonly body: { model: string; input: InputItem[]; tools?: DeclaredTool[]; [member: string]: unknown };
  readonly headers: IncomingHttpHeaders;
  /**
   * The text of every user message, oldest first. The server adds some, such as the environment and summaries, and
   * a sub-agent's task counts as one.
   */
  readonly userTexts: string[];
  /** The newest user message, or "" when there is none. */
  readonly lastUserText: string;
  /** Every tool output in the thread's history, by call id. */
  readonly toolOutputs: Record<string, string>;
  /** The output that the history ends with. It is undefined on a turn's first request. */
  readonly lastToolOutput: string | undefined;
  /** The tools on offer, directly or in the server's cells, built-in ones included. */
  readonly toolNames: string[];
  /** Whether the server asks for a summary of the history, and not for an answer. */
  readonly isCompaction: boolean;
}

type Content = string | { type: string; text?: string; encrypted_content?: string }[];

/** One item of a request's history. */
export interface InputItem {
  type?: string;
  role?: string;
  content?: Content;
  call_id?: string;
  output?: Content;
  [member: string]: unknown;
}

interface DeclaredTool {
  type: string;
  name?: string;
  [member: string]: unknown;
}

/** A tool that the model can call directly. */
export interface OfferedTool {
  type: string;
  name: string;
  namespace: string | undefined;
  description: string;
}

/** What the server puts before the output of a cell that ran to its end. */
const CELL_HEADER = /^Script completed\nWall time .*\nOutput:\n\n?/;

/** How the server opens a list of the tools and namespaces that a thread has lost. */
const WITHDRAWAL = /^The following (tools|namespaces) are no longer available/;

/** Wraps a request body in views that are computed when read, so a benchmark doesn't pay for them. */
export function modelRequest(body: ModelRequest["body"], headers: IncomingHttpHeaders): ModelRequest {
  return {
    body,
    headers,
    get userTexts() {
      return body.input.filter(isFromUser).map(userText);
    },
    get lastUserText() {
      return userText(body.input.findLast(isFromUser) ?? {});
    },
    get toolOutputs() {
      return Object.fromEntries(body.input.filter(isToolOutput).map((item) => [item.call_id, outputText(item)]));
    },
    get lastToolOutput() {
      // After an output the server may add a note of its own, or a sub-agent's report.
      const last = body.input.findLast((item) =>
        item.type === "agent_message" ? isFromUser(item) : item.role !== "developer",
      );
      return last && isToolOutput(last) ? outputText(last) : undefined;
    },
    get toolNames() {
      const offered = offeredTools(body);
      const inCells = offered.find(isCellTool)?.description.matchAll(/^### `(\w+)`(?: \(`([\w-]+)`\))?/gm) ?? [];
      return [
        ...new Set([
          ...offered.map(({ name }) => name),
          ...Array.from(inCells, ([, identifier = "", name]) => name ?? identifier),
        ]),
      ];
    },
    get isCompaction() {
      const metadata = Object(body.client_metadata)["x-codex-turn-metadata"] ?? headers["x-codex-turn-metadata"];
      return wantsCompactionItem(body) || String(metadata).includes('"request_kind":"compaction"');
    },
  };
}

/** The tools that the model can call directly. Newer models get them, and changes to them, as items of the history. */
export function offeredTools({ tools = [], input }: ModelRequest["body"]): OfferedTool[] {
  const offered = new Map<string, OfferedTool>();
  const add = ({ type, name = type, description = "", tools }: DeclaredTool, namespace = "functions"): void => {
    if (type === "namespace") for (const inner of tools as DeclaredTool[]) add(inner, name);
    else {
      const own = namespace === "functions" ? undefined : namespace;
      offered.set(`${namespace}.${name} ${type}`, { type, name, namespace: own, description: String(description) });
    }
  };
  for (const tool of tools) add(tool);
  for (const item of input.filter(({ role }) => role === "developer")) {
    if (item.type === "additional_tools") for (const tool of item.tools as DeclaredTool[]) add(tool);
    const said = textOf(item.content);
    for (const [, gone] of WITHDRAWAL.test(said) ? said.matchAll(/^- (\S+)$/gm) : [])
      for (const id of offered.keys()) if (id.startsWith(`${gone}.`) || id.startsWith(`${gone} `)) offered.delete(id);
  }
  return [...offered.values()];
}

/** Whether this is the server's own `exec`, which runs a cell of JavaScript. */
export function isCellTool({ type, name }: OfferedTool): boolean {
  return type === "custom" && name === "exec";
}

/** Whether the request is a remote compaction, whose answer is one item that only the provider can read. */
export function wantsCompactionItem({ input }: ModelRequest["body"]): boolean {
  return input.at(-1)?.type === "compaction_trigger";
}

/** The item that answers a remote compaction. Base64 stands in for the provider's encryption. */
export function compactionItem(summary: string): InputItem {
  return { type: "compaction", encrypted_content: Buffer.from(summary).toString("base64") };
}

/** Whether an item is what a tool gave back. */
export function isToolOutput(item: InputItem): boolean {
  return item.type === "function_call_output" || item.type === "custom_tool_call_output";
}

function isFromUser(item: InputItem): boolean {
  return item.role === "user" || item.type === "compaction" || taskIn(item) !== undefined;
}

/** What one agent has asked of another. */
function taskIn({ type, content }: InputItem): string | undefined {
  return type === "agent_message" && Array.isArray(content) ? content.at(-1)?.encrypted_content : undefined;
}

function userText(item: InputItem): string {
  return item.type === "compaction"
    ? Buffer.from(String(item.encrypted_content), "base64").toString()
    : (taskIn(item) ?? textOf(item.content));
}

function outputText(item: InputItem): string {
  const text = textOf(item.output);
  return item.type === "custom_tool_call_output" ? text.replace(CELL_HEADER, "") : text;
}

function textOf(content: Content = ""): string {
  return typeof content === "string" ? content : content.flatMap((part) => part.text ?? []).join("\n");
}
