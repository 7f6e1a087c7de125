import { expect, test, vi } from "vitest";
import { ASYNC_TOOL_ACKNOWLEDGEMENT } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { onCodex } from "../support/open.js";
import { call, tool, untilAborted } from "./calling.js";

const itemsWith = (text, { body }) => body.input.filter((item) => JSON.stringify(item).includes(text));
const stored = (adapter) => vi.waitFor(async () => expect(await adapter.inbox("alpha").size()).toBe(1), 30_000);

/** The model launches `build` at its first request, and says "ok" from then on. */
function onJob(execute, more = {}, options = {}) {
  const tools = [tool("build", execute, { background: true, ...more })];
  return onCodex((_, index) => (index === 0 ? call("build") : "ok"), { tools, ...options });
}

function expectOneOutput(text, request) {
  const found = itemsWith(text, request);
  expect(found).toMatchObject([{ type: "function_call_output" }]);
  expect(JSON.stringify(found)).toContain("c1");
}

test("a job is acknowledged at once, is listed, and its result comes once with the next turn", async () => {
  const built = gate();
  const { adapter, model } = await onJob(() => built.opened);
  await adapter.run("alpha", "go");
  expect(model.requests[1].lastToolOutput).toBe(ASYNC_TOOL_ACKNOWLEDGEMENT);
  expect(adapter.jobs()).toMatchObject([{ key: "alpha", callId: "c1", name: "build" }]);
  expect(adapter.jobs("beta")).toEqual([]);
  built.open("BUILT");
  await stored(adapter);
  expect(adapter.jobs()).toEqual([]);
  expect(await adapter.journal("alpha")).toMatchObject([{ background: true, status: "completed" }]);
  for (const input of ["next", "again"]) {
    await adapter.run("alpha", input);
    expectOneOutput("BUILT", model.requests.at(-1));
  }
});

test("a result that comes during a turn goes into that turn, once", async () => {
  const built = gate();
  const tools = [tool("build", () => built.opened, { background: true }), tool("chore", () => built.open("BUILT"))];
  // The model keeps its turn going until it has seen the result.
  const script = (request, index) => {
    if (itemsWith("BUILT", request).length > 0) return "seen";
    return index === 0 ? call("build") : call("chore", {}, `chore${index}`);
  };
  const { adapter, model } = await onCodex(script, { tools });
  expect((await adapter.run("alpha", "go")).text).toBe("seen");
  await adapter.run("alpha", "again");
  expectOneOutput("BUILT", model.requests.at(-1));
});

test("a job that ends at once is acknowledged before its result", async () => {
  const { adapter, model } = await onJob(() => "BUILT");
  await adapter.run("alpha", "go");
  await adapter.run("alpha", "again");
  expectOneOutput("BUILT", model.requests.at(-1));
  const history = JSON.stringify(model.requests.at(-1).body.input);
  expect(history.split("BUILT")[0]).toContain(ASYNC_TOOL_ACKNOWLEDGEMENT);
});

test("with wake, a result starts a turn and onTurn gets it", async () => {
  const [built, woken] = [gate(), gate()];
  const onTurn = (turn) => woken.open(turn.result());
  const { adapter, model } = await onJob(() => built.opened, { wake: true }, { onTurn });
  await adapter.run("alpha", "go");
  built.open("BUILT");
  expect((await woken.opened).text).toBe("ok");
  expectOneOutput("BUILT", model.requests[2]);
  expect(await adapter.inbox("alpha").size()).toBe(0);
});

test("a cancelled job is aborted, wakes nothing, and the model is told", async () => {
  const onTurn = vi.fn();
  const { adapter, model } = await onJob((_, { signal }) => untilAborted(signal), { wake: true }, { onTurn });
  await adapter.run("alpha", "go");
  const [{ id }] = adapter.jobs("alpha");
  expect([await adapter.cancelJob(id), await adapter.cancelJob(id)]).toEqual([true, false]);
  await adapter.run("alpha", "again");
  expectOneOutput("the job was cancelled", model.requests.at(-1));
  expect(onTurn).not.toHaveBeenCalled();
});

test("a cancelled job that ignores its signal is reported all the same, and its late result is dropped", async () => {
  const built = gate();
  const { adapter, model } = await onJob(() => built.opened, {}, { timeouts: { toolStopMs: 20 } });
  await adapter.run("alpha", "go");
  await adapter.cancelJob(adapter.jobs()[0].id);
  expect(await adapter.journal("alpha")).toMatchObject([{ status: "unknown" }]);
  built.open("BUILT");
  await adapter.run("alpha", "again");
  expectOneOutput("the job was cancelled", model.requests.at(-1));
  expect(itemsWith("BUILT", model.requests.at(-1))).toEqual([]);
});

test.each(["interrupt", "closeConversation"])("%s drops a key's jobs without a word to the model", async (method) => {
  const { adapter } = await onJob((_, { signal }) => untilAborted(signal));
  await adapter.run("alpha", "go");
  await adapter[method]("alpha");
  expect(adapter.jobs()).toEqual([]);
  expect(await adapter.inbox("alpha").size()).toBe(0);
  expect(await adapter.journal("alpha")).toMatchObject([{ status: "unknown" }]);
});

test("a job can ask permission after its turn has ended, and its failure reaches the model", async () => {
  const later = gate();
  const execute = (_, { requestPermission }) => later.opened.then(() => requestPermission());
  const { adapter, model } = await onJob(execute, {}, { onApproval: () => "cancel" });
  await adapter.run("alpha", "go");
  later.open();
  await stored(adapter);
  expect((await adapter.run("alpha", "again")).status).toBe("completed");
  expectOneOutput("was denied", model.requests.at(-1));
});

test("maxJobs counts the jobs of one key that are still running", async () => {
  const execute = vi.fn((_, { signal }) => untilAborted(signal));
  const script = ({ body }, index) =>
    JSON.stringify(body.input.at(-1)).includes('"go"') ? call("build", {}, `c${index}`) : "ok";
  const tools = [tool("build", execute, { background: true })];
  const { adapter, model } = await onCodex(script, { tools, limits: { maxJobs: 1 } });
  for (const key of ["alpha", "beta", "alpha"]) await adapter.run(key, "go");
  expect(execute).toHaveBeenCalledTimes(2);
  await adapter.cancelJob(adapter.jobs("alpha")[0].id);
  await adapter.run("alpha", "go");
  expect(execute).toHaveBeenCalledTimes(3);
  expect(itemsWith("limits.maxJobs", model.requests.at(-1))).toHaveLength(1);
});
