// Google's Gemini API, for a scripted model.

import type { ResponseEvent } from "./model-channels.js";
import type { InputItem } from "./model-request.js";
import { hostNames, said, sse } from "./vendor-items.js";
import type { ModelApi } from "./vendor-model.js";

interface Part {
  text?: string;
  thought?: boolean;
  inlineData?: { mimeType: string; data: string };
  functionCall?: { id?: string; name: string; args?: unknown };
  functionResponse?: { id?: string; response?: { output?: string; error?: string } };
}

interface Posted {
  contents: { role: string; parts: Part[] }[];
  systemInstruction?: { parts: Part[] };
  tools?: { functionDeclarations?: { name: string; parametersJsonSchema?: unknown }[] }[];
}

const names = hostNames("mcp_host_");

/** Only a streamed request is a turn's. The agent makes others to choose a model, and can do without them. */
export const geminiApi: ModelApi = (url, posted) => {
  if (url.includes("countTokens")) return { status: 200, json: { totalTokens: 10 } };
  if (!url.includes("streamGenerateContent")) return { status: 400, json: { error: { message: "not scripted" } } };
  const { contents, systemInstruction, tools = [] } = posted as Posted;
  const declared = tools.flatMap(({ functionDeclarations = [] }) => functionDeclarations);
  const body = {
    model: /models\/([^:]+)/.exec(url)?.[1] ?? "",
    instructions: systemInstruction?.parts.map(({ text }) => text).join("\n"),
    input: contents.flatMap(({ role, parts }) => parts.flatMap((part) => toItem(role, part))),
    tools: declared.map(({ name, parametersJsonSchema: parameters, ...tool }) => ({
      ...tool,
      type: "function",
      parameters,
      name: names.plain(name),
    })),
  };
  return { body, write: (event) => write(event, declared) };
};

function toItem(role: string, { text, thought, inlineData, functionCall, functionResponse }: Part): InputItem[] {
  if (functionCall) {
    const { id, name, args } = functionCall;
    return [{ type: "function_call", call_id: id, name: names.plain(name), arguments: JSON.stringify(args) }];
  }
  if (functionResponse) {
    const { id, response } = functionResponse;
    return [{ type: "function_call_output", call_id: id, output: response?.output ?? response?.error ?? "" }];
  }
  if (inlineData) return [said("user", { url: `data:${inlineData.mimeType};base64,${inlineData.data}` })];
  return text === undefined || thought ? [] : [said(role === "model" ? "assistant" : "user", text)];
}

function write(event: ResponseEvent, declared: { name: string }[]): string {
  const [item, response] = [Object(event.item), Object(event.response)];
  const part = (one: Part): string => sse({ candidates: [{ content: { role: "model", parts: [one] } }] });
  if (event.type === "response.output_text.delta") return part({ text: String(event.delta) });
  if (event.type === "response.output_item.done" && item.type === "reasoning")
    return part({ text: item.summary[0].text, thought: true });
  if (event.type === "response.output_item.done" && item.type === "function_call") {
    const name = names.offered(item.name, declared);
    return part({ functionCall: { id: item.call_id, name, args: JSON.parse(item.arguments) } });
  }
  if (event.type !== "response.completed") return "";
  const { input_tokens = 0, output_tokens = 0, input_tokens_details: parts } = Object(response.usage);
  return sse({
    candidates: [{ content: { role: "model", parts: [] }, finishReason: "STOP" }],
    usageMetadata: {
      promptTokenCount: input_tokens,
      candidatesTokenCount: output_tokens,
      cachedContentTokenCount: parts?.cached_tokens,
    },
  });
}
