// The chat completions API, for a scripted model.

import type { ResponseEvent } from "./model-channels.js";
import type { InputItem } from "./model-request.js";
import { refusalOf } from "./model-rules.js";
import { hostNames, said, sse } from "./vendor-items.js";
import type { ModelApi } from "./vendor-model.js";

interface Message {
  role: string;
  content?: string | null | { text?: string; image_url?: { url: string } }[];
  tool_calls?: { id: string; function: { name: string; arguments: string } }[];
  tool_call_id?: string;
}

interface Posted {
  model: string;
  messages: Message[];
  tools?: { function: { name: string } }[];
}

/** The API as an agent uses it that puts `prefix` before the names of the host's tools. */
export function chatApi(prefix: string): ModelApi {
  const names = hostNames(prefix);
  const toItems = ({ role, content, tool_calls: calls = [], tool_call_id: id }: Message): InputItem[] => {
    const parts =
      typeof content === "string" ? [content] : (content ?? []).map((part) => part.image_url ?? part.text ?? "");
    if (role === "tool") return [{ type: "function_call_output", call_id: id, output: parts.join("\n") }];
    return [
      ...parts.filter(Boolean).map((part) => said(role === "system" ? "developer" : role, part)),
      ...calls.map(({ id, function: called }) => ({
        type: "function_call",
        call_id: id,
        ...called,
        name: names.plain(called.name),
      })),
    ];
  };
  return (_, posted) => {
    const { model, messages, tools = [] } = posted as Posted;
    const declared = tools.map((tool) => tool.function);
    const body = {
      model,
      input: messages.flatMap(toItems),
      tools: declared.map((tool) => ({ ...tool, type: "function", name: names.plain(tool.name) })),
    };
    const message = refusalOf(body);
    if (message) return { status: 400, json: { error: { type: "invalid_request_error", message } } };
    return { body, write: writer(model, (name) => names.offered(name, declared)) };
  };
}

function writer(model: string, offered: (name: string) => string): (event: ResponseEvent) => string {
  let calls = 0;
  const chunk = (delta: object, finish_reason: string | null = null, usage?: object): string =>
    sse({
      id: "scripted",
      object: "chat.completion.chunk",
      created: 1,
      model,
      choices: [{ index: 0, delta, finish_reason }],
      usage,
    });
  return (event) => {
    const item = Object(event.item);
    if (event.type === "response.created") return chunk({ role: "assistant" });
    if (event.type === "response.output_text.delta") return chunk({ content: event.delta });
    if (event.type === "response.reasoning_summary_text.delta") return chunk({ reasoning_content: event.delta });
    if (event.type === "response.output_item.done" && item.type === "function_call") {
      const called = { name: offered(item.name), arguments: item.arguments };
      return chunk({ tool_calls: [{ index: calls++, id: item.call_id, type: "function", function: called }] });
    }
    if (event.type !== "response.completed") return "";
    const { input_tokens = 0, output_tokens = 0, input_tokens_details } = Object(Object(event.response).usage);
    const usage = {
      prompt_tokens: input_tokens,
      completion_tokens: output_tokens,
      total_tokens: input_tokens + output_tokens,
      prompt_tokens_details: input_tokens_details,
    };
    return `${chunk({}, calls > 0 ? "tool_calls" : "stop", usage)}data: [DONE]\n\n`;
  };
}
