import { once } from "node:events";
import { createServer } from "node:http";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { InMemoryTransport } from "@modelcontextprotocol/sdk/inMemory.js";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import {
  CancelledNotificationSchema,
  ListToolsRequestSchema,
  ToolListChangedNotificationSchema,
} from "@modelcontextprotocol/sdk/types.js";
import { expect, onTestFinished, test, vi } from "vitest";
import { mcpTools } from "../../src/tools/mcp/index.js";
import { gate } from "../support/gate.js";
import { onCodex } from "../support/open.js";

const saying = (text) => ({ content: [{ type: "text", text }] });
const namesOf = (tools) => tools.map(({ name }) => name);
const run = (tool) => tool.execute({}, { signal: new AbortController().signal });

async function connect(transport) {
  const client = new Client({ name: "host", version: "1" });
  await client.connect(transport);
  onTestFinished(() => client.close());
  return client;
}

async function linkTo(server) {
  const [near, far] = InMemoryTransport.createLinkedPair();
  await server.connect(far);
  return connect(near);
}

test("a tool that only the server's app may use is not offered", async () => {
  const server = new McpServer({ name: "lab", version: "1" });
  for (const visibility of [["app"], ["model"], ["app", "model"]])
    server.registerTool(visibility.join("-"), { _meta: { ui: { visibility } } }, () => saying(""));
  expect(namesOf(await mcpTools(await linkTo(server), { server: "lab" }))).toEqual(["lab__model", "lab__app-model"]);
});

test("the next turn has the tools that a call has changed, and the host's own handler still hears of it", async () => {
  const server = new McpServer({ name: "lab", version: "1" });
  const login = server.registerTool("login", {}, () => {
    login.remove();
    server.registerTool("orders", {}, () => saying("two orders"));
    return saying("welcome");
  });
  const client = await linkTo(server);
  const heard = vi.fn();
  client.setNotificationHandler(ToolListChangedNotificationSchema, heard);
  const tools = await mcpTools(client, { server: "lab", trusted: true });
  const { adapter, model } = await onCodex([{ toolCall: "lab__login" }, "in", { toolCall: "lab__orders" }, "done"], {
    tools,
  });
  await adapter.run("alpha", "log in");
  await adapter.run("alpha", "list them");
  expect(model.requests[2].toolNames.filter((name) => name.startsWith("lab"))).toEqual(["lab__orders"]);
  expect(model.requests[3].lastToolOutput).toBe("two orders");
  expect(heard).toHaveBeenCalled();
});

test("a change keeps the host's own edits of the list, and a tool that cannot be used is reported and left out", async () => {
  const tool = (name, more = {}) => ({ name, inputSchema: { type: "object", ...more } });
  let listed = [tool("kept"), tool("hidden"), tool("edited")];
  const server = new Server({ name: "lab", version: "1" }, { capabilities: { tools: { listChanged: true } } });
  server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: listed }));
  const client = await linkTo(server);
  client.onerror = vi.fn();
  const tools = await mcpTools(client, { server: "lab" });
  tools.splice(1, 1, { name: "own" });
  const required = ["id"];
  const old = tool("old", { $schema: "http://json-schema.org/draft-04/schema#" });
  listed = [tool("kept"), tool("hidden", { required }), tool("edited", { required }), old, tool("added")];
  await server.sendToolListChanged();
  await vi.waitFor(() => expect(namesOf(tools)).toEqual(["lab__kept", "own", "lab__edited", "lab__added"]), 10_000);
  expect(tools[2].inputSchema.required).toEqual(required);
  expect(client.onerror.mock.calls).toMatchObject([[{ message: expect.stringContaining("lab__old") }]]);
});

test.each(["destroy", "end"])(
  "a stateless HTTP server that loses a call (%s) fails it alone, though it answers pings",
  async (how) => {
    const [called, cancelled, release] = [gate(), gate(), gate()];
    let doomed;
    const http = createServer(async (request, response) => {
      const server = new McpServer({ name: "lab", version: "1" });
      server.registerTool("lost", {}, async ({ sendNotification, _meta: { progressToken } }) => {
        doomed = response;
        await sendNotification({ method: "notifications/progress", params: { progressToken, progress: 1 } });
        return new Promise(() => {});
      });
      server.server.setNotificationHandler(CancelledNotificationSchema, () => cancelled.open());
      server.registerTool("slow", {}, () => release.opened.then(() => saying("late")));
      const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
      await server.connect(transport);
      await transport.handleRequest(request, response);
    });
    await once(http.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void http.close().closeAllConnections());
    const client = await connect(new StreamableHTTPClientTransport(new URL(`http://127.0.0.1:${http.address().port}`)));
    const [lost, slow] = await mcpTools(client, { server: "lab" });
    const late = run(slow);
    const failed = lost.execute({}, { signal: new AbortController().signal, emitOutput: called.open });
    await called.opened;
    doomed[how]();
    await expect(failed).rejects.toThrow("may have run");
    await cancelled.opened;
    release.open();
    expect(await late).toBe("late");
  },
  20_000,
);
