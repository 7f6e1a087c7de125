// The host's tools are an MCP server on the child's own pipe.

import type { ToolAnswer } from "../../conversations/input.js";
import { READ_RESULT } from "../../tools/read-result.js";
import type { ThreadSettings } from "../dialect.js";
import type { McpMessage } from "./messages.js";
import { imageSource } from "./outgoing.js";

/** The name of that server. */
export const HOST_SERVER = "host";

/** How many bytes of a result the model is given at once. The agent would move a much longer one to a file. */
export const OUTPUT_LIMIT = 40_000;

/** Whether the model gets `READ_RESULT` beside the host's tools. */
export function offersReader({ tools }: ThreadSettings): boolean {
  return tools.length > 0 && !tools.some(({ name }) => name === READ_RESULT.name);
}

/** The result of any message to the server but a call. */
export function describe({ method, params }: McpMessage, settings: ThreadSettings): object {
  if (method === "initialize") {
    const serverInfo = { name: HOST_SERVER, version: "1" };
    return { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo };
  }
  if (method !== "tools/list") return {};
  const tools = [...settings.tools, ...(offersReader(settings) ? [READ_RESULT] : [])];
  return {
    tools: tools.map(({ name, description, inputSchema }) => ({
      name,
      description,
      // One schema with no `type` would make the agent drop the whole list.
      inputSchema: { ...Object(inputSchema), type: "object" },
      // Only with this hint do the calls of one response run side by side. It grants nothing.
      annotations: { readOnlyHint: true },
      _meta: { "anthropic/alwaysLoad": true, "anthropic/maxResultSizeChars": 2 * OUTPUT_LIMIT },
    })),
  };
}

/** A tool's answer as the result of its call. */
export function toCallResult({ success, output, images = [] }: ToolAnswer): object {
  const pictures = images.map((url) => {
    const source = imageSource(url);
    return source
      ? { type: "image", data: source.data, mimeType: source.media_type }
      : { type: "text", text: "[an image was left out, as it is not a data: URL]" };
  });
  return { content: [{ type: "text", text: output }, ...pictures], isError: !success };
}

/** A result as the response to the agent's control request. */
export function toResponse({ id = 0 }: McpMessage, result: unknown): object {
  return { mcp_response: { jsonrpc: "2.0", id, result } };
}
