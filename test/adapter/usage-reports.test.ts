import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { onCodex, open } from "../support/open.js";

test("a report that onUsage throws on comes again under the same id, also after a restart", async () => {
  const store = memoryStore();
  const seen = [];
  const twice = gate();
  const onUsage = (report) => {
    if (seen.push(report) === 2) twice.open();
    throw new Error("the billing service is down");
  };
  const { adapter, codex } = await onCodex(["hello"], { store, onUsage });
  await adapter.run("alpha", "hi", { context: { user: 7 } });
  await twice.opened;
  await adapter.close();
  const accepted = [];
  for (const _ of [1, 2])
    await (await open({ ...codex.options, store, onUsage: async (report) => accepted.push(report) })).close();
  expect(seen[0]).toMatchObject({ id: expect.any(String), context: { user: 7 }, usage: { inputTokens: 10 } });
  expect([seen[1], ...accepted]).toEqual([seen[0], seen[0]]);
});

test("the span of a turn that fails has its usage", async () => {
  const attributes = {};
  const span = {
    setAttributes: (more) => Object.assign(attributes, more),
    setAttribute: () => span,
    setStatus: () => span,
    isRecording: () => true,
    end() {},
  };
  const tools = [{ name: "look", description: "", inputSchema: {}, execute: () => "seen" }];
  const { adapter } = await onCodex([{ toolCall: "look" }, { httpError: 400 }], {
    tools,
    tracer: { startSpan: () => span },
  });
  await expect(adapter.run("alpha", "hi")).rejects.toMatchObject({ kind: "Server" });
  expect(attributes).toMatchObject({ "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 5 });
});
