// The server quotes whole addresses when a request fails, and a host shows errors and warnings to its users.

import { createServer } from "node:http";
import { inspect } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { withoutSecrets } from "../../src/dialects/codex/secret-config.js";
import { listenOnLoopback } from "../../src/testkit/loopback.js";
import { gate } from "../support/gate.js";
import { onCodex } from "../support/open.js";

/** The host and port of a server that answers each request with 404, or else drops it. */
async function failingServer(drops = false) {
  const server = createServer((request, response) =>
    drops ? request.socket.destroy() : response.writeHead(404).end(),
  );
  onTestFinished(() => void server.close().closeAllConnections());
  return `127.0.0.1:${await listenOnLoopback(server)}`;
}

/** All that a turn tells its host, as text. */
async function told(config, warn = vi.fn()) {
  const { adapter } = await onCodex(() => "Done.", { config, logger: { warn } });
  const said = [];
  try {
    for await (const event of await adapter.startTurn("alpha", "go")) said.push(event);
  } catch (error) {
    said.push(error);
  }
  return inspect([said, warn.mock.calls, await adapter.history("alpha")], { depth: null });
}

test.each([
  ["query_params", (host) => ({ base_url: `http://${host}/v1`, query_params: { "api-key": "hunter2" } })],
  ["a password", (host) => ({ base_url: `http://me:hunter2@${host}/v1` })],
  ["a WebSocket's query", (host) => ({ base_url: `http://${host}/v1?key=hunter2`, supports_websockets: true })],
])("a provider's failure names its address, less %s", async (_, address) => {
  const host = await failingServer();
  const provider = { name: "own", request_max_retries: 0, stream_max_retries: 1, ...address(host) };
  const text = await told({ model_provider: "own", "model_providers.own": provider });
  expect(text).toContain(`${host}/v1`);
  expect(text).not.toContain("hunter2");
});

test("a required MCP server's failure names its address, less the query", async () => {
  const host = await failingServer(true);
  const text = await told({ "mcp_servers.crm": { url: `http://${host}/mcp?key=hunter2`, required: true } });
  expect(text).toContain(`${host}/mcp`);
  expect(text).not.toContain("hunter2");
});

test("so does the warning for one that is not required", async () => {
  const host = await failingServer(true);
  const warned = gate();
  const config = { "mcp_servers.crm": { url: `http://${host}/mcp?key=hunter2` } };
  await told(
    config,
    vi.fn((_, message) => message.includes("crm") && warned.open(message)),
  );
  expect(await warned.opened).toContain(`${host}/mcp`);
  expect(await warned.opened).not.toContain("hunter2");
});

test.each(["http://me:hun?ter2@host/v1", "http://me:hun@ter2@host/v1", "http://host/v1?key=hun@ter2"])(
  "no part of the secret in %s goes on the command line",
  (base_url) => expect(withoutSecrets({ base_url })).toEqual({ base_url: "http://host/v1" }),
);
