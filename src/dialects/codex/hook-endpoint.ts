// The server's hooks can call an MCP tool, which costs no process. This is the least of an MCP server that takes
// those calls: on loopback, behind a token that only the child is told, with a tool that the model is not shown.

import { randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { VERSION } from "../../version.js";
import type { Config } from "../dialect.js";

/** The name of that tool. */
export const HOOK_TOOL = "hook";

/** Longer than any person takes, and within what a timer can count. */
export const HOOK_SECONDS = 2_000_000;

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
  let reached = false;
  const token = Buffer.from(`Bearer ${randomBytes(32).toString("hex")}`);

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
    const given = Buffer.from(request.headers.authorization ?? "");
    if (given.length !== token.length || !timingSafeEqual(given, token)) return response.writeHead(403).end();
    reached = true;
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, method, params } = Object(await json(request));
    if (id === undefined) return response.writeHead(202).end();
    const gone = new AbortController();
    response.once("close", () => response.writableEnded || gone.abort());
    const results: Record<string, () => unknown> = {
      initialize: () => ({
        protocolVersion: params.protocolVersion,
        capabilities: { tools: {} },
        serverInfo: { name: "codex-host", version: VERSION },
      }),
      "tools/list": () => ({
        tools: [{ name: HOOK_TOOL, inputSchema: { type: "object" }, _meta: { ui: { visibility: [] } } }],
      }),
      "tools/call": async () => ({
        content: [{ type: "text", text: JSON.stringify(await handle(params.arguments, gone.signal)) }],
      }),
    };
    const answer = Object.hasOwn(results, method)
      ? { result: await results[method]?.() }
      : { error: { code: -32601, message: "unknown method" } };
    return response
      .writeHead(200, { "content-type": "application/json" })
      .end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
  }

  const { createServer } = await import("node:http");
  const server = createServer(
    (request, response) => void serve(request, response).catch(() => response.writeHead(500).end()),
  );
  // Closing an idle connection could race the next hook, and block its action.
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
  return {
    entry: { url, required: true, tool_timeout_sec: HOOK_SECONDS, http_headers: { Authorization: String(token) } },
    wasReached: () => reached,
    close: () => server.close().closeAllConnections(),
  };
}
