import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { onCodex, onFake } from "../support/open.js";
import { answersTo, eventsOf, failureOf, nextEvent } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

const protocol = (text) => ({ kind: "Protocol", message: expect.stringContaining(text) });

test("a call id that the model repeats fails the turn on the real binary, and the tool runs at most once", async () => {
  const execute = vi.fn(async () => "found");
  const call = { toolCall: "lookup", callId: "twice" };
  const { adapter } = await onCodex(
    ({ lastUserText, lastToolOutput }) =>
      lastUserText === "again" ? "back" : lastToolOutput ? { stall: true } : [call, call],
    { tools: [{ ...lookup, execute }] },
  );
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject(protocol("duplicate dynamic tool call id"));
  expect(execute.mock.calls.length).toBeLessThanOrEqual(1);
  expect((await adapter.run("alpha", "again")).text).toBe("back");
});

test("a call id repeated after its answer is refused, its turn is interrupted, and other keys go on", async () => {
  const execute = vi.fn(async () => "found");
  const { fake, start } = await onFake({ tools: [{ ...lookup, execute }] });
  const alpha = await start("alpha");
  const beta = await start("beta");
  await alpha.server.callTool("lookup", {}, { callId: "twice" });
  const repeat = await alpha.server.callTool("lookup", {}, { callId: "twice" });

  expect(repeat.result?.success).not.toBe(true);
  await expect(alpha.turn.result()).rejects.toMatchObject(protocol("duplicate dynamic tool call id"));
  expect(execute).toHaveBeenCalledOnce();
  expect(fake.paramsOf("turn/interrupt")).toMatchObject([{ turnId: alpha.turn.id }]);
  beta.server.complete();
  expect((await beta.turn.result()).status).toBe("completed");
});

test("a later turn may use the same call id and the same request id", async () => {
  const { start } = await onFake({ tools: [{ ...lookup, execute: async () => "found" }] });
  for (const _ of ["first", "second"]) {
    const { turn, server } = await start();
    expect((await server.callTool("lookup", {}, { callId: "same", requestId: 7 })).result.success).toBe(true);
    server.complete();
    await turn.result();
  }
});

test("a request id that is already open fails both turns involved and gets one error in all", async () => {
  const { fake, start, roundTrip } = await onFake({ tools: [lookup] });
  const [alpha, beta, gamma] = [await start("alpha"), await start("beta"), await start("gamma")];
  const alphaEvents = alpha.turn[Symbol.asyncIterator]();
  const betaEvents = beta.turn[Symbol.asyncIterator]();
  alpha.server.callTool("lookup", {}, { requestId: 7 });
  await nextEvent(alphaEvents, "toolCall");
  beta.server.callTool("lookup", {}, { requestId: 7 });

  await expect(alphaEvents.next()).rejects.toMatchObject(protocol("duplicate app-server request id"));
  await expect(betaEvents.next()).rejects.toMatchObject(protocol("duplicate app-server request id"));
  gamma.server.complete();
  expect((await gamma.turn.result()).status).toBe("completed");
  await roundTrip();
  expect(answersTo(fake, 7)).toMatchObject([{ error: { code: expect.any(Number) } }]);
  expect(fake.paramsOf("turn/interrupt").map(({ turnId }) => turnId)).toEqual([alpha.turn.id, beta.turn.id]);
});

test("an unknown request gets -32601 under its own id, and the turn goes on undisturbed", async () => {
  const { start } = await onFake();
  const { turn, server } = await start();
  expect(await server.request("future/question", {}, "q")).toMatchObject({ id: "q", error: { code: -32601 } });
  expect(await server.request("constructor", {}, 0)).toMatchObject({ id: 0, error: { code: -32601 } });
  server.complete();
  expect((await turn.result()).status).toBe("completed");
});

test("a refused request that names no turn goes to the logger", async () => {
  const log = vi.fn();
  const logger = { trace() {}, debug: log, info: log, warn: log, error: log };
  const { fake } = await onFake({ logger });
  await fake.request("future/question", {});
  expect(JSON.stringify(log.mock.calls)).toContain("future/question");
});

test.each([
  ["arguments", { callId: "c", tool: "lookup" }],
  ["a call id", { tool: "lookup", arguments: {} }],
  ["a tool name", { callId: "c", tool: 7, arguments: {} }],
])("a tool call without %s gets -32602, reaches no tool and fails the turn it names", async (_, params) => {
  const execute = vi.fn();
  const { fake, start } = await onFake({ tools: [{ ...lookup, execute }] });
  const { turn, server } = await start();
  expect(await server.request("item/tool/call", params, "bad")).toMatchObject({ id: "bad", error: { code: -32602 } });
  expect((await failureOf(turn.result())).kind).toBe("Protocol");
  expect((await fake.next("turn/interrupt")).params.turnId).toBe(turn.id);
  expect(execute).not.toHaveBeenCalled();
});

test.each([[{ threadId: "unknown", turnId: "unknown", callId: "c", tool: "lookup" }], [null], [undefined]])(
  "a tool call's shape is checked before its thread: %j gets -32602",
  async (params) => {
    const { fake } = await onFake();
    expect((await fake.request("item/tool/call", params)).error.code).toBe(-32602);
  },
);

test("a reroute that comes as a request is refused with -32602", async () => {
  const { start } = await onFake();
  const { server } = await start();
  const answer = await server.request("model/rerouted", { fromModel: "big", toModel: "small", reason: "load" }, "r");
  expect(answer).toMatchObject({ id: "r", error: { code: -32602 } });
});

test.each([
  ["item/commandExecution/requestApproval", { itemId: "i", command: "touch x" }, { decision: "decline" }],
  ["item/fileChange/requestApproval", { itemId: "i" }, { decision: "decline" }],
  [
    "item/permissions/requestApproval",
    { itemId: "i", permissions: { network: { enabled: true } } },
    { permissions: {} },
  ],
  ["item/tool/requestUserInput", { itemId: "i", questions: [] }, { answers: {} }],
  ["mcpServer/elicitation/request", { serverName: "s", mode: "form", message: "?" }, { action: "decline" }],
])("%s is declined during a turn, after it, and on an unknown thread", async (method, params, declined) => {
  const { fake, start } = await onFake();
  const { turn, server } = await start();
  const answers = [await server.request(method, params)];
  server.complete();
  expect((await turn.result()).status).toBe("completed");
  answers.push(await server.request(method, params), await fake.turn("unknown", "unknown").request(method, params));
  for (const { result } of answers) for (const name in declined) expect(result[name]).toEqual(declined[name]);
});

test("a command that needs approval is declined on the real binary, and does not run", async () => {
  const cwd = scratch();
  const touch = { toolCall: "exec_command", arguments: { cmd: "touch made", login: false } };
  const { adapter, model } = await onCodex([touch, "understood"], {
    cwd,
    approvalPolicy: "untrusted",
    sandbox: "workspace-write",
  });
  expect((await adapter.run("alpha", "go")).text).toBe("understood");
  expect(model.requests[1].lastToolOutput).toMatch(/rejected/i);
  expect(existsSync(join(cwd, "made"))).toBe(false);
});

test("a tool call for an unknown thread, an idle one or another turn is refused and reaches no tool", async () => {
  const execute = vi.fn();
  const { fake, start } = await onFake({ tools: [{ ...lookup, execute }] });
  const idle = await start("idle");
  idle.server.complete();
  await idle.turn.result();
  const { turn, server } = await start("running");

  for (const stranger of [fake.turn("unknown", "unknown"), idle.server, fake.turn(server.threadId, "another")]) {
    const answer = await stranger.callTool("lookup");
    expect(answer.error !== undefined || answer.result.success === false).toBe(true);
  }
  server.complete();
  expect(await eventsOf(turn)).toMatchObject([{ type: "done" }]);
  expect(execute).not.toHaveBeenCalled();
});
