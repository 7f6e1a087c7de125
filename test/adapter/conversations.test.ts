import { expect, test } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { deltasOf, eventsOf } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

test("a key remembers its earlier turns, and another key doesn't see them", async () => {
  const { adapter, model } = await onCodex(["one", "two", "three"]);
  const first = await adapter.run("alpha", "my name is Ada");
  const second = await adapter.run("alpha", "who am I?");
  const other = await adapter.run("beta", "and I?");
  expect(second).toMatchObject({ status: "completed", text: "two", threadId: first.threadId });
  expect(other.threadId).not.toBe(first.threadId);
  expect(model.requests[1].userTexts.slice(-2)).toEqual(["my name is Ada", "who am I?"]);
  expect(model.requests[2].userTexts).not.toContain("my name is Ada");
});

test("50 keys run at once on the real binary, and each sees only its own text, calls and results", async () => {
  const keys = Array.from({ length: 50 }, (_, n) => `key-${n}`);
  const everyone = gate();
  let arrived = 0;
  const { adapter, model } = await onCodex(
    ({ lastUserText: key, lastToolOutput }) => {
      if (lastToolOutput) return { text: [key, " got ", lastToolOutput] };
      if (++arrived === keys.length) everyone.open();
      return [{ waitFor: everyone.opened }, { toolCall: "lookup", arguments: { id: key }, callId: "same-everywhere" }];
    },
    { tools: [lookup] },
  );

  await Promise.all(
    keys.map(async (key) => {
      const turn = await adapter.startTurn(key, key);
      const events = [];
      for await (const event of turn) {
        events.push(event);
        if (event.type === "toolCall") await turn.respond(event.call.callId, { success: true, output: `<${key}>` });
      }
      expect(events.flatMap((event) => event.call?.arguments ?? [])).toEqual([{ id: key }]);
      expect(deltasOf(events).join("")).toBe(`${key} got <${key}>`);
      expect(events.at(-1).result).toMatchObject({ status: "completed", text: `${key} got <${key}>` });
    }),
  );
  expect(model.requests).toHaveLength(100);
});

test("a minimal server is enough, and it is asked only for what it knows", async () => {
  const { adapter, fake, start } = await onFake();
  const { turn, server } = await start("alpha", "hello");
  server.text("Hi");
  server.complete();
  expect(await eventsOf(turn)).toEqual([
    { type: "text", delta: "Hi" },
    { type: "done", result: { status: "completed", text: "Hi", threadId: "thread-1", turnId: "turn-1" } },
  ]);
  await adapter.closeConversation("alpha");
  await adapter.close();
  const methods = fake.received.map((message) => message.method);
  expect(methods).toEqual(["initialize", "initialized", "thread/start", "turn/start", "thread/unsubscribe"]);
  expect(fake.paramsOf("turn/start")).toMatchObject([
    { threadId: "thread-1", input: [{ type: "text", text: "hello" }] },
  ]);
});

test("a thread is persistent and read-only, and is started with the model and the tools", async () => {
  const { fake, start } = await onFake({ model: "some-model", tools: [lookup] });
  await start();
  const [params] = fake.paramsOf("thread/start");
  expect(params).toMatchObject({ model: "some-model", sandbox: "read-only" });
  expect(params.dynamicTools).toEqual([{ type: "function", ...lookup }]);
  expect(params).not.toHaveProperty("ephemeral");
});

test("a second turn on a key is Busy, and the first goes on", async () => {
  const { adapter, start } = await onFake();
  const { turn, server } = await start("alpha");
  await expect(adapter.startTurn("alpha", "again")).rejects.toMatchObject({ kind: "Busy" });
  server.complete();
  expect((await turn.result()).status).toBe("completed");
});

test("of two turns asked for in the same tick, the second is Busy and nothing is sent for it", async () => {
  const { adapter, fake } = await onFake();
  const both = await Promise.allSettled([adapter.startTurn("alpha", "first"), adapter.startTurn("alpha", "second")]);
  expect(both).toMatchObject([{ status: "fulfilled" }, { reason: { kind: "Busy" } }]);
  expect(fake.paramsOf("thread/start")).toHaveLength(1);
  expect(fake.paramsOf("turn/start")).toMatchObject([{ input: [{ text: "first" }] }]);
});

test("the key is free by the time done is delivered", async () => {
  const { start } = await onFake();
  const { turn, server } = await start("alpha");
  server.complete();
  let next;
  for await (const event of turn) if (event.type === "done") next = await start("alpha");
  expect(next.server.threadId).toBe(server.threadId);
});

test("closing a conversation is Busy during a turn, even one asked for in the same tick", async () => {
  const { adapter, fake } = await onFake();
  const starting = adapter.startTurn("alpha", "go");
  await expect(adapter.closeConversation("alpha")).rejects.toMatchObject({ kind: "Busy" });
  await starting;
  await expect(adapter.closeConversation("alpha")).rejects.toMatchObject({ kind: "Busy" });
  expect(fake.paramsOf("thread/unsubscribe")).toEqual([]);
});

test("closing twice unsubscribes once, and closing an unknown key sends nothing", async () => {
  const { adapter, fake, start } = await onFake();
  const { turn, server } = await start("alpha");
  server.complete();
  await turn.result();
  await Promise.all([adapter.closeConversation("alpha"), adapter.closeConversation("alpha")]);
  await adapter.closeConversation("alpha");
  await adapter.closeConversation("never used");
  expect(fake.paramsOf("thread/unsubscribe")).toEqual([{ threadId: "thread-1" }]);
});

test("the turn after a close gets a fresh thread with no history", async () => {
  const { adapter, model } = await onCodex(["one", "two"]);
  const before = await adapter.run("alpha", "remember this");
  await adapter.closeConversation("alpha");
  const after = await adapter.run("alpha", "anything?");
  expect(after.threadId).not.toBe(before.threadId);
  expect(model.requests[1].userTexts).not.toContain("remember this");
});

test.each(["thread/start", "turn/start"])(
  "a refused %s is a Server error, and the key stays usable",
  async (method) => {
    let count = 0;
    const refuseOnce = (request) => (count++ === 0 ? request.refuse(-32600, "not today") : request.proceed());
    const { adapter, start } = await onFake({}, { [method]: refuseOnce });
    await expect(adapter.startTurn("alpha", "go")).rejects.toMatchObject({
      kind: "Server",
      rpcCode: -32600,
      message: expect.stringContaining("not today"),
    });
    const { turn, server } = await start("alpha");
    server.complete();
    expect((await turn.result()).status).toBe("completed");
  },
);

test("any non-empty string is a key, and the empty one is refused", async () => {
  const { adapter, start } = await onFake();
  for (const key of ["__proto__", "constructor", "../a b\n🦊"]) expect((await start(key)).turn.key).toBe(key);
  await expect(adapter.run("", "go")).rejects.toMatchObject({ kind: "InvalidArgument" });
});
