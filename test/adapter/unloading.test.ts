import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { expect, test } from "vitest";
import { internals } from "../../src/adapter/adapter.js";
import { raw } from "../../src/protocol.js";
import { killChild } from "../support/child.js";
import { onCodex, onFake, open, startFake } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

const AT_ONCE = { thread_unload_delay_secs: 0 };
const completing = { onTurn: (turn) => turn.complete() };

async function fileOf(adapter) {
  const [{ threadId }] = await adapter.conversations();
  return (await raw(adapter).request("thread/read", { threadId })).thread.path;
}

test("an idle thread leaves the real server, and comes back with its history and tools", async () => {
  const { adapter, model } = await onCodex(["noted", { toolCall: "lookup" }, "done"], {
    config: AT_ONCE,
    timeouts: { idleMs: 10 },
    tools: [{ ...lookup, execute: () => "found" }],
  });
  const closed = new Promise((resolve) => raw(adapter).on("thread/closed", resolve));
  const { threadId } = await adapter.run("alpha", "remember 7");
  await closed;
  expect((await raw(adapter).request("thread/loaded/list", {})).data).toEqual([]);
  expect(await adapter.run("alpha", "go")).toMatchObject({ threadId, text: "done" });
  expect(model.requests[2].userTexts).toContain("remember 7");
  expect(model.requests[2].lastToolOutput).toBe("found");
});

test.each([
  ["maxLoadedThreads", 60, { limits: { maxLoadedThreads: 1 } }],
  ["maxLoadedThreads", 0, { limits: { maxLoadedThreads: 1 } }],
  ["idleMs", 0, { timeouts: { idleMs: 0 } }],
])("keys that %s keeps unloading, with a server delay of %i s, lose nothing", async (_, delay, options) => {
  const { adapter } = await onCodex(({ userTexts }) => userTexts.filter((text) => text.length === 1).join(""), {
    ...options,
    config: { thread_unload_delay_secs: delay },
  });
  const said = { a: "", b: "" };
  for (const key of "abababaabb") {
    said[key] += key;
    expect((await adapter.run(key, key)).text).toBe(said[key]);
    await new Promise(setImmediate);
  }
});

test("ten thousand keys come and go, and only maxLoadedThreads of them stay in memory", async () => {
  const loaded = new Set();
  let started = 0;
  const load = ({ params, reply }) => {
    const id = params.threadId ?? `thread-${started++}`;
    loaded.add(id);
    reply({ thread: { id } });
  };
  const unload = ({ params, reply }) => reply({ known: loaded.delete(params.threadId) });
  const handlers = { "thread/start": load, "thread/resume": load, "thread/unsubscribe": unload };
  const fake = await startFake(handlers, { ...completing, record: false });
  const adapter = await open({ ...fake.options, limits: { maxLoadedThreads: 200 } });
  for (let batch = 0; batch < 100; batch++) {
    await Promise.all(Array.from({ length: 100 }, (_, index) => adapter.run(`${batch}/${index}`, "go")));
    expect(loaded.size).toBeLessThanOrEqual(200);
  }
  expect(internals.partsOf(adapter).keys.all()).toHaveLength(200);
  expect((await adapter.run("0/0", "back")).threadId).toBe("thread-0");
});

test("with every loaded thread running a turn, a new key is refused until one is idle", async () => {
  const { adapter, start } = await onFake({ limits: { maxLoadedThreads: 1 } });
  const { turn, server } = await start("alpha");
  const error = await failureOf(adapter.run("beta", "go"));
  expect(error).toMatchObject({ kind: "LimitExceeded", retryable: true });
  expect(error.message).toContain("maxLoadedThreads");
  server.complete();
  await turn.result();
  expect((await start("beta", "now")).server.input).toEqual(["now"]);
});

test("keys that wait under maxConcurrentTurns give up their threads to the key that runs", async () => {
  const fake = await startFake({}, completing);
  const adapter = await open({ ...fake.options, limits: { maxLoadedThreads: 2, maxConcurrentTurns: 1 } });
  for (const key of "ab") await adapter.run(key, "go");
  const results = await Promise.all([..."cab"].map((key) => adapter.run(key, "go")));
  expect(results.map(({ threadId }) => threadId)).toEqual(["thread-3", "thread-1", "thread-2"]);
});

test.each(["no file", "an empty file"])("a thread with no turn and %s is replaced by a fresh one", async (left) => {
  const controller = new AbortController();
  // The context is assessed once the thread has been started, and before the turn is sent.
  const logger = { info: () => controller.abort() };
  const { adapter } = await onCodex(["hello"], { logger, compaction: { contextWindow: 40_000 } });
  await failureOf(adapter.run("alpha", "never sent", { signal: controller.signal }));
  const [{ threadId }] = await adapter.conversations();
  const file = await fileOf(adapter);
  await killChild(adapter);
  mkdirSync(dirname(file), { recursive: true });
  if (left === "no file") rmSync(file, { force: true });
  else writeFileSync(file, "");
  const result = await adapter.run("alpha", "go");
  expect(result.text).toBe("hello");
  expect(result.threadId).not.toBe(threadId);
});

test.each([
  ["deleted", (file) => rmSync(file)],
  ["emptied", (file) => writeFileSync(file, "")],
])("a thread with turns whose file is %s is an error, until the host starts afresh", async (_, damage) => {
  const { adapter, model } = await onCodex(["noted", "afresh"]);
  await adapter.run("alpha", "remember 7");
  const file = await fileOf(adapter);
  await killChild(adapter);
  damage(file);
  for (const attempt of ["go", "go again"]) {
    const error = await failureOf(adapter.run("alpha", attempt));
    expect(error).toMatchObject({ kind: "Server", message: expect.stringContaining("closeConversation") });
  }
  expect(model.requests).toHaveLength(1);
  await adapter.closeConversation("alpha");
  expect((await adapter.run("alpha", "go")).text).toBe("afresh");
});

test("a thread that another server has loaded is Busy, until that server is gone", async () => {
  const { adapter, codex } = await onCodex(["noted", "mine again"]);
  const { threadId } = await adapter.run("alpha", "go");
  await killChild(adapter);
  const other = await open({ ...codex.options, config: { "features.shell_snapshot": false } });
  await raw(other).request("thread/resume", { threadId });
  const error = await failureOf(adapter.run("alpha", "go"));
  expect(error).toMatchObject({ kind: "Busy", message: expect.stringContaining("another process") });
  await other.close();
  expect(await adapter.run("alpha", "go")).toMatchObject({ threadId, text: "mine again" });
});
