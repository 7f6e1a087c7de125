import { expect, onTestFinished, test, vi } from "vitest";
import { memoryStore, Shim } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { writing } from "../support/mortal.js";
import { onCodex, onFake, open, startCodex } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

const echo = ({ lastUserText }) => `re: ${lastUserText}`;
const calling = ({ lastUserText, lastToolOutput }) =>
  lastUserText === "call" && lastToolOutput === undefined ? { toolCall: "lookup" } : "Done";

/** A store that runs `act` before the next write that `picks` chooses. Later writes wait behind it. */
function meddled() {
  const inner = memoryStore();
  let trap;
  let line = Promise.resolve();
  const before = (picks, act) =>
    new Promise((sprung) => {
      trap = { picks, act, sprung };
    });
  const open = async () => {
    const session = await inner.open();
    const write = (changes) => {
      const due = trap?.picks(changes) ? trap : undefined;
      if (due) trap = undefined;
      const written = line.then(due?.act).then(() => session.write(changes));
      line = written.then(due?.sprung, due?.sprung ?? (() => {}));
      return written;
    };
    return { ...session, write };
  };
  return { store: { open }, before };
}

const failing = () => Promise.reject(new Error("the connection was reset"));

async function afterOneTurn(options) {
  const setUp = await onFake(options);
  const { turn, server } = await setUp.start();
  server.complete();
  const { threadId } = await turn.result();
  const serverStarts = () => {
    setUp.fake.notify("turn/started", { threadId, turn: { id: "its-own" } });
    return setUp.fake.turn(threadId, "its-own");
  };
  return { ...setUp, serverStarts };
}

test("a repeat runs no tool again when the end of the first turn could not be stored", async () => {
  const { store, before } = meddled();
  let runs = 0;
  const { adapter } = await onCodex(calling, { store, tools: [{ ...lookup, execute: () => ++runs }] });
  void before(writing("put", "receipt"), failing);
  await expect(adapter.run("alpha", "call", { idempotencyKey: "hook" })).rejects.toMatchObject({ kind: "Store" });
  expect((await adapter.run("alpha", "call", { idempotencyKey: "hook" })).text).toBe("Done");
  expect(runs).toBe(1);
});

test("a job's result that could not be stored at first reaches the next turn", async () => {
  const { store, before } = meddled();
  const finish = gate();
  const tools = [{ ...lookup, background: true, execute: () => finish.opened }];
  const { adapter, model } = await onCodex(calling, { store, tools });
  await adapter.run("alpha", "call");
  const failed = before(writing("put", "inbox"), failing);
  finish.open("THE RESULT");
  await failed;
  await adapter.models();
  await adapter.run("alpha", "next");
  expect(JSON.stringify(model.requests.at(-1).body.input).match(/THE RESULT/g)).toHaveLength(1);
  expect(await adapter.journal("alpha")).toMatchObject([{ status: "completed" }]);
});

test("an entry is not taken as recorded by a turn of the server's that came and went while it was being drawn", async () => {
  const { store, before } = meddled();
  const { adapter, start, serverStarts, roundTrip } = await afterOneTurn({ store });
  await adapter.inbox("alpha").add("THE BOX");
  void before(writing("put", "delivery"), () => {
    serverStarts().complete();
    return roundTrip();
  });
  expect((await start()).server.input).toEqual(["THE BOX\ngo"]);
});

test("a turn that the server starts while its conversation is closing is stopped, and the key is free", async () => {
  const { store, before } = meddled();
  const adopted = gate();
  const { adapter, start, serverStarts } = await afterOneTurn({ store, onTurn: adopted.open });
  void before(writing("trim", "conversation"), () => {
    serverStarts();
    return adopted.opened;
  });
  await adapter.closeConversation("alpha");
  await start();
  expect(await (await adopted.opened).result()).toMatchObject({ status: "interrupted" });
});

test("an entry that asks for a turn does not bring back a conversation that is being deleted", async () => {
  const gaveUp = gate();
  const warn = (_, message) => message.includes("could not start its turn") && gaveUp.open();
  const logger = { debug() {}, info() {}, warn, error() {} };
  const { adapter } = await onCodex(echo, { logger });
  await adapter.run("alpha", "one");
  await Promise.all([adapter.inbox("alpha").add("wake up", { deliver: "wake" }), adapter.deleteConversation("alpha")]);
  await gaveUp.opened;
  expect(await adapter.conversations()).toEqual([]);
});

test("a conversation callback that never returns times out, and frees its key and its place", async () => {
  let stuck: ReturnType<typeof gate>;
  const conversation = () => stuck && new Promise(() => stuck.open());
  const { adapter, start } = await afterOneTurn({ conversation, limits: { maxConcurrentTurns: 1 } });
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  for (const call of [
    () => adapter.run("alpha", "go"),
    () => adapter.compact("alpha"),
    () => adapter.fork("alpha", "beta"),
    () => adapter.attach("beta", "elsewhere"),
  ]) {
    stuck = gate();
    const failure = failureOf(call());
    await stuck.opened;
    vi.advanceTimersByTime(60_000);
    expect(await failure).toMatchObject({ kind: "Timeout", message: expect.stringContaining("`conversation`") });
  }
  stuck = undefined;
  await start();
});

test("a thread that a key has migrated from cannot be attached to another, which would lose it with the first", async () => {
  let developerInstructions = "Old";
  const conversation = () => ({ developerInstructions });
  const { adapter } = await onCodex(echo, { conversation });
  const { threadId } = await adapter.run("alpha", "one");
  await adapter.fork("alpha", "keeps the thread");
  developerInstructions = "New";
  await adapter.run("alpha", "two");
  await expect(adapter.attach("beta", threadId)).rejects.toThrow('the conversation of the key "alpha"');
});

test("one snapshot imported under two keys at once gives each a thread of its own", async () => {
  const source = await onCodex(echo);
  await source.adapter.run("alpha", "one");
  const snapshot = await source.adapter.exportConversation("alpha");
  const { adapter } = await onCodex(echo);
  await Promise.all(["left", "right"].map((key) => adapter.importConversation(key, snapshot)));
  const [left, right] = await Promise.all(["left", "right"].map((key) => adapter.run(key, key)));
  expect(left.threadId).not.toBe(right.threadId);
});

test("an import does not take the thread id that another key in the store has in another home", async () => {
  const store = memoryStore();
  const source = await onCodex(echo, { store });
  const { threadId } = await source.adapter.run("alpha", "one");
  const snapshot = await source.adapter.exportConversation("alpha");
  const adapter = await open({ ...(await startCodex(echo)).options, store });
  await adapter.importConversation("copy", snapshot);
  expect((await adapter.run("copy", "two")).threadId).not.toBe(threadId);
});

test("draining lets a turn go on whose compaction is running", async () => {
  const summary = gate();
  const script = [["One", { usage: { inputTokens: 35_000 } }], [{ waitFor: summary.opened }, "The summary"], "Two"];
  const { adapter, model } = await onCodex(script, { compaction: { contextWindow: 40_000 } });
  await adapter.run("alpha", "one");
  const running = adapter.run("alpha", "two");
  await model.nextRequest(({ isCompaction }) => isCompaction);
  void adapter.close({ drainMs: 60_000 });
  summary.open();
  expect((await running).text).toBe("Two");
});

/** A Shim whose launches record a box. */
async function recording(script, options = {}) {
  const { adapter } = await onCodex(script, { tools: [lookup], ...options });
  const codec = { toolCallBox: ({ name }) => name, boxText: String };
  const shim = new Shim(adapter, "alpha", { codec, launch: (box) => shim.recordBoxes([box]) });
  return shim;
}

test("a launch can record a box while a repeat of its infer waits for it", async () => {
  const shim = await recording(calling);
  const both = await Promise.all([1, 2].map(() => shim.infer("call", { idempotencyKey: "hook" })));
  expect(both.map(({ result }) => result.text)).toEqual(["Done", "Done"]);
  expect(await shim.pendingBoxCount()).toBe(1);
});

test("a launch can record a box while an infer waits that was queued between two turns", async () => {
  const shim = await recording(calling);
  const first = shim.infer("one");
  const second = shim.infer("call", { whenBusy: "queue" });
  await first;
  await Promise.all([second, shim.infer("three", { whenBusy: "queue" })]);
  expect(await shim.pendingBoxCount()).toBe(0);
});

test("a turn that the server starts in the same breath as it resumes the thread goes to onTurn", async () => {
  const store = memoryStore();
  const before = await afterOneTurn({ store });
  await before.adapter.close();
  const adopted = gate();
  const resume = ({ id, params: { threadId } }, fake) => {
    const turn = { id: "its-own", status: "completed" };
    const messages = [
      { id, result: { thread: { id: threadId } } },
      { method: "turn/started", params: { threadId, turn } },
      { method: "item/agentMessage/delta", params: { threadId, turnId: turn.id, delta: "Mine" } },
      { method: "turn/completed", params: { threadId, turn } },
    ];
    fake.write(messages.map((message) => `${JSON.stringify(message)}\n`).join(""));
  };
  const { start } = await onFake({ store, onTurn: adopted.open }, { "thread/resume": resume });
  await start();
  expect(await (await adopted.opened).result()).toMatchObject({ turnId: "its-own", text: "Mine" });
});

test("a host that retries Busy with no pause lets the running turn end", async () => {
  const { adapter, start } = await onFake();
  const { server } = await start();
  server.complete();
  let turn;
  for (let tries = 0; !turn && tries < 100_000; tries++)
    turn = await adapter.startTurn("alpha", "next").catch(() => {});
  expect(turn).toBeDefined();
});

test("an entry that the child died before accepting is kept, though the turn that it was sent to completed", async () => {
  const { adapter, fake, start } = await onFake({}, { "turn/steer": () => {} });
  const { turn, server } = await start();
  const adding = adapter.inbox("alpha").add("THE BOX", { deliver: "now" });
  await fake.next("turn/steer");
  server.complete();
  await fake.exit(1);
  await Promise.all([adding, turn.result()]);
  expect((await start()).server.input).toEqual(["THE BOX\ngo"]);
});

test("a job's result that starts a turn of its own, just as one ends, is not sent again with the next", async () => {
  const job = gate();
  const handedIn = gate();
  const handlers = {
    "turn/start": (request) => (request.params.toolOutput ? handedIn.open(request) : request.proceed()),
  };
  const tools = [{ ...lookup, background: true, execute: () => job.opened }];
  const { adapter, fake, start, roundTrip } = await onFake({ tools }, handlers);
  const { turn, server } = await start();
  await server.callTool("lookup", {});
  job.open("late");
  (await handedIn.opened).reply({ turn: { id: "its-own" } });
  await roundTrip();
  server.complete();
  await turn.result();

  const next = adapter.startTurn("alpha", "next", { whenBusy: "queue" });
  await roundTrip();
  expect(fake.paramsOf("thread/inject_items")).toEqual([]);
  fake.turn(server.threadId, "its-own").complete();
  await next;
  expect([fake.paramsOf("thread/inject_items"), await adapter.inbox("alpha").size()]).toEqual([[], 0]);
});
