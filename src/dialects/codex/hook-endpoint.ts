// The server's hooks can call an MCP tool, which costs no process. The tool is one that the model is not shown.

import type { Config } from "../contract/settings.js";
import { openMcpEndpoint } from "../shared/mcp-endpoint.js";
import { HOOK_SECONDS, HOOK_TOOL } from "./hook-definitions.js";

/**
 * Answers one hook. `signal` aborts when the server no longer waits. If it rejects, the action is blocked.
 * A hook is `late` if it was called while this host was not connected.
 */
export type HookHandler = (input: unknown, signal: AbortSignal, late?: boolean) => Promise<object>;

/** Where a server's hooks call. `entry` is the MCP server's entry for a thread's config. */
export interface HookEndpoint {
  readonly entry: Config;
  wasReached(): boolean;
  close(): void;
}

/** Starts listening. */
export async function openHookEndpoint(handle: HookHandler): Promise<HookEndpoint> {
  const tool = { name: HOOK_TOOL, inputSchema: { type: "object" }, _meta: { ui: { visibility: [] } } };
  const { url, authorization, wasReached, close } = await openMcpEndpoint([tool], async (call, signal) => ({
    content: [{ type: "text", text: JSON.stringify(await handle(call.arguments, signal)) }],
  }));
  const entry = { url, required: true, tool_timeout_sec: HOOK_SECONDS, http_headers: { Authorization: authorization } };
  return { entry, wasReached, close };
}
