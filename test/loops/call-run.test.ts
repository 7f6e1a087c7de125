import { expect, test } from "vitest";
import { z } from "zod";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { losable } from "../support/mortal.js";
import { onCodex } from "../support/open.js";

/** A message `ask KEY: TEXT` has the model put TEXT to that key, and pass on what it hears. */
async function setUp(answer = () => "because", options = {}) {
  const contexts = [];
  const execute = async ({ key, text }, call) => {
    contexts.push(call.context);
    return (await call.run(key, text)).text;
  };
  const ask = { name: "ask", description: "", inputSchema: z.object({ key: z.string(), text: z.string() }), execute };
  const script = (request) => {
    const [, key, text] = /^ask (\w+): (.*)/.exec(request.lastUserText) ?? [];
    return request.lastToolOutput ?? (key ? { toolCall: "ask", arguments: { key, text } } : answer(request));
  };
  const reports = [];
  const conversation = (key) => ({ developerInstructions: `You are ${key}.` });
  const host = await onCodex(script, {
    tools: [ask],
    conversation,
    onUsage: (it) => void reports.push(it),
    ...options,
  });
  return { ...host, reports, contexts };
}

test("a specialist has its own settings and its caller's context, and its usage is reported once, as the caller's", async () => {
  const { adapter, model, reports, contexts } = await setUp(undefined, { limits: { maxConcurrentTurns: 1 } });
  const { text, usage } = await adapter.run("front", "ask middle: ask expert: why?", { context: { user: 7 } });
  expect(text).toBe("because");
  expect(JSON.stringify(model.requests[2].body.input)).toContain("You are expert.");
  expect(contexts).toEqual([{ user: 7 }, { user: 7 }]);
  expect(reports.map(({ key, context }) => [key, context])).toEqual(Array(5).fill(["front", { user: 7 }]));
  expect(reports.filter(({ source }) => source === "subAgent")).toHaveLength(3);
  expect([usage.inputTokens, (await adapter.usage("front")).total.inputTokens]).toEqual([50, 50]);
});

test("what a specialist spends counts against its caller's budget", async () => {
  const { adapter } = await setUp(() => ["dear", { usage: { inputTokens: 5000 } }]);
  const turn = adapter.run("front", "ask expert: why?", { budget: { tokens: 1000 } });
  await expect(turn).rejects.toMatchObject({ code: "budgetExceeded" });
});

test("a specialist stops when its caller does", async () => {
  const { adapter, model } = await setUp(() => ({ stall: true }));
  const turn = await adapter.startTurn("front", "ask expert: why?");
  await model.nextRequest(({ lastUserText }) => lastUserText === "why?");
  await turn.interrupt();
  expect(adapter.stats()).toMatchObject({ runningTurns: 0, waitingTurns: 0 });
});

test("a call that would wait for itself is refused, also when two turns call each other", async () => {
  const { adapter } = await setUp();
  expect((await adapter.run("a", "ask b: ask a: why?")).text).toContain('"b" → "a" → "b"');
  const both = gate();
  const other = await setUp(undefined, {
    beforeTool: (_, { key }) => (key === "a" ? both.opened : both.open()),
  });
  const texts = await Promise.all([other.adapter.run("a", "ask b: why?"), other.adapter.run("b", "ask a: why?")]);
  expect(texts.map(({ text }) => (text.includes("would each wait") ? "refused" : text)).sort()).toEqual([
    "because",
    "refused",
  ]);
});

test("a key that was lost with the store while it waited for another can be called by that one afterwards", async () => {
  const { store, lose } = losable(await memoryStore().open());
  const { adapter, model } = await setUp(({ lastUserText }) => (lastUserText === "hold" ? { stall: true } : "fine"), {
    store,
  });
  const asking = adapter.run("alpha", "ask beta: hold");
  await model.nextRequest(({ lastUserText }) => lastUserText === "hold");
  lose();
  await expect(asking).rejects.toMatchObject({ kind: "Store" });
  await expect.poll(async () => (await adapter.run("beta", "ask alpha: well?")).text).toBe("fine");
});
