import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { writing } from "../support/mortal.js";
import { onCodex, onFake } from "../support/open.js";
import { eventsOf, nextEvent } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { call, calling, itemsOf, PIXEL, tool, untilAborted } from "./calling.js";

test("text, JSON and images reach the model, and each item shows the same text", async () => {
  const path = join(scratch(), "pixel.png");
  writeFileSync(path, PIXEL, "base64");
  const values = {
    text: "plain",
    json: { id: [1] },
    inline: ["look", { type: "image", url: `data:image/png;base64,${PIXEL}` }],
    local: { type: "localImage", path },
  };
  const calls = Object.keys(values).map((id) => call("give", {}, id));
  const { adapter, model } = await onCodex([calls, "ok"], { tools: [tool("give", (_, { callId }) => values[callId])] });
  const ended = itemsOf(await eventsOf(await adapter.startTurn("alpha", "go"))).filter((item) => "output" in item);
  const outputs = { text: "plain", json: '{"id":[1]}', inline: "look", local: "" };
  expect(model.requests[1].toolOutputs).toEqual(outputs);
  expect(JSON.stringify(model.requests[1].body.input).match(/data:image\/png/g)).toHaveLength(2);
  expect(Object.fromEntries(ended.map(({ id, output }) => [id, output]))).toEqual(outputs);
});

test("a tool knows its call, shows output until it ends, and records artifacts", async () => {
  let given;
  const artifact = { name: "report", uri: "file:report.txt" };
  const work = tool("work", (_, context) => {
    given = context;
    context.emitOutput("halfway");
    context.recordArtifact(artifact);
    return "done";
  });
  const script = ({ lastToolOutput }) => {
    given?.emitOutput("too late");
    return lastToolOutput ?? call("work");
  };
  const { adapter, model } = await onCodex(script, { tools: [work] });
  const events = await eventsOf(await adapter.startTurn("alpha", "go", { context: { user: "ada" } }));
  expect(given).toMatchObject({
    key: "alpha",
    callId: "c1",
    context: { user: "ada" },
    signal: expect.any(AbortSignal),
  });
  expect(events.filter(({ type }) => type === "item" || type === "output")).toMatchObject([
    { item: { id: "c1", status: "running" } },
    { itemId: "c1", delta: "halfway" },
    { item: { id: "c1", status: "completed", output: "done", artifacts: [artifact] } },
  ]);
  expect(await adapter.journal("alpha")).toMatchObject([{ callId: "c1", status: "completed", artifacts: [artifact] }]);
  expect(JSON.stringify(model.requests[1].body)).not.toContain("halfway");
});

const guarded = {
  needsApproval: (effect) => tool("pay", effect, { needsApproval: true }),
  requestPermission: (effect) => tool("pay", (_, { requestPermission }) => requestPermission("costly").then(effect)),
};

test.each(Object.keys(guarded))("%s has its effect only if accepted, and not after an interrupt", async (way) => {
  const effect = vi.fn(() => "paid");
  const late = gate();
  const onApproval = ({ key }) => (key === "late" ? late.opened : key);
  const { adapter } = await onCodex(calling(call("pay")), { tools: [guarded[way](effect)], onApproval });
  const parked = await adapter.startTurn("late", "go");
  await nextEvent(parked[Symbol.asyncIterator](), "approval");
  await parked.interrupt();
  late.open("accept");
  expect((await adapter.run("cancel", "go")).status).toBe("interrupted");

  for (const [decision, text] of [
    ["decline", "permission to run pay was denied"],
    ["accept", "paid"],
  ]) {
    expect(effect).not.toHaveBeenCalled();
    const events = await eventsOf(await adapter.startTurn(decision, "go"));
    const { request } = events.find(({ type }) => type === "approval");
    expect(request).toMatchObject({ type: "tool", name: "pay", callId: "c1" });
    expect(request.reason).toBe(way === "requestPermission" ? "costly" : undefined);
    expect(events).toContainEqual({ type: "decision", requestId: request.id, decision });
    expect(events.at(-1).result.text).toBe(text);
  }
});

test("calls run in parallel", async () => {
  const met = gate();
  let arrived = 0;
  const meet = tool("meet", () => (++arrived === 2 ? met.open("met") : met.opened));
  const { adapter, model } = await onCodex([[call("meet", {}, "a"), call("meet", {}, "b")], "ok"], { tools: [meet] });
  await adapter.run("alpha", "go");
  expect(Object.keys(model.requests[1].toolOutputs)).toEqual(["a", "b"]);
});

test("concurrency holds across keys, and a call that is interrupted in line never runs", async () => {
  const release = gate();
  const ran = [];
  const single = tool("single", (_, { key }) => ran.push(key) && release.opened, { concurrency: 1 });
  const { adapter } = await onCodex(calling(call("single")), { conversation: () => ({ tools: [single] }) });
  const turns = [];
  for (const key of ["a", "b", "c"]) {
    turns.push(await adapter.startTurn(key, "go"));
    await nextEvent(turns.at(-1)[Symbol.asyncIterator](), "item");
  }
  await turns[1].interrupt();
  expect((await turns[1].result()).status).toBe("interrupted");
  expect(ran).toEqual(["a"]);
  release.open("done");
  expect((await turns[2].result()).text).toBe("done");
  expect(ran).toEqual(["a", "c"]);
});

test("timeoutMs aborts each call in its turn, and the model is told, even if the tool never returns", async () => {
  const polite = vi.fn((_, { signal }) => untilAborted(signal));
  const tools = [
    tool("polite", polite, { timeoutMs: 20, concurrency: 1 }),
    tool("deaf", () => gate().opened, { timeoutMs: 20 }),
  ];
  const calls = [call("polite", {}, "a"), call("polite", {}, "b"), call("deaf", {}, "c")];
  const { adapter, model } = await onCodex([calls, "ok"], { tools });
  await adapter.run("alpha", "go");
  expect(Object.values(model.requests[1].toolOutputs)).toEqual(calls.map(() => "the tool timed out after 20 ms"));
  expect(polite.mock.calls.map(([, { signal }]) => signal.aborted)).toEqual([true, true]);
  expect((await adapter.journal("alpha")).map(({ status }) => status)).toEqual(["unknown", "unknown", "unknown"]);
});

test("without timeoutMs a call may take a day", async () => {
  const slow = tool("slow", () => new Promise((resolve) => setTimeout(resolve, 86_400_000, "at last")));
  const { turn, server } = await (await onFake({ tools: [slow] })).start();
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  try {
    const answer = server.callTool("slow", {});
    await nextEvent(turn[Symbol.asyncIterator](), "item");
    await vi.advanceTimersByTimeAsync(86_400_000);
    expect((await answer).result).toMatchObject({ success: true, contentItems: [{ text: "at last" }] });
  } finally {
    vi.useRealTimers();
  }
});

test("an interrupt aborts the tools, and the turn settles after they do", async () => {
  const [started, aborted, cleaned] = [gate(), gate(), gate()];
  const tidy = tool("tidy", async (_, { signal }) => {
    started.open();
    await untilAborted(signal).catch(aborted.open);
    await cleaned.opened;
  });
  const script = ({ lastUserText }) => (lastUserText === "go" ? call("tidy") : "ok");
  const { adapter } = await onCodex(script, { tools: [tidy], timeouts: { toolStopMs: 60_000 } });
  const turn = await adapter.startTurn("alpha", "go");
  const settled = vi.fn();
  const result = turn.result().finally(settled);
  await started.opened;
  void turn.interrupt();
  await aborted.opened;
  await adapter.run("beta", "meanwhile");
  expect(settled).not.toHaveBeenCalled();
  cleaned.open();
  expect((await result).status).toBe("interrupted");
});

test("a tool that ignores its signal holds the turn for toolStopMs at most", async () => {
  const tools = [tool("deaf", () => gate().opened)];
  const { adapter } = await onCodex([call("deaf"), "ok"], { tools, timeouts: { toolStopMs: 20 } });
  const turn = await adapter.startTurn("alpha", "go");
  await nextEvent(turn[Symbol.asyncIterator](), "item");
  await turn.interrupt();
  expect((await turn.result()).status).toBe("interrupted");
  expect((await adapter.run("alpha", "again")).text).toBe("ok");
});

test("the journal has a call before it runs, and keeps the latest maxJournalEntries", async () => {
  const peek = tool("peek", async () => (await adapter.journal("alpha")).at(-1).status);
  const script = [...["a", "b", "c"].map((id) => call("peek", {}, id)), "ok"];
  const { adapter, model } = await onCodex(script, { tools: [peek], limits: { maxJournalEntries: 2 } });
  await adapter.run("alpha", "go");
  expect(model.requests[3].toolOutputs).toEqual({ a: "started", b: "started", c: "started" });
  expect((await adapter.journal("alpha")).map(({ callId }) => callId)).toEqual(["b", "c"]);
});

test.each([
  ["start", "launch", 0],
  ["end", "journal", 1],
])("if a call's %s cannot be journalled, the turn fails and the model gets no result", async (_, kind, runs) => {
  const session = await memoryStore().open();
  const write = (changes) =>
    writing("put", kind)(changes) ? Promise.reject(new Error("full")) : session.write(changes);
  const execute = vi.fn(() => "THE RESULT");
  const store = { open: async () => ({ ...session, write }) };
  const { adapter, model } = await onCodex([call("work"), "ok", "ok"], { tools: [tool("work", execute)], store });
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ kind: "Store" });
  expect(execute).toHaveBeenCalledTimes(runs);
  expect((await adapter.run("alpha", "again")).text).toBe("ok");
  expect(JSON.stringify(model.requests.at(-1).body)).not.toContain("THE RESULT");
});
