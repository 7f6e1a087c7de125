// The reference servers of the MCP project, as host tools and under the app-server's own client.
import { readFileSync, realpathSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { mcpTools } from "../../src/tools/mcp/index.js";
import { onCodex } from "../support/open.js";
import { nextEvent } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { call, PIXEL } from "./calling.js";

const program = (name) => createRequire(import.meta.url).resolve(`@modelcontextprotocol/server-${name}/dist/index.js`);
const ADA = { name: "Ada", entityType: "person", observations: ["counts"] };

/** Has the model make these calls one after another, and gives what it read of each. */
async function use(server, { args = [], env }, calls) {
  const client = new Client({ name: "host", version: "1" });
  const command = { command: process.execPath, args: [program(server), ...args], env };
  await client.connect(new StdioClientTransport({ ...command, stderr: "ignore" }));
  onTestFinished(() => client.close());
  const tools = await mcpTools(client, { server, trusted: true });
  const steps = Object.entries(calls).map(([id, [name, input]]) => call(`${server}__${name}`, input, id));
  const { adapter, model } = await onCodex([...steps, "ok"], { tools, builtinTools: false });
  await adapter.run("alpha", "go");
  const { toolOutputs, body } = model.requests.at(-1);
  return { read: toolOutputs, images: JSON.stringify(body.input).split("data:image/png;base64,").length - 1 };
}

test("server-filesystem: each result arrives once, and binary data never as text", async () => {
  const root = realpathSync(scratch({ "sound.wav": "RIFF....", "data.bin": "binary" }));
  writeFileSync(join(root, "dot.png"), Buffer.from(PIXEL, "base64"));
  const at = (name) => ({ path: join(root, name) });
  const { read, images } = await use(
    "filesystem",
    { args: [root] },
    {
      write: ["write_file", { ...at("note.txt"), content: 'a "note"\n' }],
      text: ["read_text_file", at("note.txt")],
      image: ["read_media_file", at("dot.png")],
      sound: ["read_media_file", at("sound.wav")],
      blob: ["read_media_file", at("data.bin")],
      missing: ["read_text_file", at("missing.txt")],
    },
  );
  expect(read).toEqual({
    write: `Successfully wrote to ${at("note.txt").path}`,
    text: 'a "note"\n',
    image: "",
    sound: "[audio omitted: audio/wav cannot be shown]",
    blob: expect.stringMatching(/^\[file:\S+ omitted: application\/octet-stream cannot be shown]$/),
    missing: expect.stringContaining("ENOENT"),
  });
  expect(images).toBe(1);
});

test("server-memory: what is stored is read back, once", async () => {
  const { read } = await use(
    "memory",
    { env: { MEMORY_FILE_PATH: join(scratch(), "memory.jsonl") } },
    {
      create: ["create_entities", { entities: [ADA] }],
      graph: ["read_graph", {}],
      remove: ["delete_entities", { entityNames: ["Ada"] }],
    },
  );
  expect(JSON.parse(read.create)).toEqual([ADA]);
  expect(JSON.parse(read.graph)).toEqual({ entities: [ADA], relations: [] });
  expect(read.remove).toBe('Entities deleted successfully\n{"success":true,"message":"[given above]"}');
});

test("server-everything: every kind of content reaches the model", async () => {
  const { read, images } = await use(
    "everything",
    {},
    {
      sum: ["get-sum", { a: 1, b: 2 }],
      image: ["get-tiny-image", {}],
      structured: ["get-structured-content", { location: "Chicago" }],
      links: ["get-resource-links", { count: 1 }],
      blob: ["get-resource-reference", { resourceType: "Blob", resourceId: 2 }],
      slow: ["trigger-long-running-operation", { duration: 0.02, steps: 2 }],
    },
  );
  expect(read).toMatchObject({
    sum: expect.stringContaining("is 3"),
    links: expect.stringContaining('"resource_link"'),
    blob: expect.stringContaining("cannot be shown]"),
    slow: expect.stringContaining("completed"),
  });
  expect(JSON.parse(read.structured)).toHaveProperty("temperature");
  expect(read.image).not.toContain("iVBOR");
  expect(images).toBe(1);
});

describe("when the app-server's own client wants approval for a tool", () => {
  async function onMemory(options) {
    const file = join(scratch(), "memory.jsonl");
    const memory = { command: process.execPath, args: [program("memory")], env: { MEMORY_FILE_PATH: file } };
    const remove = { toolCall: "delete_entities", namespace: "mcp__memory", arguments: { entityNames: ["Ada"] } };
    writeFileSync(file, JSON.stringify({ type: "entity", ...ADA }));
    const opened = await onCodex([remove, "ok", remove, "ok"], {
      config: { "mcp_servers.memory": { ...memory, required: true } },
      ...options,
    });
    return { ...opened, ran: () => !readFileSync(file, "utf8").includes("Ada") };
  }

  test.each([
    ["accept", "completed", true],
    ["decline", "completed", false],
    ["cancel", "interrupted", false],
  ])("onApproval is asked, and its %s holds", async (decision, status, runs) => {
    const [onApproval, onUserInput] = [vi.fn(() => decision), vi.fn()];
    const { adapter, ran } = await onMemory({ onApproval, onUserInput });
    const turn = await adapter.startTurn("alpha", "go");
    const { item } = await nextEvent(turn[Symbol.asyncIterator](), "item");
    expect([(await turn.result()).status, ran()]).toEqual([status, runs]);
    const call = { name: "mcp__memory__delete_entities", callId: item.id, arguments: { entityNames: ["Ada"] } };
    expect(onApproval.mock.calls).toMatchObject([[{ type: "tool", server: "memory", ...call }, {}]]);
    expect(onUserInput).not.toHaveBeenCalled();
  });

  test.each([
    ["accept", 2],
    ["acceptForSession", 1],
  ])("after %s, two turns have asked %i times", async (decision, times) => {
    const onApproval = vi.fn(() => decision);
    const { adapter } = await onMemory({ onApproval });
    await adapter.run("alpha", "go");
    await adapter.run("alpha", "again");
    expect(onApproval).toHaveBeenCalledTimes(times);
  });

  test("it can be deferred", async () => {
    const { adapter, ran } = await onMemory({ onApproval: () => "defer" });
    const turn = await adapter.startTurn("alpha", "go");
    const { request } = await nextEvent(turn[Symbol.asyncIterator](), "approval");
    expect([await adapter.pendingApprovals("alpha"), ran()]).toEqual([[request], false]);
    await adapter.decide(request.id, "accept");
    await turn.result();
    expect(ran()).toBe(true);
  });

  test.runIf(process.platform === "linux")("an isolated key is asked too", async () => {
    const cwd = scratch();
    const { adapter, ran } = await onMemory({
      onApproval: () => "accept",
      isolation: true,
      conversation: () => ({ cwd }),
    });
    await adapter.run("alpha", "go");
    expect(ran()).toBe(true);
  });

  test("a host with only onUserInput is not asked, and the tool does not run", async () => {
    const onUserInput = vi.fn(() => ({}));
    const { adapter, ran } = await onMemory({ onUserInput });
    await adapter.run("alpha", "go");
    expect([ran(), onUserInput.mock.calls]).toEqual([false, []]);
  });
});
