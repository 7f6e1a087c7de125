import { expect, test } from "vitest";
import { z } from "zod";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { openMortal, writing } from "../support/mortal.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { eventsOf, failureOf } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

const once = { idempotencyKey: "delivery-1" };
const tools = [{ ...lookup, execute: () => "found" }];

test("a repeat gets the first turn's result and runs nothing, after a restart and while the key is busy too", async () => {
  const store = memoryStore();
  const { adapter, codex, model } = await onCodex(['{"n":1}', "Another key", { stall: true }], { store });
  const options = { ...once, outputSchema: z.object({ n: z.number() }) };
  const first = await adapter.run("alpha", "go", options);
  expect((await adapter.run("beta", "go", once)).text).toBe("Another key");
  await adapter.close();

  const after = await open({ ...codex.options, store });
  expect(await eventsOf(await after.startTurn("alpha", "go", options))).toEqual([
    { type: "text", delta: '{"n":1}' },
    { type: "done", result: first },
  ]);
  expect(model.requests).toHaveLength(2);
  await after.startTurn("alpha", "something else");
  expect(await after.run("alpha", "go", options)).toEqual(first);
  await expect(after.run("alpha", "go", { idempotencyKey: "new" })).rejects.toMatchObject({ kind: "Busy" });
});

test("a repeat waits while the first is running, in this process or another, unless its own signal aborts", async () => {
  const answer = gate();
  const store = memoryStore();
  const { adapter, codex, model } = await onCodex([[{ waitFor: answer.opened }, "The answer"]], { store });
  const other = await open({ ...codex.options, store });
  const here = [adapter.run("alpha", "go", once), adapter.run("alpha", "go", once)];
  await model.nextRequest();
  const there = other.run("alpha", "go", once);
  await expect(adapter.run("alpha", "go", { ...once, signal: AbortSignal.abort() })).rejects.toMatchObject({
    kind: "Interrupted",
  });
  answer.open();
  expect((await Promise.all([...here, there])).map(({ text }) => text)).toEqual(Array(3).fill("The answer"));
  expect(model.requests).toHaveLength(1);
});

test("a turn that failed is run again only if no tool had started", async () => {
  const { adapter, model } = await onCodex([{ httpError: 400 }, { toolCall: "lookup" }, { httpError: 400 }], { tools });
  await failureOf(adapter.run("alpha", "go", once));
  await failureOf(adapter.run("alpha", "go", once));
  const error = await failureOf(adapter.run("alpha", "go", once));
  expect(error).toMatchObject({ retryable: false, message: expect.stringContaining("after a tool had started") });
  expect(model.requests).toHaveLength(3);
});

async function cutOff(script, fatal) {
  const codex = await startCodex(script);
  const options = { ...codex.options, tools, store: memoryStore() };
  const { adapter, died, die } = await openMortal(options, fatal);
  const failed = failureOf(adapter.run("alpha", "go", once));
  if (!fatal) await codex.model.nextRequest().then(die);
  await Promise.all([failed, died]);
  return { after: await open(options), model: codex.model };
}

test("the repeat of a turn that a crash cut off after a tool had started is an error that says so", async () => {
  const { after } = await cutOff([{ toolCall: "lookup" }], writing("put", "journal"));
  await expect(after.run("alpha", "go", once)).rejects.toMatchObject({
    code: "cutOff",
    retryable: false,
    message: expect.stringContaining("cut off after a tool had started"),
  });
});

test("the repeat of a turn that a crash cut off before any tool runs", async () => {
  const { after } = await cutOff([{ stall: true }, "Second try"]);
  expect((await after.run("alpha", "go", once)).text).toBe("Second try");
});

test("the repeat of a turn that the server finished just before the host died gets its answer", async () => {
  const { after, model } = await cutOff([{ toolCall: "lookup" }, "The answer"], writing("put", "receipt"));
  expect(await after.run("alpha", "go", once)).toMatchObject({ status: "completed", text: "The answer" });
  expect(model.requests).toHaveLength(2);
});

test("the repeat of a turn that was cut off while a call waited for approval runs", async () => {
  const asked = gate();
  const codex = await startCodex([{ toolCall: "lookup" }, "Second try"]);
  const onApproval = () => new Promise(() => asked.open());
  const options = { ...codex.options, tools: [{ ...tools[0], needsApproval: true }], onApproval, store: memoryStore() };
  const { adapter, die } = await openMortal(options);
  await Promise.all([failureOf(adapter.run("alpha", "go", once)), asked.opened.then(die)]);
  expect((await (await open(options)).run("alpha", "go", once)).text).toBe("Second try");
});
