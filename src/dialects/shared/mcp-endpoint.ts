// The least of an MCP server, for a child to call back on: on loopback, behind a token that only that child is told.

import { randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { VERSION } from "../../version.js";

/** Answers one call. `signal` aborts when the child no longer waits. If it rejects, the child's request fails. */
export type CallHandler = (call: { name?: unknown; arguments?: unknown }, signal: AbortSignal) => Promise<object>;

/** An endpoint that is listening. */
export interface McpEndpoint {
  url: string;
  /** The value that the `Authorization` header must have. */
  authorization: string;
  wasReached(): boolean;
  close(): void;
}

/** HTTP clients give up on a response that is silent for a minute or so, and a call may wait for a person. */
const HEARTBEAT_MS = 20_000;

/** Starts listening, with these tools on offer. */
export async function openMcpEndpoint(tools: object[], handle: CallHandler): Promise<McpEndpoint> {
  let reached = false;
  const token = Buffer.from(`Bearer ${randomBytes(32).toString("hex")}`);
  const open = new Map<unknown, AbortController>();

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
    const given = Buffer.from(request.headers.authorization ?? "");
    if (given.length !== token.length || !timingSafeEqual(given, token)) return response.writeHead(403).end();
    reached = true;
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, method, params } = Object(await json(request));
    if (method === "notifications/cancelled") open.get(params?.requestId)?.abort();
    if (id === undefined) return response.writeHead(202).end();
    const gone = new AbortController();
    open.set(id, gone);
    response.setHeader("content-type", "application/json");
    const heartbeat = setInterval(() => response.write(" "), HEARTBEAT_MS).unref();
    response.once("close", () => {
      clearInterval(heartbeat);
      if (open.get(id) === gone) open.delete(id);
      if (!response.writableEnded) gone.abort();
    });
    const results: Record<string, () => unknown> = {
      initialize: () => ({
        protocolVersion: params.protocolVersion,
        capabilities: { tools: {} },
        serverInfo: { name: "codex-host", version: VERSION },
      }),
      ping: () => ({}),
      "tools/list": () => ({ tools }),
      "tools/call": () => handle(Object(params), gone.signal),
    };
    const answer = Object.hasOwn(results, method)
      ? { result: await results[method]?.() }
      : { error: { code: -32601, message: "unknown method" } };
    clearInterval(heartbeat);
    return response.end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
  }

  const { createServer } = await import("node:http");
  const server = createServer((request, response) =>
    serve(request, response).catch(() => (response.headersSent ? response.destroy() : response.writeHead(500).end())),
  );
  // Closing an idle connection could race the next call, and fail it.
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/`,
    authorization: String(token),
    wasReached: () => reached,
    close: () => server.close().closeAllConnections(),
  };
}
