import { PassThrough } from "node:stream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { DIALECTS } from "../../src/dialects/index.js";
import { AdapterError } from "../../src/errors.js";
import { Reader } from "../../src/rpc/reader.js";

/** The dialects that speak over one pipe. The others start a child for each thread. */
const LOADED = { codex: await DIALECTS.codex.load(), "vv-agent": await DIALECTS["vv-agent"].load() };

const seeded = (numRuns) => ({ seed: 20_240_607, numRuns });
const words = (list) => fc.constantFrom(...list.trim().split(/\s+/));
const tick = () => new Promise(setImmediate);

const methods = words(`
  turn/started turn/completed item/started item/completed item/agentMessage/delta item/reasoning/textDelta
  item/commandExecution/outputDelta item/toolCall/delta turn/diff/updated turn/plan/updated thread/tokenUsage/updated
  error warning error/warning configWarning model/rerouted thread/started thread/status/changed thread/closed
  serverRequest/resolved approval/resolved approval/request item/tool/call item/tool/requestUserInput
  item/commandExecution/requestApproval item/fileChange/requestApproval item/permissions/requestApproval
  execCommandApproval applyPatchApproval mcpServer/elicitation/request constructor __proto__`);
const fault = { message: "m", codexErrorInfo: { httpConnectionFailed: { httpStatusCode: 500 } } };
const count = { inputTokens: 1, outputTokens: 1 };
const shared = { id: "i", status: "failed", text: "t", tool: "t", command: "c", output: [{ type: "t", text: "t" }] };

/** Params that nearly every method accepts. Random JSON alone would seldom get past a decoder's first check. */
const plausible = fc
  .tuple(
    words(`userMessage agentMessage functionCallOutput contextCompaction commandExecution fileChange mcpToolCall
      dynamicToolCall collabAgentToolCall subAgentActivity webSearch toolCall approval`),
    fc.constantFrom("completed", "failed", "interrupted", "idle", { type: "idle" }),
  )
  .map(([type, status]) => ({
    ...{ threadId: "t", turnId: "u", itemId: "i", callId: "c", requestId: "r", tool: "t", arguments: {}, type, status },
    ...{ delta: "d", diff: "d", message: "m", summary: "s", toModel: "m", error: fault, permissions: { network: {} } },
    turn: { id: "u", status, error: fault },
    thread: { id: "c", parentThreadId: "t" },
    item: { ...shared, type, server: "s", kind: "k", agentThreadId: "c", changes: [{ path: "p", kind: { type } }] },
    payload: { text: "t", toolCallId: "c", toolName: "n" },
    tokenUsage: { ...count, total: count, last: count },
    ...{ plan: [{ step: "s", status }], questions: [{ id: "q", question: "q", options: [{ label: "l" }] }] },
    ...{ command: ["a b"], fileChanges: { path: { type } }, availableDecisions: ["accept"] },
  }));
const json = fc.jsonValue({ maxDepth: 2 });
const damaged = fc.tuple(plausible, fc.array(fc.tuple(fc.nat(), json), { maxLength: 25 })).map(([given, edits]) => {
  const params = JSON.parse(JSON.stringify(given));
  const slots = slotsOf(params);
  for (const [index, value] of edits) Reflect.set(...slots[index % slots.length], value);
  return params;
});
const ids = fc.oneof(fc.nat(3), fc.string(), json);
const message = fc.record(
  { id: ids, method: methods, params: damaged, result: json, error: json },
  { requiredKeys: [] },
);
const cuts = fc.array(fc.integer({ min: 1, max: 700 }), { minLength: 1 });
const junk = fc
  .oneof(
    fc.uint8Array(),
    fc.json(),
    fc.json().map((text) => `{${text}`),
  )
  .map((bytes) => Buffer.from(bytes));

test("however the bytes are cut, the framing gives exactly the lines that are objects within the limit", async () => {
  const line = fc.oneof(
    junk,
    fc.dictionary(fc.string({ unit: "binary" }), json).map((value) => Buffer.from(JSON.stringify(value))),
  );
  const property = fc.asyncProperty(
    fc.array(line),
    cuts,
    fc.integer({ min: 1, max: 600 }),
    async (lines, sizes, max) => {
      const messages = [];
      const reader = new Reader(max, {
        message: (each) => messages.push(each),
        noise() {},
        overflowing() {},
        overflowed() {},
      });
      const bytes = joined(lines);
      for (const piece of cut(bytes, sizes)) reader.write(piece);
      await tick();
      const whole = bytes
        .toString("latin1")
        .split("\n")
        .filter((each) => each.length <= max);
      expect(messages).toEqual(whole.flatMap((each) => objectIn(Buffer.from(each, "latin1").toString().trim())));
    },
  );
  await fc.assert(property, seeded(400));
});

test.each(Object.keys(LOADED))("any bytes give the %s client only signals and typed errors", async (dialect) => {
  const line = fc.oneof(
    junk,
    message.map((value) => Buffer.from(JSON.stringify(value))),
  );
  const property = fc.asyncProperty(fc.array(line), cuts, fc.constantFrom(300, 1e6), async (lines, sizes, max) => {
    const { client, connection, stdout } = connect(dialect, max);
    const asked = Promise.allSettled([client.handshake(), client.startThread({ tools: [] })]);
    await tick();
    for (const piece of cut(joined(lines), sizes)) stdout.emit("data", piece);
    connection.close(new AdapterError("Unavailable", "closed"));
    for (const { status, reason } of await asked) if (status === "rejected") expectTyped(reason);
  });
  await fc.assert(property, seeded(200));
});

test.each([
  [
    "codex",
    "approval call ended inquiry message opening progress quiet recorded request rerouted spawned started text unloaded usage withdrawn",
  ],
  ["vv-agent", "approval ended message progress quiet recorded request started text unloaded usage withdrawn"],
])("any JSON gives the %s decoders only signals, and every kind is reached", (dialect, kinds) => {
  const { client } = connect(dialect, 1e6);
  const seen = new Set();
  const take = (signal) => {
    expectSound(signal);
    seen.add(signal.ask?.kind ?? signal.type);
  };
  const property = fc.property(methods, fc.oneof(json, { arbitrary: damaged, weight: 9 }), (method, params) => {
    client.notice(method, params, take);
    take(client.request(0, method, params));
  });
  fc.assert(property, seeded(6000));
  expect([...seen].sort().join(" ")).toBe(kinds);
});

test("a request nested too deeply to copy is malformed, and nothing is thrown", () => {
  const permissions = JSON.parse(`${'{"a":'.repeat(100_000)}0${"}".repeat(100_000)}`);
  const request = connect("codex", 1e6).client.request(0, "item/permissions/requestApproval", { permissions });
  expect(request.flaw).toBe("malformed");
});

function connect(dialect, maxLineBytes) {
  const pipes = { stdin: new PassThrough().resume(), stdout: new PassThrough() };
  const client = LOADED[dialect].connect(
    { handshakeMs: 60_000, warn() {} },
    {
      transport: pipes,
      bounds: { maxLineBytes, requestMs: 60_000, graceMs: 60_000 },
      receive: expectSound,
      tap() {},
      answer() {},
      noise: (line) => expect(line).toBeTypeOf("string"),
      lost: expectTyped,
      broken: expectTyped,
    },
  );
  return { client, connection: client.line, stdout: pipes.stdout };
}

function expectSound(signal) {
  const { type, ask, flaw, threadId, error = signal.ending?.error } = signal;
  if (error) expectTyped(error);
  if (type !== "request") return expect(threadId).toBeTypeOf("string");
  if (!ask) return expect(["unknown", "malformed", "misplaced"]).toContain(flaw);
  const refusal = ask.encode(ask.kind === "call" ? { success: false, output: "no" } : "decline");
  expect(JSON.stringify(refusal)).toMatch(/^\{"/);
}

function expectTyped(error) {
  expect(error).toBeInstanceOf(AdapterError);
}

function slotsOf(parent) {
  if (Object(parent) !== parent) return [];
  return Object.entries(parent).flatMap(([name, value]) => [[parent, name], ...slotsOf(value)]);
}

function joined(lines) {
  return Buffer.concat(lines.flatMap((line) => [line, Buffer.from("\n")]));
}

function* cut(bytes, sizes) {
  for (let at = 0, index = 0; at < bytes.length; index++) {
    const piece = bytes.subarray(at, at + sizes[index % sizes.length]);
    at += piece.length;
    yield piece;
  }
}

function objectIn(text) {
  try {
    return text.startsWith("{") ? [JSON.parse(text)] : [];
  } catch {
    return [];
  }
}
