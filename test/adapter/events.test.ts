import { expect, test } from "vitest";
import { onCodex, onFake } from "../support/open.js";
import { deltasOf, eventsOf, failureOf } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

test("events that come before the reply to turn/start are kept in order, the end included", async () => {
  function early({ params, reply }, fake) {
    const server = fake.turn(params.threadId, "early");
    server.text("a", "b", "c");
    server.complete();
    reply({ turn: { id: "early" } });
  }
  const { adapter } = await onFake({}, { "turn/start": early });
  const events = await eventsOf(await adapter.startTurn("alpha", "go"));
  expect(deltasOf(events).join("")).toBe("abc");
  expect(events.at(-1).result).toMatchObject({ status: "completed", turnId: "early" });
});

test("a tool call that comes before the reply to turn/start keeps its place and can be answered", async () => {
  function early({ params, reply }, fake) {
    const server = fake.turn(params.threadId, "early");
    server.text("before");
    server.callTool("lookup").then(() => server.complete());
    server.text("after");
    reply({ turn: { id: "early" } });
  }
  const { adapter } = await onFake({ tools: [lookup] }, { "turn/start": early });
  const turn = await adapter.startTurn("alpha", "go");
  const seen = [];
  for await (const event of turn) {
    seen.push(event.delta ?? event.type);
    if (event.type === "toolCall") await turn.respond(event.call.callId, { success: true, output: "" });
  }
  expect(seen).toEqual(["before", "toolCall", "after", "done"]);
});

test("what is held back before the reply to turn/start is bounded", async () => {
  function flood({ params, reply }, fake) {
    for (let n = 0; n < 100; n++) fake.turn(params.threadId, "early").notify("warning", { message: `${n}` });
    reply({ turn: { id: "early" } });
  }
  const { adapter, fake } = await onFake({ limits: { maxHeldEvents: 10 } }, { "turn/start": flood });
  const error = await failureOf(adapter.run("alpha", "go"));
  expect(error).toMatchObject({ kind: "LimitExceeded", message: expect.stringContaining("maxHeldEvents") });
  expect((await fake.next("turn/interrupt")).params.turnId).toBe("early");
});

test("a turn that fails on the real binary throws the server's message and code, and the key goes on", async () => {
  const error = { code: "context_length_exceeded", message: "too long" };
  const { adapter } = await onCodex((_, index) =>
    index === 0 ? { raw: { type: "response.failed", response: { error } } } : "better",
  );
  const turn = await adapter.startTurn("alpha", "go");
  const failure = { kind: "Server", code: "contextWindowExceeded", message: expect.stringContaining("context window") };
  await expect(eventsOf(turn)).rejects.toMatchObject(failure);
  await expect(turn.result()).rejects.toMatchObject(failure);
  expect((await adapter.run("alpha", "again")).text).toBe("better");
});

test.each([
  ["an object", { message: "it broke", codexErrorInfo: { httpConnectionFailed: {} } }, "httpConnectionFailed"],
  ["null", { message: "it broke", codexErrorInfo: null }, undefined],
  ["missing, with the whole error", undefined, undefined],
])("a failed turn is a Server error when its error info is %s", async (_, error, code) => {
  const { start } = await onFake();
  const { turn, server } = await start();
  server.complete("failed", { error });
  const failure = await failureOf(turn.result());
  expect([failure.kind, failure.code]).toEqual(["Server", code]);
  expect(failure.message).toContain(error?.message ?? "failed");
});

test("a failed turn that nobody watches frees its key and causes no unhandled rejection", async () => {
  const { start, roundTrip } = await onFake();
  const { server } = await start("alpha");
  server.complete("failed", { error: { message: "unseen" } });
  await roundTrip();
  expect((await start("alpha")).turn.id).toBe("turn-2");
});

test("a dropped model stream is a retry event, and the turn completes", async () => {
  const { adapter } = await onCodex([{ cut: true }, { cut: true }, "third try"]);
  const events = await eventsOf(await adapter.startTurn("alpha", "go"));
  // The server keeps its first reconnection to itself.
  expect(events.filter((event) => event.type === "retry")).toHaveLength(1);
  expect(events.at(-1).result).toMatchObject({ status: "completed", text: "third try" });
});

test("the end of an earlier turn, or of another thread's, leaves the running turn alone", async () => {
  const { fake, start } = await onFake();
  const earlier = await start();
  earlier.server.complete();
  await earlier.turn.result();

  const { turn, server } = await start();
  for (const stranger of [earlier.server, fake.turn("sub-agent", "its-turn"), fake.turn("sub-agent", server.turnId)]) {
    stranger.text("not ours");
    stranger.complete("failed", { error: { message: "not ours" } });
  }
  server.text("ours");
  server.complete();
  expect(await turn.result()).toMatchObject({ status: "completed", text: "ours" });
});

test("an earlier turn's end that comes just before the reply to turn/start is ignored", async () => {
  function stale(request, fake) {
    fake.turn(request.params.threadId, "earlier").complete();
    request.proceed();
  }
  const { start } = await onFake({}, { "turn/start": stale });
  const { turn, server } = await start();
  server.text("ours");
  server.complete();
  expect((await turn.result()).text).toBe("ours");
});

test.each([
  ["whole, with no deltas", { text: "Hello there", whole: true }],
  ["as deltas and then whole", { text: ["Hello", " there"] }],
])("a message that comes %s is emitted once", async (_, step) => {
  const { adapter } = await onCodex([step]);
  const events = await eventsOf(await adapter.startTurn("alpha", "go"));
  expect(deltasOf(events).join("")).toBe("Hello there");
  expect(events.at(-1).result.text).toBe("Hello there");
});

test("deltas with no item id are not repeated by the whole message that follows", async () => {
  const { start } = await onFake();
  const { turn, server } = await start();
  server.text("Hel", "lo");
  server.notify("item/completed", { item: { type: "agentMessage", id: "m1", text: "Hello" } });
  server.complete();
  expect(deltasOf(await eventsOf(turn)).join("")).toBe("Hello");
});

test("commentary is streamed, and the result is the final answer alone", async () => {
  const { adapter } = await onCodex([
    [
      { text: "Let me think. ", phase: "commentary" },
      { text: "42", phase: "final" },
    ],
  ]);
  const events = await eventsOf(await adapter.startTurn("alpha", "go"));
  expect(deltasOf(events).join("")).toBe("Let me think. 42");
  expect(events.at(-1).result.text).toBe("42");
});

test("a newer server's fields, item types, enum values and notifications are tolerated", async () => {
  const initialize = ({ reply }) => reply({ userAgent: "codex/99.0.0", novelty: {} });
  const { start } = await onFake({}, { initialize });
  const { turn, server } = await start();
  server.notify("hologram/projected", { size: 3 });
  server.notify("item/started", { item: { type: "hologram", id: "h" } });
  server.notify("item/completed", { item: { type: "hologram", id: "h", status: "shimmering", text: 7 } });
  server.notify("thread/status/changed", { status: { type: "dreaming" } });
  server.notify("item/agentMessage/delta", { itemId: "m", delta: "Hi", tone: "warm" });
  server.notify("item/completed", { item: { type: "agentMessage", id: "m", text: "Hi", phase: "epilogue", mood: 1 } });
  server.complete("completed", { items: "elsewhere", carbon: 0.1 });
  expect(await eventsOf(turn)).toMatchObject([
    { type: "item", item: { type: "other", id: "h", status: "running", raw: { type: "hologram" } } },
    { type: "item", item: { type: "other", id: "h", status: "failed", raw: { type: "hologram", text: 7 } } },
    { type: "text", delta: "Hi" },
    { type: "done", result: { status: "completed", text: "Hi" } },
  ]);
});

test("the host is told when the model is rerouted", async () => {
  const { start } = await onFake();
  const { turn, server } = await start();
  server.notify("model/rerouted", { fromModel: "big", toModel: "careful", reason: "highRiskCyberActivity" });
  server.complete();
  expect(await eventsOf(turn)).toMatchObject([
    { type: "warning", message: expect.stringContaining("careful") },
    { type: "done" },
  ]);
});
