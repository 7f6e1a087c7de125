import { expect, test } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { eventsOf, failureOf } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

const compaction = { contextWindow: 40_000 };
const isCompaction = (request) => request.isCompaction;
const kindsOf = (model) => model.requests.map((request) => (isCompaction(request) ? "compaction" : "turn"));

/** A model that reports as many input tokens as the prompt says. */
const reporting = (request) =>
  isCompaction(request) ? "The summary." : ["Done.", { usage: { inputTokens: Number(request.lastUserText) || 10 } }];

function logging() {
  const lines = [];
  const level = (name) => (fields, message) => lines.push({ level: name, message, ...fields });
  const logger = Object.fromEntries(["debug", "info", "warn", "error"].map((name) => [name, level(name)]));
  return { logger, lines, said: (message) => lines.filter((line) => line.message === message) };
}

test("a reported 37,000 of 40,000 compacts before the next turn, however small the estimate, and only once", async () => {
  const { logger, said } = logging();
  const { adapter, model } = await onCodex(reporting, { compaction, logger });
  await adapter.run("alpha", "36995");
  expect(await adapter.usage("alpha")).toMatchObject({ contextTokens: 37_000, contextWindow: 40_000 });

  const events = await eventsOf(await adapter.startTurn("alpha", "second"));
  await adapter.run("alpha", "third");

  expect(kindsOf(model)).toEqual(["turn", "compaction", "turn", "turn"]);
  expect(model.requests[1].userTexts).not.toContain("second");
  expect(model.requests[2].userTexts.slice(-2)).toEqual([expect.stringContaining("The summary."), "second"]);
  expect(events.filter(({ type }) => type === "compaction").map(({ status }) => status)).toEqual([
    "running",
    "completed",
  ]);
  const [, crossing] = said("context assessment");
  expect(crossing.estimate).toBeLessThan(100);
  expect(crossing.estimate + crossing.correction).toBeGreaterThanOrEqual(37_000);
  expect(said("compaction")).toMatchObject([{ key: "alpha", correction: 0 }]);
});

test("a turn of four tool calls compacts midway, and the next turn does not compact again", async () => {
  let calls = 0;
  const script = (request) => {
    if (isCompaction(request)) return "The summary.";
    if (calls === 4) return "Done.";
    // Above our threshold of 34,000, and below the 36,000 at which the server would act by itself.
    return [{ toolCall: "lookup" }, { usage: { inputTokens: ++calls === 2 ? 35_000 : 100 } }];
  };
  const { adapter, model } = await onCodex(script, { compaction, tools: [{ ...lookup, execute: () => "found" }] });
  const events = await eventsOf(await adapter.startTurn("alpha", "go"));
  await adapter.run("alpha", "again");
  expect(kindsOf(model)).toEqual(["turn", "turn", "compaction", "turn", "turn", "turn", "turn"]);
  expect(events).toContainEqual({ type: "compaction", status: "completed" });
});

test("with nothing reported and a low estimate, nothing is compacted", async () => {
  const { logger, said } = logging();
  const { adapter, model } = await onCodex(() => ["Done.", { usage: null }], { compaction, logger });
  for (const prompt of ["one", "two", "three"]) await adapter.run("alpha", prompt);
  expect(kindsOf(model)).toEqual(["turn", "turn", "turn"]);
  expect(said("context assessment").map(({ correction }) => correction)).toEqual([0, 0, 0]);
  expect(said("model call").map(({ contextTokens }) => contextTokens)).toEqual([0, 0, 0]);
});

test("input that would cross the threshold counts before it is sent", async () => {
  const { adapter, model } = await onCodex(reporting, { compaction });
  await adapter.run("alpha", "30000");
  await adapter.inbox("alpha").add("word ".repeat(4000));
  await adapter.run("alpha", "next");
  expect(kindsOf(model)).toEqual(["turn", "compaction", "turn"]);
});

test("a failed compaction loses no input", async () => {
  let failures = 1;
  const script = (request) => (isCompaction(request) && failures-- > 0 ? { httpError: 400 } : reporting(request));
  const { adapter, model } = await onCodex(script, { compaction });
  await adapter.run("alpha", "37000");
  await adapter.inbox("alpha").add("a note");
  const events = await eventsOf(await adapter.startTurn("alpha", "second"));
  expect(events).toContainEqual(expect.objectContaining({ type: "warning", code: "compactionFailed" }));
  expect(model.requests.at(-1).userTexts.filter((text) => text.includes("second"))).toEqual(["a note\nsecond"]);
});

test("compact resolves when the compaction has finished, and keeps the key busy until then", async () => {
  const summary = gate();
  const script = (request) =>
    isCompaction(request) ? [{ waitFor: summary.opened }, "The summary."] : reporting(request);
  const { adapter, model } = await onCodex(script, { onTurn: () => expect.unreachable() });
  await adapter.compact("alpha");
  await adapter.run("alpha", "20000");
  let finished = false;
  const compacting = adapter.compact("alpha").then(() => {
    finished = true;
  });
  await model.nextRequest(isCompaction);
  await expect(adapter.run("alpha", "now")).rejects.toMatchObject({ kind: "Busy" });
  expect(finished).toBe(false);
  summary.open();
  await compacting;
  expect((await adapter.usage("alpha")).contextTokens).toBeLessThan(15_000);
  expect(kindsOf(model)).toEqual(["turn", "compaction"]);
});

test("compact is Busy during a turn, rejects when it fails, and can be aborted", async () => {
  const { adapter, model } = await onCodex(["Hi", { stall: true }, { httpError: 400 }, { stall: true }, "Still here"]);
  await adapter.run("alpha", "one");
  const turn = await adapter.startTurn("alpha", "two");
  await model.nextRequest((request) => request.lastUserText === "two");
  await expect(adapter.compact("alpha")).rejects.toMatchObject({ kind: "Busy" });
  await turn.interrupt();
  await expect(adapter.compact("alpha")).rejects.toMatchObject({ kind: "Server" });
  const controller = new AbortController();
  const aborted = failureOf(adapter.compact("alpha", { signal: controller.signal }));
  await model.nextRequest(() => model.requests.length === 4);
  controller.abort();
  expect(await aborted).toMatchObject({ kind: "Interrupted" });
  expect((await adapter.run("alpha", "three")).text).toBe("Still here");
});

test("a compaction that the child dies before starting fails, and frees the key", async () => {
  const { adapter, start } = await onFake({}, { "thread/compact/start": ({ reply }, fake) => fake.exit(1, reply({})) });
  const { turn, server } = await start();
  server.complete();
  await turn.result();
  await expect(adapter.compact("alpha")).rejects.toMatchObject({ kind: "Unavailable" });
  await start();
});

test("no log line holds a prompt, an answer or a secret", async () => {
  const { logger, lines } = logging();
  const conversation = () => ({
    provider: { baseUrl: model.url, apiKey: "PRIVATE key" },
    developerInstructions: "PRIVATE",
  });
  const script = (request) => (isCompaction(request) ? "PRIVATE" : ["PRIVATE", { usage: { inputTokens: 37_000 } }]);
  const { adapter, model } = await onCodex(script, { compaction, logger, conversation });
  await adapter.run("alpha", "PRIVATE one");
  await adapter.run("alpha", "PRIVATE two");
  expect(lines.map(({ message }) => message)).toEqual(expect.arrayContaining(["model call", "compaction"]));
  expect(JSON.stringify(lines)).not.toContain("PRIVATE");
});
