import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { onCodex, open, startCodex, startFake } from "../support/open.js";
import { spawn } from "../support/steps.js";
import { lookup } from "../support/tools.js";

/** The server counts the tokens of a compaction only where it does that itself. */
const LOCAL = { stock: false };
const spending = (inputTokens) => ({ usage: { inputTokens, outputTokens: 1 } });

test("a remote compaction, which the server does not count, is reported as uncounted", async () => {
  const reports = [];
  const { adapter } = await onCodex(() => "said", { onUsage: (report) => reports.push(report) }, { stock: true });
  await adapter.run("alpha", "go");
  await adapter.compact("alpha");
  expect(reports.map(({ source, uncounted }) => [source, uncounted])).toEqual([
    ["turn", undefined],
    ["compaction", true],
  ]);
});

test("onUsage reports each model call once, in failed turns and compactions too, with key, turn, model and context", async () => {
  const reports = [];
  const script = [
    [{ toolCall: "lookup" }, spending(100)],
    ["One", spending(200)],
    [{ toolCall: "lookup" }, spending(300)],
    { httpError: 400 },
    ["Summary", spending(400)],
  ];
  const tools = [{ ...lookup, execute: () => "found" }];
  const { adapter } = await onCodex(script, { tools, onUsage: (report) => reports.push(report) }, LOCAL);
  const first = await adapter.run("alpha", "one", { context: "ann", model: "other" });
  await expect(adapter.run("alpha", "two", { context: "bob" })).rejects.toMatchObject({ kind: "Server" });
  await adapter.compact("alpha", { context: "ops" });

  expect(
    reports.map(({ key, model, source, usage, context }) => [key, model, source, usage.inputTokens, context]),
  ).toEqual([
    ["alpha", "other", "turn", 100, "ann"],
    ["alpha", "other", "turn", 200, "ann"],
    ["alpha", "scripted", "turn", 300, "bob"],
    ["alpha", "scripted", "turn", 0, "bob"],
    ["alpha", "scripted", "compaction", 400, "ops"],
  ]);
  expect(reports[0].turnId).toBe(first.turnId);
  expect(first.usage).toMatchObject({ inputTokens: 300, outputTokens: 2 });
  expect((await adapter.usage("alpha")).total).toMatchObject({ inputTokens: 1000, outputTokens: 4 });
  expect(await adapter.usage("nobody")).toEqual({ contextTokens: 0 });
});

test("a sub-agent's model calls are reported under its parent's key", async () => {
  const reported = gate();
  const script = ({ lastUserText, lastToolOutput }) => {
    if (lastUserText === "dig") return ["Dug", spending(777)];
    if (lastToolOutput !== undefined) return [{ waitFor: reported.opened }, "Done"];
    return spawn("dig");
  };
  const { adapter } = await onCodex(script, {
    builtinTools: true,
    onUsage: (report) => report.source === "subAgent" && reported.open(report),
  });
  const { turnId } = await adapter.run("alpha", "delegate");
  expect(await reported.opened).toMatchObject({ key: "alpha", turnId, usage: { inputTokens: 777 } });
  expect((await adapter.usage("alpha")).total.inputTokens).toBeGreaterThan(777);
});

test("a resumed thread's earlier usage is not reported again", async () => {
  const codex = await startCodex([
    ["One", spending(1000)],
    ["Two", spending(300)],
  ]);
  const reports = [];
  const options = { ...codex.options, store: memoryStore(), onUsage: ({ usage }) => reports.push(usage.inputTokens) };
  const before = await open(options);
  await before.run("alpha", "one");
  await before.close();
  const after = await open(options);
  expect((await after.run("alpha", "two")).usage.inputTokens).toBe(300);
  expect(reports).toEqual([1000, 300]);
  expect((await after.usage("alpha")).total.inputTokens).toBe(1300);
});

test("totals of 1000 replayed on resume, then 1300, 1300 and 1800, are a turn that used 800", async () => {
  const totals = (total, last) => ({
    tokenUsage: { total: { inputTokens: total, outputTokens: 0 }, last: { inputTokens: last, outputTokens: 0 } },
  });
  const fake = await startFake({
    "thread/resume"({ params, proceed }, server) {
      proceed();
      server.turn(params.threadId, "turn-1").notify("thread/tokenUsage/updated", totals(1000, 1000));
    },
  });
  const options = { ...fake.options, store: memoryStore() };
  const before = await open(options);
  const first = await before.startTurn("alpha", "one");
  (await fake.nextTurn()).complete();
  await first.result();
  await before.close();

  const turn = await (await open(options)).startTurn("alpha", "two");
  const server = await fake.nextTurn();
  for (const [total, last] of [
    [1300, 300],
    [1300, 300],
    [1800, 500],
  ]) {
    server.notify("thread/tokenUsage/updated", totals(total, last));
  }
  server.complete();
  expect((await turn.result()).usage).toEqual({ inputTokens: 800, outputTokens: 0 });
});

test("a fork whose first use is a compaction is not billed for its source's last call", async () => {
  const reports = [];
  const onUsage = ({ key, usage }) => reports.push([key, usage.inputTokens]);
  const { adapter } = await onCodex(
    [
      ["One", spending(100)],
      ["Summary", spending(200)],
    ],
    { onUsage },
    LOCAL,
  );
  await adapter.run("alpha", "one");
  await adapter.fork("alpha", "beta");
  await adapter.compact("beta");
  expect(reports).toEqual([
    ["alpha", 100],
    ["beta", 200],
  ]);
});
