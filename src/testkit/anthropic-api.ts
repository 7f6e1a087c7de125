// Anthropic's Messages API, for a scripted model.

import { type ApiMessage, type Block, blocksOf, textOf } from "../dialects/claude/messages.js";
import { ANSWER_TOOL } from "../dialects/claude/offer.js";
import type { ResponseEvent } from "./model-channels.js";
import type { InputItem } from "./model-request.js";
import { refusalOf } from "./model-rules.js";
import type { ModelApi } from "./vendor-model.js";

interface Posted {
  model: string;
  messages: ApiMessage[];
  system?: string | Block[];
  tools?: { name: string; description?: string; input_schema?: unknown }[];
}

/** How the agent opens a request for a summary, and a message that came during a run. */
const COMPACTION = /^CRITICAL: Respond with TEXT ONLY/m;
const STEER = /The user sent a new message while you were working:\n(.*?)\n\nThis is how Claude Code/gs;

/** Speaks the Messages API, and refuses what the real one would: a call with no result, and a result with no call. */
export const anthropicApi: ModelApi = (url, posted) => {
  const { messages, system, tools = [], ...rest } = posted as Posted;
  if (url.includes("count_tokens")) return { status: 200, json: { input_tokens: 10 } };
  const input = messages.flatMap(toItems);
  const isCompaction = COMPACTION.test(textOf(messages.findLast(({ role }) => role === "user")?.content));
  const body = {
    ...rest,
    instructions: textOf(system),
    input,
    tools: tools.map(({ input_schema: parameters, ...tool }) => ({ ...tool, type: "function", parameters })),
    ...(isCompaction && { client_metadata: { "x-codex-turn-metadata": '{"request_kind":"compaction"}' } }),
  };
  const message = refusalOf(body);
  if (message) return { status: 400, json: { type: "error", error: { type: "invalid_request_error", message } } };
  const hasSchema = tools.some(({ name }) => name === ANSWER_TOOL);
  return { body, write: writer(rest.model, isCompaction ? "summary" : hasSchema ? "schema" : undefined) };
};

function toItems({ role, content }: ApiMessage): InputItem[] {
  const said = (from: string | undefined, text: string): InputItem => ({
    type: "message",
    role: from,
    content: [{ type: from === "assistant" ? "output_text" : "input_text", text }],
  });
  return blocksOf(content).flatMap((block): InputItem[] => {
    const { type, id, name, input, tool_use_id, text } = block;
    if (type === "tool_use") return [{ type: "function_call", call_id: id, name, arguments: JSON.stringify(input) }];
    if (type === "tool_result") {
      const output = blocksOf(block.content).map((part) => toPart(part));
      return [{ type: "function_call_output", call_id: tool_use_id, output }];
    }
    if (type === "image") return [{ type: "message", role, content: [toPart(block)] }];
    if (text === undefined) return [];
    if (role !== "system" && !text.startsWith("<system-reminder>")) return [said(role, text)];
    const steers = Array.from(text.matchAll(STEER), ([, steer = ""]) => said("user", steer));
    return steers.length > 0 ? steers : [said("developer", text)];
  });
}

function toPart({ source, text }: Block): { type: string; text?: string; image_url?: string } {
  return source
    ? { type: "input_image", image_url: `data:${source.media_type};base64,${source.data}` }
    : { type: "input_text", text };
}

/** A message takes the `form` that the agent has asked for: a summary goes in tags, and JSON through the answer tool. */
function writer(model: string, form: "summary" | "schema" | undefined): (event: ResponseEvent) => string {
  let index = -1;
  let isOpen = false;
  let hasCalled = false;
  const sse = (type: string, members: object = {}): string =>
    `event: ${type}\ndata: ${JSON.stringify({ type, ...members })}\n\n`;
  const start = (block: object): string => {
    isOpen = true;
    return sse("content_block_start", { index: ++index, content_block: block });
  };
  const delta = (members: object): string => sse("content_block_delta", { index, delta: members });
  const stop = (): string => {
    isOpen = false;
    return sse("content_block_stop", { index });
  };
  const call = (id: string, name: string, json: string): string => {
    hasCalled = true;
    const opening = start({ type: "tool_use", id, name, input: {} });
    return opening + delta({ type: "input_json_delta", partial_json: json }) + stop();
  };
  const text = (piece: unknown): string =>
    (isOpen ? "" : start({ type: "text", text: "" })) + delta({ type: "text_delta", text: piece });

  return (event) => {
    const [item, response] = [Object(event.item), Object(event.response)];
    switch (event.type) {
      case "response.created": {
        const message = { id: response.id, type: "message", role: "assistant", model, content: [] };
        return sse("message_start", { message: { ...message, usage: { input_tokens: 0, output_tokens: 0 } } });
      }
      case "response.output_text.delta":
        return form ? "" : text(event.delta);
      case "response.reasoning_summary_text.delta": {
        const opening = isOpen ? "" : start({ type: "thinking", thinking: "", signature: "" });
        return opening + delta({ type: "thinking_delta", thinking: event.delta });
      }
      case "response.output_item.done": {
        if (item.type === "function_call") return call(item.call_id, item.name, item.arguments);
        if (item.type === "reasoning") return delta({ type: "signature_delta", signature: "scripted" }) + stop();
        const whole = textOf(item.content);
        if (form === "summary") return text(`<summary>${whole}</summary>`) + stop();
        if (form && whole.startsWith("{")) return call(`answer_${item.id}`, ANSWER_TOOL, whole);
        return (isOpen ? "" : text(whole)) + stop();
      }
      case "response.completed": {
        const { input_tokens = 0, output_tokens = 0, input_tokens_details: parts } = Object(response.usage);
        const { cached_tokens: read = 0, cache_write_tokens: written = 0 } = Object(parts);
        const usage = {
          input_tokens: input_tokens - read - written,
          output_tokens,
          cache_read_input_tokens: read,
          cache_creation_input_tokens: written,
        };
        const ending = sse("message_delta", { delta: { stop_reason: hasCalled ? "tool_use" : "end_turn" }, usage });
        return ending + sse("message_stop");
      }
      case "response.failed":
        return sse("error", { error: { type: "invalid_request_error", message: response.error.message } });
      default:
        return event.type.startsWith("response.") ? "" : sse(event.type, event);
    }
  };
}
