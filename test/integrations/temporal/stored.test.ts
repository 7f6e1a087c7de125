// What workers keep in the store. None of this needs Temporal itself.

import { readFileSync } from "node:fs";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { memoryStore } from "../../../src/index.js";
import { WorkerActivities } from "../../../src/integrations/temporal/activities.js";
import { EventWriter } from "../../../src/integrations/temporal/event-writer.js";
import { temporalConversation } from "../../../src/integrations/temporal/index.js";
import { startCodex } from "../../support/open.js";
import { lookup } from "../../support/tools.js";
import { saidIn, textOf, upTo } from "./fleet.js";

/** A worker with a home of its own, whose turns the test starts in the workflow's place. */
async function startWorker(id, store, settings = {}) {
  const codex = await startCodex(() => "ok");
  const activities = await WorkerActivities.open(id, { ...settings, env: codex.options.env, store });
  onTestFinished(() => activities.close());
  const client = { workflow: { getHandle() {} } };
  const context = { client, info: {}, log: console, heartbeat() {}, cancelled: new Promise(() => {}) };
  return {
    run: (input) => activities.turn("alpha", { id: input, input: [input] }, context),
    heard: () => saidIn(codex.model.requests.at(-1)),
    close: () => activities.close(),
  };
}

describe("a snapshot", () => {
  test("grows by what a turn adds, before and after a move", async () => {
    const store = memoryStore();
    const session = await store.open();
    const written = [];
    const spied = async () => {
      const inner = await store.open();
      return { ...inner, write: (changes) => written.push(...changes) && inner.write(changes) };
    };
    const worker = await startWorker("first", { open: spied });
    await worker.run("the first message");
    written.length = 0;
    await worker.run("second");
    await worker.close();
    const other = await startWorker("other", { open: spied });
    await other.run("third");

    expect(other.heard()).toEqual(["the first message", "second", "third"]);
    expect(JSON.stringify(written)).not.toContain("the first message");
    expect(await session.count("piece", "alpha")).toBe(3);
  });

  test("that has lost a piece is reported, and not imported", async () => {
    const store = memoryStore();
    const worker = await startWorker("first", store);
    for (const input of ["one", "two"]) await worker.run(input);
    await worker.close();
    await (await store.open()).write([{ op: "trim", kind: "piece", key: "alpha", keep: 1 }]);
    const other = await startWorker("other", store);
    expect(await other.run("three")).toMatchObject({ failure: { kind: "Store", code: "damagedRecord" } });
  });

  test("opens as the first release stored it", async () => {
    const path = new URL("../../../fixtures/snapshot-format-1-stock.json", import.meta.url);
    const snapshot = JSON.parse(readFileSync(path, "utf8"));
    const entry = { id: "e", deliver: "now", input: ["a steer"] };
    const rows = [
      ["conversation", "", JSON.parse(snapshot.data).conversation],
      ["snapshot", "head", { worker: "gone", unsaved: { id: "lost", input: ["a lost turn"], startedAt: 1 } }],
      ["snapshot", "history", snapshot],
      ["snapshot", "inbox/e", JSON.stringify([1, entry])],
    ];
    const store = memoryStore();
    await (await store.open()).write(
      rows.map(([kind, id, value]) => ({ op: "put", kind, key: "alpha", id, value: JSON.stringify([1, value]) })),
    );

    const settings = { tools: [{ ...lookup, execute: () => "found" }], baseInstructions: "Be brief." };
    for (const name of ["first", "second"]) {
      const worker = await startWorker(name, store, settings);
      expect(await worker.run(name)).toMatchObject({ result: { text: "ok" } });
      expect(worker.heard().join()).toMatch(new RegExp(`Remember the number 7.*a steer.*a lost turn.*${name}$`, "s"));
      await worker.close();
    }
  });
});

describe("a key's events", () => {
  async function setUp() {
    const store = memoryStore();
    const session = await store.open();
    const client = { workflow: { getHandle() {}, signalWithStart() {} } };
    const warn = vi.fn();
    async function turn(turnId, deltas) {
      const writer = await EventWriter.open(session, "alpha", warn);
      for (const delta of deltas) writer.add({ turnId, event: { type: "text", delta } });
      await writer.end({ result: { turnId } });
    }
    return { session, turn, warn, chat: temporalConversation(client, "q", "alpha", { store }) };
  }

  /** A watcher that knows where it begins. */
  async function watch(chat, options = {}) {
    const watcher = chat.watch(options);
    await chat.watch({ signal: AbortSignal.abort() })[Symbol.asyncIterator]().next();
    return watcher;
  }

  test("are resumed exactly from any id, across pages", async () => {
    const { chat, turn } = await setUp();
    const watcher = await watch(chat);
    const deltas = Array.from({ length: 20 }, (_, n) => String(n).repeat(3000));
    await turn("1", deltas);
    const all = await upTo("done", watcher);
    expect(textOf(all)).toBe(deltas.join(""));
    for (const [n, { id }] of all.slice(0, -1).entries())
      expect(await upTo("done", chat.watch({ after: id }))).toEqual(all.slice(n + 1));
  });

  test("are bounded, and a watcher is told of what it missed", async () => {
    const { chat, turn, session } = await setUp();
    const [first, slow] = [await watch(chat), await watch(chat)];
    await turn("1", ["a"]);
    const [{ id }] = await upTo("done", first);
    await turn("2", Array(600).fill("x".repeat(16_000)));
    expect(await session.count("events", "alpha")).toBe(513);
    expect((await upTo("done", slow)).map(({ event }) => event.type)).toEqual([
      "gap",
      ...Array(512).fill("text"),
      "done",
    ]);
    for (const turnId of ["3", "4"]) await turn(turnId, ["b"]);
    expect(await session.count("events", "alpha")).toBe(17);
    for (const after of [id, "nonsense"]) expect(await upTo("gap", chat.watch({ after }))).toHaveLength(1);
  });

  test("that could not be written fail no turn, and an abort ends a watcher quietly", async () => {
    const { chat, turn, session, warn } = await setUp();
    const stop = new AbortController();
    const watching = upTo("done", await watch(chat, { signal: stop.signal }));
    vi.spyOn(session, "write").mockRejectedValueOnce(new Error("disk full"));
    await turn("1", ["a"]);
    expect(warn.mock.calls).toEqual([[expect.stringContaining("disk full")]]);
    stop.abort();
    expect(await watching).toEqual([]);
  });
});
