import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { onCodex, open, startCodex } from "../support/open.js";

const ask = (execute, more = {}) => ({
  name: "ask",
  description: "",
  inputSchema: { type: "object" },
  execute,
  ...more,
});

test("of two turns in two adapters that call each other, one is refused", async () => {
  const codex = await startCodex(({ lastUserText, lastToolOutput }) =>
    lastUserText === "why?" ? "because" : (lastToolOutput ?? { toolCall: "ask" }),
  );
  const arrived = { a: gate(), b: gate() };
  async function execute(_, { key, run }) {
    const other = key === "a" ? "b" : "a";
    arrived[key].open();
    await arrived[other].opened;
    return (await run(other, "why?")).text;
  }
  const options = { ...codex.options, store: memoryStore(), tools: [ask(execute)] };
  const [first, second] = [await open(options), await open(options)];
  const results = await Promise.all([first.run("a", "go"), second.run("b", "go")]);
  const texts = results.map(({ text }) => (text.includes("would each wait") ? "refused" : text));
  expect(texts.sort()).toEqual(["because", "refused"]);
});

test("a background job's calls stop at the budget of the turn that started it, though that has ended", async () => {
  const [callerEnded, outcomes] = [gate(), gate()];
  let steps = 0;
  const script = ({ lastUserText, lastToolOutput }) => {
    if (lastUserText === "go") return lastToolOutput ? "started" : { toolCall: "ask" };
    return ++steps < 8 ? { toolCall: "step" } : "done";
  };
  async function execute(_, { run }) {
    await callerEnded.opened;
    const attempt = () => run("expert", "work").catch((error) => error);
    outcomes.open([await attempt(), await attempt()]);
  }
  const tools = [ask(execute, { background: true }), ask(() => "stepped", { name: "step" })];
  const { adapter, model } = await onCodex(script, { tools });
  await adapter.run("front", "go", { budget: { modelCalls: 4 } });
  callerEnded.open();
  expect(await outcomes.opened).toMatchObject([{ code: "budgetExceeded" }, { code: "budgetExceeded" }]);
  expect(model.requests.length).toBeLessThanOrEqual(6);
});
