import { expect, test } from "vitest";
import { z } from "zod";
import { Adapter, defineTool, memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { eventsOf, failureOf, nextEvent } from "../support/outcomes.js";
import { declared, toolsIn } from "../support/requests.js";

const tool = (name, execute, more = {}) => ({
  name,
  description: `The ${name} tool`,
  inputSchema: { type: "object" },
  execute,
  ...more,
});
const next = defineTool({
  ...tool("next"),
  inputSchema: z.object({ n: z.number() }),
  execute: ({ n }) => ({ n: n + 1 }),
});
const exec = (code, callId = "cell") => ({ toolCall: "exec", arguments: { code }, callId });
const untilAborted = (signal) => new Promise((resolve) => signal.addEventListener("abort", resolve));

/** A model that runs each prompt as a cell, and then says what came of it. */
async function inCells(tools, options = {}) {
  const script = ({ lastUserText, lastToolOutput }, index) => lastToolOutput ?? exec(lastUserText, `cell${index}`);
  const opened = await onCodex(script, { tools, toolMode: "code", builtinTools: false, ...options });
  return { ...opened, run: async (code, key = "alpha") => JSON.parse((await opened.adapter.run(key, code)).text) };
}

test("the default and direct put the same bytes on the wire, where a host may have its own exec", async () => {
  const wire = async (options) => {
    const { fake, start } = await onFake({ tools: [next, tool("exec", () => "mine")], ...options });
    const { server } = await start();
    expect((await server.callTool("exec", { code: "1" })).result.contentItems[0].text).toBe("mine");
    return JSON.stringify(fake.paramsOf("thread/start"));
  };
  expect(await wire({ toolMode: "direct" })).toBe(await wire({}));
  await expect(Adapter.open({ toolMode: "both" })).rejects.toThrow("invalid tool mode");
  await expect(Adapter.open({ toolMode: "code", tools: [tool("exec")] })).rejects.toThrow('"exec" belongs to toolMode');
});

test("ten dependent calls take one round trip, and show as events and journal entries under their exec", async () => {
  const recording = {
    ...next,
    execute: (input, call) => next.execute(input, call.recordArtifact({ name: `step ${input.n}` })),
  };
  const { adapter, model } = await inCells([recording]);
  const code = "let state = { n: 0 }; for (let i = 0; i < 10; i++) state = await tools.next(state); return state.n";
  const events = await eventsOf(await adapter.startTurn("alpha", code));

  expect(model.requests.map(({ toolOutputs }) => toolOutputs)).toEqual([{}, { cell0: '{"ok":true,"value":10}' }]);
  expect(toolsIn(model.requests[0])).toEqual(["next"]);
  expect(declared(model.requests[0], "exec").description).toContain(
    "/** The next tool */ next(input: { n: number }): Promise<any>;",
  );
  const ended = events.filter(({ item }) => item?.status === "completed").map(({ item }) => [item.name, item.parentId]);
  expect(ended).toEqual([...Array(10).fill(["next", "cell0"]), ["exec", undefined]]);
  const [cell, ...nested] = await adapter.journal("alpha");
  expect(cell).toMatchObject({ name: "exec", callId: "cell0", status: "completed" });
  expect(nested).toMatchObject(
    Array.from({ length: 10 }, (_, n) => ({ parentId: "cell0", artifacts: [{ name: `step ${n}` }] })),
  );
});

test("Promise.all runs calls in parallel", async () => {
  const both = gate();
  let waiting = 0;
  const meet = tool("meet", () => (++waiting === 2 ? both.open("met") : undefined) ?? both.opened);
  const { run } = await inCells([meet]);
  expect(await run("return Promise.all([tools.meet(), tools.meet()])")).toEqual({ ok: true, value: ["met", "met"] });
});

test("a failed call throws in the cell with its code, and fails the cell unless it is caught", async () => {
  const tools = [next, tool("secret", expect.unreachable, { directOnly: true }), tool("boom", () => JSON.parse("{"))];
  const { run, model } = await inCells(tools, { builtinTools: true });
  const calls =
    '["secret", "exec_command", "exec", "constructor", "boom", "next"].map((name) => tools[name]({}).catch((e) => e.code))';
  expect((await run(`return Promise.all(${calls})`)).value).toEqual([
    ...Array(4).fill("unknown_tool"),
    "tool_error",
    "invalid_arguments",
  ]);
  expect(await run('await tools.next({ n: "1" })')).toEqual({
    ok: false,
    error: { code: "invalid_arguments", message: expect.stringContaining("invalid arguments: n:") },
  });
  expect(declared(model.requests[0], "exec").description).not.toContain("secret");
});

test("nested images are neither loaded nor sent, and a cell cannot have a file loaded", async () => {
  const image = { type: "localImage", path: "/no/such/file.png" };
  const { run } = await inCells([
    tool("look", () => ["A cat", image, { type: "image", url: "data:image/png;base64,AAAA" }]),
  ]);
  const omitted = { type: "image", omitted: true };
  expect(await run("return tools.look()")).toEqual({ ok: true, value: ["A cat", omitted, omitted] });
  expect(await run(`return ${JSON.stringify(image)}`)).toEqual({ ok: true, value: image });
});

test("hostile and broken cells fail cleanly, while another key keeps streaming and later cells run", async () => {
  const { start } = await onFake({
    tools: [next],
    toolMode: "code",
    limits: { maxCellCpuMs: 1000, maxCellCalls: 50, maxCellMemoryBytes: 2 ** 25 },
  });
  const [cells, other] = [await start("cells"), await start("other")];
  void cells.turn.result().catch(() => {});
  const events = other.turn[Symbol.asyncIterator]();
  const run = async (code) => JSON.parse((await cells.server.callTool("exec", { code })).result.contentItems[0].text);

  for (const [code, expected] of [
    ["while (true) {}", /limit_exceeded.*CPU time/],
    ["for (;;) await null", /limit_exceeded/],
    ['/(a+)+$/.test("a".repeat(64) + "!")', /limit_exceeded.*CPU time/],
    ["const all = []; for (;;) all.push(new Uint8Array(1e6))", /limit_exceeded.*memory/],
    ['let s = "x"; for (;;) s = [s, s].join("")', /limit_exceeded.*memory/],
    ["const f = () => f() + 1; f()", /limit_exceeded.*stack/],
    ['JSON.parse("[".repeat(1e6))', /limit_exceeded.*stack/],
    ["for (;;) tools.nothing()", /limit_exceeded.*50 calls/],
    ["return process.env", /script_error.*'process' is not defined/],
    ['return import("node:fs")', /script_error.*could not load module/],
    ['return require("fs")', /script_error.*'require' is not defined/],
    ['return tools.next.constructor("return process")()', /script_error.*'process' is not defined/],
    [
      'return (await tools.next({ n: 1 })).constructor.constructor("return fetch")()',
      /script_error.*'fetch' is not defined/,
    ],
    ["await new Promise(() => {})", /script_error.*never settle/],
    ["return 1n", /script_error.*BigInt/],
    ["return (", /script_error.*SyntaxError/],
    ["throw { toJSON() { throw 1 } }", /script_error.*cannot be shown/],
  ]) {
    const running = run(code);
    other.server.text(code);
    expect(await nextEvent(events, "text")).toEqual({ type: "text", delta: code });
    expect(JSON.stringify((await running).error), code).toMatch(expected);
  }
  expect(await run("globalThis.left = 1; return 'a\\0é😀'")).toEqual({ ok: true, value: "a\0é😀" });
  expect(await run("return typeof left")).toEqual({ ok: true, value: "undefined" });
  expect(await run("")).toEqual({ ok: true, value: null });
});

test("a cell that loops holds up neither another key's turn nor another key's cell, and stops with its turn", async () => {
  const looping = gate();
  const limits = { maxCellCpuMs: Number.POSITIVE_INFINITY };
  const { adapter, run } = await inCells([tool("begin", () => looping.open())], { limits });
  const turn = await adapter.startTurn("alpha", "tools.begin(); while (true) {}");
  await looping.opened;
  expect(await run("return 6 * 7", "beta")).toEqual({ ok: true, value: 42 });
  await turn.interrupt();
  expect((await turn.result()).status).toBe("interrupted");
});

test("a nested permission request parks the cell, and a denial settles it with no side effect, caught or not", async () => {
  const effects = [];
  const tools = [tool("pay", ({ to }) => effects.push(to), { needsApproval: true })];
  const onApproval = (request) => (request.arguments.to === "ann" ? "accept" : "decline");
  const { run } = await inCells(tools, { onApproval });
  const code =
    'await tools.pay({ to: "ann" }); await tools.pay({ to: "bob" }).catch(() => {}); await tools.pay({ to: "ann" })';
  expect(await run(code)).toMatchObject({ ok: false, error: { code: "denied" } });
  expect(effects).toEqual(["ann"]);
});

test("stopping a turn aborts a cell's tools and its parked request, and waits for them", async () => {
  const [asked, working, log] = [gate(), gate(), []];
  const slow = tool("slow", async (_, { signal }) => {
    await untilAborted(signal, working.open());
    await new Promise(setImmediate);
    log.push("tool stopped");
  });
  const pay = tool("pay", async (_, call) => log.push(await call.requestPermission()));
  const onApproval = (_, { signal }) => untilAborted(signal, asked.open()).then(() => "accept");
  const { adapter } = await inCells([slow, pay], { onApproval });
  const turn = await adapter.startTurn("alpha", "await Promise.all([tools.slow(), tools.pay()])");
  await Promise.all([asked.opened, working.opened]);
  await turn.interrupt();
  expect(log).toEqual(["tool stopped"]);
});

test("live output from all of a cell's tools is capped at 1 MiB", async () => {
  const { adapter } = await inCells([tool("chatter", (_, call) => call.emitOutput("x".repeat(400_000)))]);
  const events = await eventsOf(
    await adapter.startTurn("alpha", "for (let i = 0; i < 9; i++) await tools.chatter().catch(() => {})"),
  );
  expect(JSON.parse(events.at(-1).result.text).error.message).toContain("output byte limit");
  expect(events.filter(({ type }) => type === "output")).toHaveLength(2);
});

test("a sibling call that arrives while exec runs is refused, and a later one runs", async () => {
  const refused = gate();
  const { start } = await onFake({ toolMode: "code", tools: [next, tool("hold", () => refused.opened)] });
  const { server } = await start();
  const cell = server.callTool("exec", { code: "return tools.hold()" });
  for (const sibling of [server.callTool("next", { n: 1 }), server.callTool("exec", { code: "" })]) {
    expect((await sibling).result).toMatchObject({
      success: false,
      contentItems: [{ text: expect.stringContaining("exec is exclusive") }],
    });
  }
  refused.open();
  expect((await cell).result.success).toBe(true);
  expect((await server.callTool("next", { n: 1 })).result.success).toBe(true);
});

test("if the journal cannot be written, the tool does not run, the cell cannot catch it, and no result is sent", async () => {
  const session = await memoryStore().open();
  const full = (changes) => changes.some(({ kind, value }) => kind === "launch" && value?.includes("parentId"));
  const write = (changes) => (full(changes) ? Promise.reject(new Error("disk full")) : session.write(changes));
  const ran = [];
  const { adapter, model } = await inCells([tool("work", () => ran.push(1))], {
    store: { open: async () => ({ ...session, write }) },
  });
  const error = await failureOf(adapter.run("alpha", 'try { await tools.work() } catch {} return "caught"'));
  expect(error).toMatchObject({ kind: "Store", message: expect.stringContaining("disk full") });
  await adapter.run("alpha", "return 1");
  expect(ran).toEqual([]);
  expect(model.requests.at(-1).toolOutputs.cell0).not.toContain('"ok"');
});

test("a cell's call of a tool without execute is the host's to answer, and cells past maxCells fail", async () => {
  const { adapter, run } = await inCells([tool("ask", undefined, { cellName: "the host" })], {
    limits: { maxCells: 1 },
  });
  const turn = await adapter.startTurn("alpha", 'return tools["the host"]({ q: 1 })');
  const events = turn[Symbol.asyncIterator]();
  const { call } = await nextEvent(events, "toolCall");
  expect((await run("return 1", "beta")).error.message).toContain("limits.maxCells");
  await turn.respond(call.callId, { success: true, output: "yes" });
  expect((await nextEvent(events, "done")).result.text).toBe('{"ok":true,"value":"yes"}');
});
