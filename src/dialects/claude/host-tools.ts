// The host's tools are an MCP server on the child's own pipe.

import type { ToolCall } from "../../conversations/events.js";
import type { ThreadSettings } from "../contract/settings.js";
import { HOST_SERVER, OUTPUT_LIMIT, offeredTools } from "../shared/host-tools.js";
import type { McpMessage } from "./messages.js";

/** The result of any message to the server but a call. */
export function describe({ method, params }: McpMessage, settings: ThreadSettings): object {
  if (method === "initialize") {
    const serverInfo = { name: HOST_SERVER, version: "1" };
    return { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo };
  }
  if (method !== "tools/list") return {};
  return {
    tools: offeredTools(settings).map((tool) => ({
      ...tool,
      // Only with this hint do the calls of one response run side by side. It grants nothing.
      annotations: { readOnlyHint: true },
      _meta: { "anthropic/alwaysLoad": true, "anthropic/maxResultSizeChars": 2 * OUTPUT_LIMIT },
    })),
  };
}

/** The call in a `tools/call` message. */
export function callIn({ params }: McpMessage): ToolCall {
  const { name = "", arguments: given = {}, _meta } = params ?? {};
  const callId = _meta?.["claudecode/toolUseId"];
  if (typeof callId !== "string") throw new Error(`a call of ${name} has no id`);
  return { callId, name, arguments: given };
}

/** A result as the response to the agent's control request. */
export function toResponse({ id = 0 }: McpMessage, result: unknown): object {
  return { mcp_response: { jsonrpc: "2.0", id, result } };
}
