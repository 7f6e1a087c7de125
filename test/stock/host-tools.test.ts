import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { memoryStore, Shim } from "../../src/index.js";
import { locateCodex, thisMachine } from "../../src/process/locate.js";
import { gate } from "../support/gate.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { declared } from "../support/requests.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

const once = (reply) => (request) => (request.lastToolOutput === undefined ? reply : "Done");
const plainCall = (name, call_id) => ({
  raw: { type: "response.output_item.done", item: { type: "function_call", name, call_id, arguments: "{}" } },
});
const inCell = (body) => ({ cell: body, callId: "cell" });

test("a tool, a repeated id and the Shim work on every catalogued model", { timeout: 180_000 }, async () => {
  const env = { CODEX_HOME: scratch() };
  const binary = locateCodex(thisMachine(process.env.PATH));
  const catalogue = execFileSync(binary, ["debug", "models", "--bundled"], { env, stdio: "pipe", maxBuffer: 2 ** 26 });
  const models = JSON.parse(String(catalogue)).models.map(({ slug }) => slug);
  expect(models.length).toBeGreaterThanOrEqual(15);

  const script = ({ lastUserText, lastToolOutput }) => {
    const call = { toolCall: lastUserText === "box" ? "launch" : "lookup", callId: lastUserText };
    return lastToolOutput ?? (lastUserText === "twice" ? [call, call] : call);
  };
  const calls = [];
  const execute = (_, { key, callId }) => calls.push(`${key} ${callId}`) && "found";
  const tools = [
    { ...lookup, execute },
    { ...lookup, name: "launch" },
  ];
  const { adapter, model } = await onCodex(script, { tools, conversation: (model) => ({ model }) });
  for (const name of models) {
    calls.length = 0;
    expect((await adapter.run(name, "once")).text, name).toBe("found");
    expect(model.requests.at(-1).body.model).toBe(name);
    const codec = { toolCallBox: ({ callId }) => callId, boxText: String };
    const { items } = await new Shim(adapter, name, { codec, launch() {} }).infer("box");
    expect(items[0], name).toEqual({ type: "box", box: "box" });
    await expect(adapter.run(name, "twice"), name).rejects.toMatchObject({ kind: "Protocol" });
    expect([[`${name} once`], [`${name} once`, `${name} twice`]]).toContainEqual(calls);
  }
});

test("a tool stays direct, and the shell stays in cells: new, resumed, forked and attached", async () => {
  const codex = await startCodex(once([{ toolCall: "lookup" }, inCell("text(typeof tools.exec_command)")]));
  const execute = vi.fn();
  const options = { ...codex.options, builtinTools: true, store: memoryStore(), tools: [{ ...lookup, execute }] };
  const before = await open(options);
  await before.run("alpha", "new");
  const { threadId } = await before.run("other", "new");
  await before.close();
  const after = await open(options);
  await after.run("alpha", "resumed");
  await after.fork("alpha", "beta");
  await after.run("beta", "forked");
  const elsewhere = await open({ ...options, store: memoryStore() });
  await elsewhere.attach("gamma", threadId);
  await elsewhere.run("gamma", "attached");
  expect(execute.mock.calls.map(([, { callId }]) => callId)).toEqual([0, 2, 4, 6, 8].map((n) => `call_${n}_0`));
  expect(codex.model.requests.flatMap(({ toolOutputs }) => toolOutputs.cell ?? [])).toSatisfy(
    (seen) => seen.length >= 5 && seen.every((kind) => kind === "function"),
  );
});

test("a thread that the first release began on the default model calls its tool directly, and once", async () => {
  const call = { toolCall: "lookup", callId: "again" };
  const script = ({ lastUserText, lastToolOutput }) =>
    lastToolOutput ?? (lastUserText === "twice" ? [call, call] : { ...call, callId: "own" });
  const execute = vi.fn(() => "found");
  const settings = { tools: [{ ...lookup, execute }], baseInstructions: "Be brief." };
  const { adapter, model } = await onCodex(script, settings);
  const snapshot = readFileSync(new URL("../../fixtures/snapshot-format-1-stock.json", import.meta.url), "utf8");
  await adapter.importConversation("alpha", JSON.parse(snapshot));
  expect((await adapter.run("alpha", "once")).text).toBe("found");
  expect(model.requests[0].userTexts).toContain("Remember the number 7.");
  expect(execute.mock.calls).toMatchObject([[{}, { callId: "own" }]]);
  await expect(adapter.run("alpha", "twice")).rejects.toMatchObject({ kind: "Protocol" });
  expect(execute.mock.calls.length).toBeLessThanOrEqual(2);
});

test.each([
  [true, "Call it directly"],
  [false, "not a function"],
])(
  "with builtinTools %s, an endpoint may call a tool by its plain name, and a cell may not",
  async (builtinTools, refusal) => {
    const execute = vi.fn(() => "found");
    const script = once([plainCall("lookup", "plain"), inCell("text(await tools.lookup({}))")]);
    const { adapter, model } = await onCodex(script, { builtinTools, tools: [{ ...lookup, execute }] });
    await adapter.run("alpha", "go");
    expect(model.requests[1].toolOutputs).toEqual({ plain: "found", cell: expect.stringContaining(refusal) });
    expect(execute).toHaveBeenCalledOnce();
  },
);

test("the host's own direct namespaces and `features` table hold beside ours", async () => {
  const config = { features: { code_mode: { direct_only_tool_namespaces: ["goals"] }, view_image: false } };
  const { adapter, model } = await onCodex(["Hi"], {
    builtinTools: true,
    tools: [lookup],
    conversation: () => ({ config }),
  });
  await adapter.run("alpha", "go");
  const [{ body, toolNames }] = model.requests;
  expect(body.input[0].tools.map(({ name }) => name)).toEqual(expect.arrayContaining(["goals", "host"]));
  expect(toolNames).not.toContain("view_image");
});

test("in code mode the server's cells get values, can tell a failure, and cannot reach a directOnly tool", async () => {
  const secret = vi.fn();
  const tools = [
    { ...lookup, execute: ({ id }) => ({ a: { n: 1 }, none: undefined, nil: null })[id] },
    { ...lookup, name: "broken", execute: () => JSON.parse("{") },
    { ...lookup, name: "secret", directOnly: true, execute: secret },
  ];
  const cell = `const [a, none, nil] = await Promise.all(["a", "none", "nil"].map((id) => tools.lookup({ id })));
    const reach = ALL_TOOLS.some(({ name }) => name.includes("secret"));
    text([a.structuredContent.n, a.isError, none.isError, nil.isError, (await tools.broken({})).isError, reach]);`;
  const { adapter, model } = await onCodex(once(inCell(cell)), { tools, toolMode: "code" });
  await adapter.run("alpha", "go");
  expect(JSON.parse(model.requests[1].lastToolOutput)).toEqual([1, false, false, false, true, false]);
  expect(secret).not.toHaveBeenCalled();
});

test("a repeated id of our exec fails the turn, and runs its cell at most once", async () => {
  const execute = vi.fn();
  const cell = { toolCall: "exec", arguments: { code: "await tools.lookup({})" }, callId: "same" };
  const { adapter } = await onCodex(once([cell, cell]), { tools: [{ ...lookup, execute }], toolMode: "code" });
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ kind: "Protocol" });
  expect(execute.mock.calls.length).toBeLessThanOrEqual(1);
});

test.each([
  ["the default model", {}, ["wait", "exec", "list_agent_models", "get-user", "get_user", "host", "clock", "web__run"]],
  ["an unknown model", { model: "mine" }, ["wait", "list_agent_models", "get-user", "get_user"]],
  ["a model with no built-in tools", { builtinTools: false }, ["web_search", "apply_patch", "exec_command"]],
])("names that the server uses too are callable on %s", async (_, settings, names) => {
  const tools = names.map((name) => ({ ...lookup, name, execute: () => name }));
  const script = once(names.map((name) => ({ toolCall: name, callId: name })));
  const { adapter, model } = await onCodex(script, { ...settings, tools });
  await adapter.run("alpha", "go");
  expect(model.requests[1].toolOutputs).toEqual(Object.fromEntries(names.map((name) => [name, name])));
});

test.each([
  ["zod", z.object({ at: z.tuple([z.number(), z.number()]) })],
  ["draft 07", z.toJSONSchema(z.object({ at: z.tuple([z.number(), z.number()]) }), { target: "draft-07" })],
])("a tuple in %s runs, and the model is told of its items", async (_, inputSchema) => {
  const tools = [{ ...lookup, inputSchema, execute: ({ at }) => at[0] + at[1] }];
  const { adapter, model } = await onCodex(once({ toolCall: "lookup", arguments: { at: [1, 2] } }), { tools });
  await adapter.run("alpha", "go");
  const { description, parameters } = declared(model.requests[0], "lookup");
  expect(model.requests[1].lastToolOutput).toBe("3");
  expect(parameters.properties.at.items).toEqual({ type: "number" });
  expect(description).toContain("at: a tuple of 2 items");
});

test("the model is told the rules that the server strips from a schema", async () => {
  const user = z.object({ code: z.string().regex(/^\d{4}$/), mail: z.email(), age: z.int().min(18).default(30) });
  const { adapter, model } = await onCodex(["Hi"], { tools: [{ ...lookup, inputSchema: z.object({ user }) }] });
  await adapter.run("alpha", "go");
  const { description } = declared(model.requests[0], "lookup");
  expect(description).toContain("user.code: pattern ^\\d{4}$");
  expect(description).toContain("user.mail: format email");
  expect(description).toMatch(/user\.age: default 30; minimum 18$/);
});

test("multipleOf is judged as it is written, in decimals", async () => {
  const inputSchema = { type: "object", properties: { price: { type: "number", multipleOf: 0.01 } } };
  const prices = [19.99, 0.07, 123456789.12, 19.995];
  const script = once(prices.map((price) => ({ toolCall: "lookup", arguments: { price }, callId: `p${price}` })));
  const { adapter, model } = await onCodex(script, { tools: [{ ...lookup, inputSchema, execute: () => "ok" }] });
  await adapter.run("alpha", "go");
  expect(prices.map((price) => model.requests[1].toolOutputs[`p${price}`])).toEqual([
    ...["ok", "ok", "ok"],
    "invalid arguments: price: must be multiple of 0.01",
  ]);
});

test.each([
  [{}, 48_000, true],
  [{}, 48_001, false],
  [{}, 200_000, false],
  [{ model: "mine" }, 12_000, true],
  [{ model: "mine" }, 12_001, false],
  [{ config: { tool_output_token_limit: 60_000 } }, 200_000, true],
])(
  "with %j a result of %i bytes is whole, or else the model is told how to read it",
  async (settings, bytes, whole) => {
    const tools = [{ ...lookup, execute: () => "x".repeat(bytes) }];
    const { adapter, model } = await onCodex(once({ toolCall: "lookup" }), { ...settings, tools });
    await adapter.run("alpha", "go");
    expect(model.requests[1].lastToolOutput === "x".repeat(bytes)).toBe(whole);
    expect(model.requests[1].lastToolOutput.includes("read_result")).toBe(!whole);
    expect(model.requests[1].lastToolOutput).not.toContain("truncated");
  },
);

/** A key whose background call has been acknowledged in a turn that filled the context to `inputTokens`. */
async function withLateResult(result, inputTokens, call = { toolCall: "lookup", callId: "job" }, settings = {}) {
  const job = gate();
  const script = ({ isCompaction, lastUserText, lastToolOutput }) => {
    if (isCompaction) return { compaction: "The summary" };
    if (lastUserText !== "start") return "Done";
    return lastToolOutput === undefined ? call : ["Started", { usage: { inputTokens } }];
  };
  const tools = [{ ...lookup, background: true, execute: () => job.opened }];
  const { adapter, model } = await onCodex(script, { tools, ...settings });
  await adapter.run("alpha", "start");
  job.open(result);
  await vi.waitUntil(() => adapter.inbox("alpha").size(), 30_000);
  const lateIn = () => model.requests.at(-1).body.input.filter((item) => JSON.stringify(item).includes("RESULT"));
  return { adapter, model, lateIn };
}

test("a background result outlives the server's compaction before its turn, and a later one", async () => {
  const { adapter, model, lateIn } = await withLateResult("RESULT", 300_000);
  const late = [
    { type: "function_call_output", name: "lookup", output: expect.stringContaining("[call job completed") },
  ];
  await adapter.run("alpha", "next");
  expect(model.requests.at(-2).isCompaction).toBe(true);
  expect(lateIn()).toMatchObject(late);
  await adapter.compact("alpha");
  await adapter.run("alpha", "last");
  expect(lateIn()).toMatchObject(late);
  expect(await adapter.inbox("alpha").size()).toBe(0);
});

test("the late result of a cell's call names its arguments, and one that is long can be read", async () => {
  const call = inCell('text(await tools.lookup({ id: "a7" }))');
  const { adapter, lateIn } = await withLateResult("RESULT".repeat(10_000), 10, call, { toolMode: "code" });
  await adapter.run("alpha", "next");
  expect(lateIn()).toMatchObject([{ output: expect.stringMatching(/read_result.*lookup\({"id":"a7"}\)/s) }]);
});
