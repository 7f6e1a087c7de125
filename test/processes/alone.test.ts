import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { onFake, open } from "../support/open.js";
import { scratch } from "../support/scratch.js";

/** A store that notes each call, and that lacks the methods `without`. */
function spied(store, without = []) {
  const calls = [];
  const spy = ([name, method]) => {
    const noting = (...args) => {
      calls.push([name, ...args]);
      return method(...args);
    };
    return [name, noting];
  };
  const methods = async () => Object.entries(await store.open()).filter(([name]) => !without.includes(name));
  return { calls, store: { open: async () => Object.fromEntries((await methods()).map(spy)) } };
}

test("a process that is alone writes no letter and no event, and does not look at its store while idle", async () => {
  const { store, calls } = spied(sqliteStore(join(scratch(), "store.sqlite")));
  vi.useFakeTimers({ toFake: ["setInterval", "setTimeout"], shouldAdvanceTime: true });
  onTestFinished(() => vi.useRealTimers());
  const { adapter, start } = await onFake({ store });
  const watcher = adapter.watch("alpha");
  const { turn, server } = await start();
  server.text("hello");
  server.complete();
  await turn.result();
  expect((await watcher.next()).value.event).toEqual({ type: "text", delta: "hello" });
  const kinds = calls.flatMap(([name, changes]) => (name === "write" ? changes.map(({ kind }) => kind) : [name]));
  expect(kinds.filter((kind) => ["mail", "page", "notify"].includes(kind))).toEqual([]);
  calls.length = 0;
  await vi.advanceTimersByTimeAsync(10_000);
  expect(calls).toEqual([]);
});

test("a store that cannot push is polled, so its processes still reach each other", async () => {
  const { store } = spied(memoryStore(), ["listen", "notify"]);
  const { fake, start } = await onFake({ store });
  const { turn } = await start();
  const other = await open({ ...(await onFake()).fake.options, store });
  await other.interrupt("alpha");
  expect((await turn.result()).status).toBe("interrupted");
  expect(fake.received.filter(({ method }) => method === "turn/interrupt")).toHaveLength(1);
});

test("of a turn's writes, only the one that says that a tool has started waits for the disk", async () => {
  const { store, calls } = spied(sqliteStore(join(scratch(), "store.sqlite")));
  const synced = () => calls.filter(([name, , options]) => name === "write" && options?.sync);
  const execute = () => synced().length;
  const { start } = await onFake({ store, tools: [{ name: "pay", description: "", inputSchema: {}, execute }] });
  const { turn, server } = await start();
  expect((await server.callTool("pay", {})).result).toMatchObject({ contentItems: [{ text: "1" }] });
  server.complete();
  await turn.result();
  expect(synced().map(([, changes]) => changes.map(({ kind }) => kind))).toEqual([["launch", "turn"]]);
});
