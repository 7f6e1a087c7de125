import { expect, test } from "vitest";
import { onCodex } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { shell, spawn } from "../support/steps.js";

/** A model that calls a tool for as long as it is let, or as often as the input says. */
async function looping(options, step = { toolCall: "tick", arguments: {} }) {
  const counts = { ticks: 0, tokens: 0 };
  const tick = { name: "tick", description: "Ticks", inputSchema: { type: "object" }, execute: () => ++counts.ticks };
  let left = 0;
  const script = ({ lastUserText, lastToolOutput }) => {
    if (lastToolOutput === undefined) left = Number(lastUserText);
    return left-- > 0 ? step : "done";
  };
  const onUsage = ({ usage }) => (counts.tokens += usage.inputTokens + usage.outputTokens);
  return { ...(await onCodex(script, { tools: [tick], onUsage, ...options })), counts };
}

test.for([
  ["modelCalls", 3],
  ["toolCalls", 2],
  ["tokens", 40],
])("a turn stops at its %s, reports its usage, and the key goes on", async ([name, limit]) => {
  const { adapter, model, counts } = await looping({ budget: { [name]: limit } });
  const error = await failureOf(adapter.run("alpha", "1000"));
  expect(error).toMatchObject({ kind: "LimitExceeded", code: "budgetExceeded" });
  expect(error.message).toContain(`budget.${name}`);
  expect(model.requests.length).toBeLessThanOrEqual(4);
  expect(counts.ticks).toBeLessThanOrEqual(name === "toolCalls" ? 2 : 4);
  expect(counts.tokens).toBeGreaterThanOrEqual(30);
  expect((await adapter.run("alpha", "0")).text).toBe("done");
});

test("a turn that uses just its budget completes", async () => {
  const { adapter } = await looping({ budget: { modelCalls: 3, toolCalls: 2, tokens: 45 } });
  expect((await adapter.run("alpha", "2")).text).toBe("done");
});

test("a turn's budget takes the place of its key's, member by member", async () => {
  const { adapter } = await looping({ budget: { toolCalls: 1, modelCalls: 4 } });
  expect((await adapter.run("alpha", "3", { budget: { toolCalls: 9 } })).text).toBe("done");
  await expect(adapter.run("alpha", "8", { budget: { toolCalls: 9 } })).rejects.toThrow(/modelCalls/);
});

test("commands count as tool calls", async () => {
  const { adapter } = await looping({ builtinTools: true, budget: { toolCalls: 2 } }, shell("true"));
  await expect(adapter.run("alpha", "1000")).rejects.toThrow(/toolCalls/);
});

test.for(["modelCalls", "toolCalls"])("a sub-agent's %s count", async (name) => {
  const script = ({ lastUserText, lastToolOutput }) =>
    lastUserText === "help" ? shell("true") : lastToolOutput ? { stall: true } : spawn("help");
  const { adapter } = await onCodex(script, { builtinTools: true, budget: { [name]: 5 } });
  await expect(adapter.run("alpha", "go")).rejects.toThrow(`budget.${name}`);
});
