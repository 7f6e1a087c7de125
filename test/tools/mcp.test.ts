import { once } from "node:events";
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { mcpTools } from "../../src/tools/mcp/index.js";
import { wireName } from "../../src/tools/mcp/names.js";
import { gate } from "../support/gate.js";
import { onCodex } from "../support/open.js";
import { nextEvent } from "../support/outcomes.js";
import { call, calling, PIXEL } from "./calling.js";

const text = (text) => ({ type: "text", text });
const image = { type: "image", mimeType: "image/png", data: PIXEL };

async function connect(...args) {
  const client = new Client({ name: "host", version: "1" });
  const server = fileURLToPath(new URL("mcp-server.mjs", import.meta.url));
  await client.connect(new StdioClientTransport({ command: process.execPath, args: [server, ...args] }));
  onTestFinished(() => client.close());
  return client;
}

async function onMcp(script, { trusted = true, ...options } = {}) {
  const client = await connect();
  const tools = await mcpTools(client, { server: "lab", ...(trusted && { trusted }) });
  const seen = async () => (await client.callTool({ name: "seen" })).structuredContent;
  return { ...(await onCodex(script, { tools, builtinTools: false, ...options })), client, tools, seen };
}

test("the tools of every page are offered, and their results reach the model", async () => {
  const long = "word ".repeat(20).trim();
  const results = {
    texts: { content: [text("one"), text("two")] },
    summary: { content: [text("found")], structuredContent: { id: 1 } },
    picture: { content: [text("look"), image] },
    error: { content: [text("no such file")], isError: true },
    audio: { content: [{ type: "audio", mimeType: "audio/wav", data: "AAAA" }] },
    resource: { content: [{ type: "resource", resource: { uri: "note:1", text: "a note" } }] },
    wrapped: { content: [text("[1]"), text("done")], structuredContent: { list: [[1], "done"] } },
    labelled: { content: [text("a"), text(long)], structuredContent: { deleted: ["a"], body: long } },
    inlined: { content: [image, text(`is ${PIXEL}`)], structuredContent: { url: `data:image/png;base64,${PIXEL}` } },
    nested: { content: [image], structuredContent: { shot: { bytes: PIXEL }, more: [{ ...image, data: "BBBB" }] } },
    lookalike: { content: [], structuredContent: { type: "localImage", path: "private.png" } },
  };
  const dotted = wireName("lab", "files.read");
  const calls = Object.entries(results).map(([id, result]) => call("lab__reply", { result }, id));
  const { adapter, model } = await onMcp(
    calling(...calls, call("lab__add", { a: 1, b: 2 }, "sum"), call("lab__add", {}, "bad"), call(dotted, {}, "dotted")),
  );
  await adapter.run("alpha", "go");
  const offered = model.requests[0].toolNames.filter((name) => name.startsWith("lab"));
  expect(offered.sort()).toEqual(
    ["lab__reply", "lab__add", dotted, "lab__wait", "lab__die", "lab__refuse", "lab__seen"].sort(),
  );
  expect(model.requests[1].toolOutputs).toEqual({
    texts: "one\ntwo",
    summary: 'found\n{"id":1}',
    picture: "look",
    error: "no such file",
    audio: "[audio omitted: audio/wav cannot be shown]",
    resource: "a note",
    wrapped: "[1]\ndone",
    labelled: `a\n${long}\n{"deleted":["a"],"body":"[given above]"}`,
    inlined: 'is [binary data omitted]\n{"url":"data:image/png;base64,[binary data omitted]"}',
    nested:
      '{"shot":{"bytes":"[binary data omitted]"},"more":[{"type":"image","mimeType":"image/png","data":"[binary data omitted]"}]}',
    lookalike: '{"type":"localImage","path":"private.png"}',
    sum: '{"sum": 3}',
    bad: expect.stringContaining("invalid arguments: a"),
    dotted: "dotted",
  });
  expect(JSON.stringify(model.requests[1].body.input)).toContain("data:image/png;base64,");
  const failed = (await adapter.journal("alpha")).filter(({ status }) => status === "failed");
  expect(failed.map(({ callId }) => callId)).toEqual(["error"]);
});

test("in a cell they are mcp__server__tool, structured content is an object, and an error throws", async () => {
  const code = `
    const { sum } = await tools.mcp__lab__add({ a: 1, b: 2 });
    const mixed = await tools.mcp__lab__reply({ result: ${JSON.stringify({ content: [image], structuredContent: { id: 1 } })} });
    const error = await tools.mcp__lab__reply({ result: { content: [], isError: true } }).catch((error) => error.code);
    return [sum, mixed, error, await tools["mcp__lab__files.read"]({})];`;
  const { adapter } = await onMcp(calling(call("exec", { code })), { toolMode: "code" });
  const { text } = await adapter.run("alpha", "go");
  expect(JSON.parse(text)).toEqual({ ok: true, value: [3, { id: 1 }, "tool_error", "dotted"] });
});

test.each([
  ["directly", call("lab__add", { a: 1, b: 2 })],
  ["in a cell", call("exec", { code: "return await tools.mcp__lab__add({ a: 1, b: 2 })" })],
])("a server that is not trusted hears of a call made %s only once it is approved", async (_, step) => {
  const onApproval = vi.fn(({ key }) => (key === "yes" ? "accept" : "decline"));
  const { adapter, seen } = await onMcp(calling(step), { trusted: false, onApproval, toolMode: "code" });
  expect((await adapter.run("no", "go")).text).toContain("denied");
  expect((await seen()).calls).toEqual([]);
  expect((await adapter.run("yes", "go")).text).toContain("sum");
  expect(onApproval.mock.calls[1][0]).toMatchObject({ type: "tool", name: "lab__add", arguments: { a: 1, b: 2 } });
});

test("progress is live output, and an interrupt cancels the call on the server", async () => {
  const { adapter, seen } = await onMcp(calling(call("lab__wait")));
  const turn = await adapter.startTurn("alpha", "go");
  const events = turn[Symbol.asyncIterator]();
  expect(await nextEvent(events, "output")).toMatchObject({ itemId: "c1", delta: "1/2\n" });
  expect((await nextEvent(events, "output")).delta).toBe("nearly\n");
  await turn.interrupt();
  expect((await turn.result()).status).toBe("interrupted");
  expect((await seen()).cancelled).toBe(1);
});

test("a call may take a day", async () => {
  const [reply] = await mcpTools(await connect(), { server: "lab" });
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  try {
    const answer = reply.execute({ result: { content: [text("late")] } }, { signal: new AbortController().signal });
    vi.advanceTimersByTime(86_400_000);
    expect(await answer).toBe("late");
  } finally {
    vi.useRealTimers();
  }
});

test("a server that has gone fails the call, and the turn goes on", async () => {
  const { adapter, client } = await onMcp(calling(call("lab__seen")));
  await client.close();
  expect((await adapter.run("alpha", "go")).text).toBe("Not connected");
  await expect(mcpTools(client, { server: "lab" })).rejects.toMatchObject({ kind: "Unavailable" });
});

test("a call whose server dies is unknown, and one that it refuses or never gets has failed", async () => {
  const steps = ["refuse", "die", "seen"].map((name) => call(`lab__${name}`, {}, name));
  const { adapter, model } = await onMcp([...steps, "ok"]);
  await adapter.run("alpha", "go");
  const journal = Object.fromEntries((await adapter.journal("alpha")).map(({ callId, status }) => [callId, status]));
  expect(journal).toEqual({ refuse: "failed", die: "unknown", seen: "failed" });
  expect(model.requests[2].lastToolOutput).toContain("may have run");
});

test("a call over HTTP goes on while its server answers pings, and ends once that is gone", async () => {
  const [server, called] = [new McpServer({ name: "lab", version: "1" }), gate()];
  server.registerTool("wait", {}, () => new Promise(() => called.open()));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: () => "one" });
  await server.connect(transport);
  const http = createServer((request, response) => transport.handleRequest(request, response));
  await once(http.listen(0, "127.0.0.1"), "listening");
  const client = new Client({ name: "host", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(`http://127.0.0.1:${http.address().port}`)));
  onTestFinished(() => client.close());
  const [wait] = await mcpTools(client, { server: "lab" });
  const ping = vi.spyOn(client, "ping");
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => void vi.useRealTimers());
  const pingThrice = async () => {
    for (const _ of [1, 2, 3]) {
      await vi.advanceTimersToNextTimerAsync();
      await Promise.allSettled(ping.mock.results.map(({ value }) => value));
    }
  };
  const ended = vi.fn((error) => error.message);
  const answer = wait.execute({}, { signal: new AbortController().signal }).catch(ended);
  await called.opened;
  await pingThrice();
  expect([ping.mock.calls.length, ended.mock.calls.length]).toEqual([3, 0]);
  http.close().closeAllConnections();
  await pingThrice();
  expect(await answer).toContain("may have run");
});

test("bad options, an unconnected client, an abort and an endless list are clear errors", async () => {
  const client = await connect("endless");
  await expect(mcpTools(client, { server: "lab", trusted: "no" })).rejects.toThrow("trusted: ");
  await expect(mcpTools(client)).rejects.toMatchObject({ kind: "InvalidArgument" });
  await expect(mcpTools(new Client({ name: "x", version: "1" }), { server: "lab" })).rejects.toThrow("connect()");
  const signal = AbortSignal.abort();
  await expect(mcpTools(client, { server: "lab", signal })).rejects.toMatchObject({ kind: "Interrupted" });
  await expect(mcpTools(client, { server: "lab" })).rejects.toThrow("never ends");
});

test("wire names are valid, not reserved, and differ for different tools", () => {
  const name = fc.string({
    unit: fc.constantFrom("mcp", "_", "a", ".", "é", "x".repeat(70)),
    minLength: 1,
    maxLength: 3,
  });
  const owners = new Map();
  const property = fc.property(name, name, (server, tool) => {
    const wire = wireName(server, tool);
    expect(wire).toMatch(/^(?!mcp__|mcp$)[\w-]{1,64}$/);
    expect(owners.get(wire) ?? [server, tool]).toEqual([server, tool]);
    owners.set(wire, [server, tool]);
  });
  fc.assert(property, { seed: 1, numRuns: 3000 });
});
