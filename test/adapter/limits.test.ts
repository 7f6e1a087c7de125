import { expect, test, vi } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { deltasOf, eventsOf, failureOf, nextEvent } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

const over = (limit) => ({ kind: "LimitExceeded", message: expect.stringContaining(`limits.${limit}`) });

test("input over maxInputBytes is refused for a turn, a steer and the inbox, and the turn goes on", async () => {
  const { adapter, start } = await onFake({ limits: { maxInputBytes: 10 } });
  const { turn, server } = await start("alpha", "é".repeat(5));
  const long = "é".repeat(6);
  await expect(adapter.run("beta", long)).rejects.toMatchObject(over("maxInputBytes"));
  await expect(turn.steer(long)).rejects.toMatchObject(over("maxInputBytes"));
  await expect(adapter.inbox("alpha").add(long)).rejects.toMatchObject(over("maxInputBytes"));
  server.complete();
  expect((await turn.result()).status).toBe("completed");
});

test("a line of the real server's over maxLineBytes fails its turn alone, and the key goes on", async () => {
  const finish = gate();
  const replies = { long: { text: "x".repeat(300_000), whole: true }, wait: [{ waitFor: finish.opened }, "waited"] };
  const { adapter } = await onCodex(({ lastUserText }) => replies[lastUserText] ?? "short", {
    limits: { maxLineBytes: 100_000 },
    timeouts: { interruptMs: 500 },
  });
  const other = await adapter.startTurn("beta", "wait");
  await expect(adapter.run("alpha", "long")).rejects.toMatchObject(over("maxLineBytes"));
  expect((await adapter.run("alpha", "again")).text).toBe("short");
  finish.open();
  expect((await other.result()).text).toBe("waited");
});

test("a refusal over maxLineBytes, with its id last as the real server has it, fails its request alone", async () => {
  const refuse = ({ id }, fake) => fake.write(`${JSON.stringify({ error: { message: "x".repeat(20_000) }, id })}\n`);
  const { adapter, start } = await onFake({ limits: { maxLineBytes: 10_000 } }, { "model/list": refuse });
  const { turn, server } = await start();
  await expect(adapter.models()).rejects.toMatchObject(over("maxLineBytes"));
  server.complete();
  expect((await turn.result()).status).toBe("completed");
});

test("a tool's output over maxToolOutputBytes fails the call, and the model is told why", async () => {
  const { adapter } = await onCodex(({ lastToolOutput }) => lastToolOutput ?? { toolCall: "lookup" }, {
    limits: { maxToolOutputBytes: 1000 },
    tools: [{ ...lookup, execute: () => "x".repeat(1001) }],
  });
  expect((await adapter.run("alpha", "go")).text).toMatch(/^LimitExceeded.*1001 bytes.*maxToolOutputBytes/);
});

test("an answer over maxToolOutputBytes leaves its call open for a shorter one", async () => {
  const { start } = await onFake({ tools: [lookup], limits: { maxToolOutputBytes: 5 } });
  const { turn, server } = await start();
  const answer = server.callTool("lookup");
  const { call } = await nextEvent(turn[Symbol.asyncIterator](), "toolCall");
  const respond = (output) => turn.respond(call.callId, { success: true, output });
  await expect(respond("123456")).rejects.toMatchObject(over("maxToolOutputBytes"));
  await respond("12345");
  expect((await answer).result.contentItems[0].text).toBe("12345");
});

test("lone surrogates, BigInts and cycles in a tool's output reach the real model as well-formed text", async () => {
  const cycle = { name: "loop" };
  cycle.self = cycle;
  const unreadable = { toJSON: () => expect.unreachable("no JSON") };
  const outputs = { lone: "a\ud83d b\\ud83d 🦊", big: { count: 2n ** 64n }, cycle, unreadable };
  const calls = Object.keys(outputs).map((id) => ({ toolCall: "lookup", arguments: { id }, callId: id }));
  const { adapter, model } = await onCodex([calls, "done"], {
    tools: [{ ...lookup, execute: ({ id }) => outputs[id] }],
  });
  await adapter.run("alpha", "go");
  expect(model.requests[1].toolOutputs).toEqual({
    lone: "a\ufffd b\\ud83d 🦊",
    big: '{"count":"18446744073709551616"}',
    cycle: '{"name":"loop","self":"[Circular]"}',
    unreadable: expect.stringContaining("could not be read"),
  });
});

test("a form's answer that is not JSON is declined", async () => {
  const { start } = await onFake({ onUserInput: () => ({ count: 1n }) });
  const { server } = await start();
  expect((await server.request("mcpServer/elicitation/request")).result.action).toBe("decline");
});

test("calls over maxOpenCalls fail their turn, abort the open ones, and leave none unanswered", async () => {
  const execute = (_, { signal }) => new Promise((resolve) => signal.addEventListener("abort", resolve));
  const { start } = await onFake({ limits: { maxOpenCalls: 2 }, tools: [{ ...lookup, execute }] });
  const [alpha, beta] = [await start("alpha"), await start("beta")];
  for (const _ of [1, 2]) void beta.server.callTool("lookup");
  const answers = await Promise.all([1, 2, 3].map(() => alpha.server.callTool("lookup")));
  expect(answers.map(({ result }) => result.success)).toEqual([false, false, false]);
  await expect(alpha.turn.result()).rejects.toMatchObject(over("maxOpenCalls"));
  beta.server.complete();
  expect((await beta.turn.result()).status).toBe("completed");
});

test("a job over maxJobs does not start, and the model is told why", async () => {
  const execute = vi.fn((_, { signal }) => new Promise((resolve) => signal.addEventListener("abort", resolve)));
  const { adapter, model } = await onCodex((_, index) => (index < 2 ? { toolCall: "lookup" } : "ok"), {
    limits: { maxJobs: 1 },
    tools: [{ ...lookup, execute, background: true }],
  });
  await adapter.run("alpha", "go");
  await adapter.run("alpha", "and now?");
  expect(JSON.stringify(model.requests.at(-1).body.input)).toContain("limits.maxJobs");
  expect(execute).toHaveBeenCalledTimes(1);
});

test("a consumer that reads nothing stalls no other key, and later gets all its text in fewer pieces", async () => {
  const deltas = Array.from({ length: 3000 }, (_, index) => `${index} `);
  const { adapter } = await onCodex(({ lastUserText }) => (lastUserText === "long" ? { text: deltas } : "quick"), {
    limits: { maxHeldEvents: 200 },
  });
  const slow = await adapter.startTurn("alpha", "long");
  const iterator = slow[Symbol.asyncIterator]();
  expect((await adapter.run("beta", "go")).text).toBe("quick");
  await slow.result();
  const pieces = deltasOf(await eventsOf({ [Symbol.asyncIterator]: () => iterator }));
  expect(pieces.join("")).toBe(deltas.join(""));
  expect(pieces.length).toBeLessThanOrEqual(200);
});

const change = { type: "fileChange", changes: [{ path: "file", diff: "x".repeat(101) }] };

test.each([
  ["maxHeldEvents", "plans", (server) => [..."123456"].map(() => server.notify("turn/plan/updated", { plan: [] }))],
  ["maxHeldText", "text", (server) => server.text("x".repeat(101))],
  ["maxHeldText", "file changes", (server) => server.notify("item/started", { item: change })],
])(
  "a consumer over %s behind in %s gets what came before, with no gap, and then the error",
  async (limit, _, flood) => {
    const { start, roundTrip } = await onFake({ limits: { maxHeldEvents: 5, maxHeldText: 100 } });
    const [alpha, beta] = [await start("alpha"), await start("beta")];
    alpha.server.text("before");
    flood(alpha.server);
    alpha.server.text("after");
    alpha.server.complete();
    await roundTrip();
    const events = [];
    const read = async () => {
      for await (const event of alpha.turn) events.push(event);
    };
    expect(await failureOf(read())).toMatchObject(over(limit));
    expect(deltasOf(events)).toEqual(["before"]);
    beta.server.complete();
    expect((await beta.turn.result()).status).toBe("completed");
  },
);

test("text over the real server's own limit is LimitExceeded, and the key goes on", async () => {
  const { adapter } = await onCodex(["ok"]);
  await expect(adapter.run("alpha", "x".repeat(2 ** 20 + 1))).rejects.toMatchObject({ kind: "LimitExceeded" });
  expect((await adapter.run("alpha", "go")).text).toBe("ok");
});

test("an inbox that outgrows the real server's limit on one message does not block its key", async () => {
  const { adapter } = await onCodex(() => "ok");
  const entry = "x".repeat(600_000);
  await Promise.allSettled([adapter.inbox("alpha").add(entry), adapter.inbox("alpha").add(entry)]);
  expect((await adapter.run("alpha", "go")).text).toBe("ok");
  expect(await adapter.inbox("alpha").size()).toBe(1);
  await adapter.run("alpha", "again");
  expect(await adapter.inbox("alpha").size()).toBe(0);
});
