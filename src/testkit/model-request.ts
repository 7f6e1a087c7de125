import type { IncomingHttpHeaders } from "node:http";

/** One request that the server sent to the scripted model. */
export interface ModelRequest {
  /** The Responses API body, as sent. */
  readonly body: { model: string; input: InputItem[]; tools?: DeclaredTool[]; [member: string]: unknown };
  readonly headers: IncomingHttpHeaders;
  /** The text of every user message, oldest first. The server adds some of its own, such as the environment. */
  readonly userTexts: string[];
  /** The newest user message, or "" when there is none. */
  readonly lastUserText: string;
  /** Every tool output in the thread's history, by call id. */
  readonly toolOutputs: Record<string, string>;
  /** The output that the history ends with. It is undefined on a turn's first request. */
  readonly lastToolOutput: string | undefined;
  /** The tools on offer, built-in ones included. */
  readonly toolNames: string[];
}

type Content = string | { type: string; text?: string }[];

interface InputItem {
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

/** Wraps a request body in views that are computed when read, so a benchmark doesn't pay for them. */
export function modelRequest(body: ModelRequest["body"], headers: IncomingHttpHeaders): ModelRequest {
  return {
    body,
    headers,
    get userTexts() {
      return body.input.filter(isFromUser).map((item) => textOf(item.content));
    },
    get lastUserText() {
      return textOf(body.input.findLast(isFromUser)?.content);
    },
    get toolOutputs() {
      return Object.fromEntries(body.input.filter(isToolOutput).map((item) => [item.call_id, textOf(item.output)]));
    },
    get lastToolOutput() {
      const last = body.input.at(-1);
      return last && isToolOutput(last) ? textOf(last.output) : undefined;
    },
    get toolNames() {
      return (body.tools ?? []).map((tool) => tool.name ?? tool.type);
    },
  };
}

function isFromUser(item: InputItem): boolean {
  return item.role === "user";
}

function isToolOutput(item: InputItem): boolean {
  return item.type === "function_call_output" || item.type === "custom_tool_call_output";
}

function textOf(content: Content = ""): string {
  return typeof content === "string" ? content : content.flatMap((part) => part.text ?? []).join("\n");
}
