import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Adapter } from "../../src/index.js";
import { killChild } from "../support/child.js";
import { gate } from "../support/gate.js";
import { onCodex, onFake, open, startCodex } from "../support/open.js";
import { answersTo, failureOf, nextEvent } from "../support/outcomes.js";
import { program, scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { lookup } from "../support/tools.js";

test("a crash is retryable only for the turns that had started no tool, and none is run again", async () => {
  const execute = vi.fn(() => "found");
  const { adapter, model } = await onCodex(
    ({ lastUserText, lastToolOutput }) => {
      if (lastUserText === "again") return "back";
      if (lastToolOutput !== undefined || lastUserText === "think") return { stall: true };
      return lastUserText === "call" ? { toolCall: "lookup" } : shell("true");
    },
    { builtinTools: true, tools: [{ ...lookup, execute }] },
  );
  const keys = ["think", "call", "command"];
  const failures = Promise.all(keys.map((key) => failureOf(adapter.run(key, key))));
  for (let count = 0; count < 5; count++) await model.nextRequest();
  // The reply comes behind every event that the child has written.
  await adapter.models();
  await killChild(adapter);

  expect(await failures).toMatchObject([true, false, false].map((retryable) => ({ kind: "Unavailable", retryable })));
  for (const key of keys) expect((await adapter.run(key, "again")).text).toBe("back");
  expect(model.requests.slice(5).map(({ lastUserText }) => lastUserText)).toEqual(["again", "again", "again"]);
  expect(execute).toHaveBeenCalledTimes(1);
});

test("after a crash a key has its thread, history, tools and settings", async () => {
  const cwd = scratch();
  const { adapter, model } = await onCodex(["noted", { toolCall: "lookup" }, shell("touch made"), "done"], {
    conversation: () => ({
      ...{ cwd, model: "own-model", reasoningEffort: "high", baseInstructions: "Be brief", sandbox: "workspace-write" },
      tools: [{ ...lookup, execute: () => "found" }],
    }),
  });
  const before = await adapter.run("alpha", "remember 7");
  await killChild(adapter);
  expect(await adapter.run("alpha", "go")).toMatchObject({ text: "done", threadId: before.threadId });
  const { userTexts, lastToolOutput, body } = model.requests[2];
  expect(userTexts.filter((text) => text === "remember 7")).toHaveLength(1);
  expect(lastToolOutput).toBe("found");
  expect(body).toMatchObject({ model: "own-model", reasoning: { effort: "high" } });
  expect(JSON.stringify(body)).toContain("Be brief");
  expect(existsSync(join(cwd, "made"))).toBe(true);
});

test("queued turns go on in order on the new child", async () => {
  const { adapter, model } = await onCodex(({ lastUserText }) =>
    lastUserText === "a" ? { stall: true } : lastUserText,
  );
  const [first, ...queued] = ["a", "b", "c"].map((text) => adapter.run("alpha", text, { whenBusy: "queue" }));
  const failure = failureOf(first);
  await model.nextRequest();
  await killChild(adapter);
  expect((await failure).kind).toBe("Unavailable");
  expect(await Promise.all(queued)).toMatchObject([{ text: "b" }, { text: "c" }]);
  expect(model.requests.map(({ lastUserText }) => lastUserText)).toEqual(["a", "b", "c"]);
});

test("keys that come back at once share one new child, and only their threads are resumed", async () => {
  const { adapter, fake, start } = await onFake();
  for (const key of ["a", "b", "c"]) await start(key);
  await killChild(adapter);
  await Promise.all(["a", "b"].map((key) => adapter.startTurn(key, "go", { whenBusy: "queue" })));
  expect(fake.children).toHaveLength(2);
  expect(
    fake
      .paramsOf("thread/resume")
      .map(({ threadId }) => threadId)
      .sort(),
  ).toEqual(["thread-1", "thread-2"]);
});

test.each([
  ["the child restarts", ({ adapter }) => killChild(adapter)],
  ["the turn ends", ({ server }) => server.complete()],
])("when %s, open request 0 is aborted, and its late answer never reaches the next request 0", async (_, end) => {
  const [old, fresh] = [0, 1].map(() => ({ called: gate(), answer: gate() }));
  const execute = ({ id }, { signal }) => {
    const { called, answer } = id === "old" ? old : fresh;
    called.open(signal);
    return answer.opened;
  };
  const { adapter, fake, start, roundTrip } = await onFake({
    tools: [{ ...lookup, execute }],
    timeouts: { toolStopMs: 10 },
  });
  const first = await start();
  void first.server.callTool("lookup", { id: "old" }, { requestId: 0 });
  const signal = await old.called.opened;
  await end({ adapter, server: first.server });
  await Promise.allSettled([first.turn.result()]);
  expect(signal.aborted).toBe(true);

  const second = await start();
  const earlier = answersTo(fake, 0).length;
  void second.server.callTool("lookup", { id: "fresh" }, { requestId: 0 });
  await fresh.called.opened;
  old.answer.open("stale");
  await roundTrip();
  fresh.answer.open("right");
  await fake.next((message) => JSON.stringify(message).includes("right"));
  expect(answersTo(fake, 0).slice(earlier)).toMatchObject([{ result: { contentItems: [{ text: "right" }] } }]);
});

test("a call that was handed to the host makes the crash final, and its answer goes nowhere", async () => {
  const { adapter, fake, start, roundTrip } = await onFake({ tools: [lookup] });
  const { turn, server } = await start();
  void server.callTool("lookup");
  const { call } = await nextEvent(turn[Symbol.asyncIterator](), "toolCall");
  await killChild(adapter);
  expect(await failureOf(turn.result())).toMatchObject({ kind: "Unavailable", retryable: false });
  await start();
  await Promise.allSettled([turn.respond(call.callId, { success: true, output: "stale" })]);
  await roundTrip();
  expect(answersTo(fake, 0)).toEqual([]);
});

test("a crash loop is named and starts no child, until its time is up", async () => {
  const { adapter, fake, start } = await onFake({ limits: { maxRestarts: 2 }, timeouts: { crashLoopMs: 600_000 } });
  for (let count = 0; count < 3; count++) {
    const { turn } = await start();
    await fake.stderr("out of luck\n");
    await fake.exit(1);
    await failureOf(turn.result());
  }
  const error = await failureOf(adapter.run("beta", "go"));
  expect(error).toMatchObject({ kind: "Unavailable", message: expect.stringMatching(/crash loop.*maxRestarts/) });
  expect(error.diagnostics).toContain("out of luck");
  expect(fake.children).toHaveLength(3);

  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 600_001 });
  onTestFinished(() => void vi.useRealTimers());
  await start();
  expect(fake.children).toHaveLength(4);
});

test("crashes with a completed turn between them are no loop", async () => {
  const { adapter, fake, start } = await onFake({ limits: { maxRestarts: 1 } });
  for (let count = 0; count < 4; count++) {
    const { turn, server } = await start();
    server.complete();
    await turn.result();
    await killChild(adapter);
  }
  expect(fake.children).toHaveLength(4);
});

test("a start that loses the race for the server's database is retried, six times at most", async () => {
  const starts = join(scratch(), "starts");
  const failing = (times) =>
    program(`
      fs.appendFileSync(${JSON.stringify(starts)}, "x");
      if (fs.readFileSync(${JSON.stringify(starts)}).length <= ${times}) {
        console.error("Error: failed to initialize sqlite state runtime");
        process.exit(1);
      }
      process.stdin.once("data", () => console.log('{"id":0,"result":{}}'));
    `);
  await open(failing(2));
  expect(readFileSync(starts, "utf8")).toBe("xxx");
  writeFileSync(starts, "");
  expect((await failureOf(Adapter.open(failing(99)))).diagnostics).toContain("sqlite state runtime");
  expect(readFileSync(starts, "utf8")).toBe("xxxxxx");
});

test("several real servers start at once on a new home", async () => {
  const codex = await startCodex([]);
  const adapters = await Promise.all([1, 2, 3, 4].map(() => open(codex.options)));
  expect(adapters.map(({ server }) => server.dialect)).toEqual(Array(4).fill("codex"));
});
