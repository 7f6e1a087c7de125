// Faults between the Adapter and the wire: writes that fail, wakes that are refused, records that are damaged.

import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { AdapterError, memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { writing } from "../support/mortal.js";
import { onCodex, onFake, open, startFake } from "../support/open.js";
import { deltasOf, eventsOf, failureOf } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

const calling = ({ lastUserText, lastToolOutput }) =>
  lastUserText === "call" && lastToolOutput === undefined ? { toolCall: "lookup" } : `re: ${lastUserText}`;
const copiesOf = (text, model) => JSON.stringify(model.requests.at(-1).body.input).split(text).length - 1;
const threadFiles = ({ home }) =>
  readdirSync(join(home.path, "sessions"), { recursive: true }).flatMap((name) =>
    name.endsWith(".jsonl") ? join(home.path, "sessions", name) : [],
  );

/** A store that fails the writes that `picks` chooses, as many `times` as are left. */
function flaky(picks, times = 1) {
  const inner = memoryStore();
  const failed = gate();
  const open = async () => {
    const session = await inner.open();
    const write = async (changes) => {
      if (!picks(changes) || times-- <= 0) return session.write(changes);
      failed.open();
      throw new Error("disk hiccup");
    };
    return { ...session, write };
  };
  return { store: { open }, failed: failed.opened };
}

test("a job's result whose write fails is written later, though its key idles out, and reaches the model once", async () => {
  const job = gate();
  const { store, failed } = flaky(writing("put", "inbox"), 2);
  const tools = [{ ...lookup, background: true, execute: () => job.opened }];
  const { adapter, model } = await onCodex(calling, { store, tools, timeouts: { idleMs: 1 } });
  await adapter.run("alpha", "call");
  job.open("THE RESULT");
  await failed;
  await vi.waitUntil(() => adapter.stats().loadedThreads === 0, 10_000);
  await adapter.run("alpha", "next");
  expect(copiesOf("THE RESULT", model)).toBe(1);
  expect(await adapter.journal("alpha")).toMatchObject([{ status: "completed" }]);
});

test("a call whose end could not be written has its true status in later turns", async () => {
  const { store } = flaky(writing("put", "journal"));
  const { adapter } = await onCodex(calling, { store, tools: [{ ...lookup, execute: () => "found" }] });
  await expect(adapter.run("alpha", "call")).rejects.toMatchObject({ kind: "Store" });
  await adapter.run("alpha", "next");
  expect(await adapter.journal("alpha")).toMatchObject([{ status: "completed" }]);
});

test("a wake entry whose turn is refused gets another", async () => {
  let refusals = 2;
  const woken = gate();
  const handlers = {
    "turn/start": (request) => (refusals-- > 0 ? request.refuse(-32603, "not now") : request.proceed()),
  };
  const { adapter, fake } = await onFake({ onTurn: woken.open }, handlers);
  await adapter.inbox("alpha").add("Wake up", { deliver: "wake" });
  const server = await fake.nextTurn();
  server.complete();
  await (await woken.opened).result();
  expect([server.input, await adapter.inbox("alpha").size()]).toEqual([["Wake up"], 0]);
});

test("a wake entry that a second adapter adds gets its turn from the key's owner", async () => {
  const woken = gate();
  const store = memoryStore();
  const { adapter, model } = await onCodex(calling, { store, onTurn: (turn) => woken.open(turn.result()) });
  await adapter.run("alpha", "one");
  await (await onFake({ store })).adapter.inbox("alpha").add("WAKE UP", { deliver: "wake" });
  expect((await woken.opened).text).toBe("re: WAKE UP");
  await adapter.run("alpha", "two", { whenBusy: "queue" });
  expect(copiesOf('"WAKE UP', model)).toBe(1);
});

test("a wake entry that interrupt(key) has stopped does not fire after a reopen, and is not lost", async () => {
  const store = memoryStore();
  const refusing = await startFake({ "turn/start": ({ refuse }) => refuse(-32603, "not now") });
  const before = await open({ ...refusing.options, store });
  await before.inbox("alpha").add("Wake up", { deliver: "wake" });
  await refusing.next("turn/start");
  await before.interrupt("alpha");
  await before.close();

  const onTurn = vi.fn();
  const { start, roundTrip } = await onFake({ store, onTurn });
  await roundTrip();
  expect((await start("alpha", "go", { whenBusy: "queue" })).server.input).toEqual(["Wake up\ngo"]);
  expect(onTurn).not.toHaveBeenCalled();
});

test.each(
  ["conversation", "inbox", "delivery", "turn", "launch"].flatMap((kind) => [
    [kind, "{oops"],
    [kind, "[99,{}]"],
  ]),
)("a %s record that reads %s fails its key alone, until that is deleted", async (kind, value) => {
  const store = memoryStore();
  const session = await store.open();
  await session.write([{ op: "put", kind, key: "bad", id: kind === "conversation" ? "" : "id", value }]);
  const fake = await startFake({ "thread/delete": ({ reply }) => reply({}) }, { onTurn: (turn) => turn.complete() });
  const adapter = await open({ ...fake.options, store, onTurn() {} });
  await adapter.run("good", "go");
  expect((await adapter.conversations()).map(({ key }) => key)).toContain("good");
  await expect(adapter.run("bad", "go")).rejects.toMatchObject({
    kind: "Store",
    message: expect.stringMatching(/"bad"/),
  });
  await adapter.deleteConversation("bad");
  expect((await adapter.run("bad", "go")).status).toBe("completed");
});

test("a throw while one key's message is handled leaves the others in its chunk alone", async () => {
  const span = { isRecording: () => false, setAttributes() {} };
  let broken = false;
  const tracer = { startSpan: () => (broken ? JSON.parse("{") : span) };
  const { start, fake } = await onFake({ tracer });
  const [alpha, beta] = [await start("alpha"), await start("beta")];
  alpha.server.complete();
  await alpha.turn.result();
  broken = true;
  const { threadId, turnId } = beta.server;
  const messages = [
    { method: "turn/started", params: { threadId: alpha.server.threadId, turn: { id: "its-own" } } },
    { method: "item/agentMessage/delta", params: { threadId, turnId, delta: "Hi" } },
    { method: "turn/completed", params: { threadId, turn: { id: turnId, status: "completed" } } },
  ];
  fake.write(messages.map((message) => `${JSON.stringify(message)}\n`).join(""));
  expect((await beta.turn.result()).text).toBe("Hi");
});

test("a second loop over a turn is refused, and the first loses nothing", async () => {
  const { adapter } = await onCodex([{ text: [..."abcdefghij"] }]);
  const turn = await adapter.startTurn("alpha", "go");
  const [first, second] = await Promise.all([eventsOf(turn), failureOf(eventsOf(turn))]);
  expect(deltasOf(first).join("")).toBe("abcdefghij");
  expect(second).toMatchObject({ kind: "InvalidArgument", code: "alreadyIterated" });
});

test("an AdapterError from conversation() keeps its kind", async () => {
  const conversation = () => Promise.reject(new AdapterError("LimitExceeded", "over quota", { code: "quota" }));
  const { adapter } = await onFake({ conversation });
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ kind: "LimitExceeded", code: "quota" });
});

test("the concurrency of a tool that conversation() makes anew holds across keys", async () => {
  const go = gate();
  const execute = vi.fn(() => go.opened);
  const { start, roundTrip } = await onFake({
    conversation: () => ({ tools: [{ ...lookup, concurrency: 1, execute }] }),
  });
  const turns = [await start("a"), await start("b"), await start("c")];
  const answers = turns.map(({ server }) => server.callTool("lookup", {}));
  await vi.waitUntil(() => execute.mock.calls.length > 0, 30_000);
  await roundTrip();
  expect(execute).toHaveBeenCalledTimes(1);
  go.open("done");
  await Promise.all(answers);
  expect(execute).toHaveBeenCalledTimes(3);
});

test.each(["\x1b[0m", "\x1b[?25l\x1b[2K\r", "\x1b]0;my title\x07"])(
  "a message after the terminal codes %j arrives",
  async (codes) => {
    const { fake, start } = await onFake();
    const { turn, server } = await start();
    const params = { threadId: server.threadId, turnId: server.turnId, delta: "Hi" };
    fake.write(`${codes}${JSON.stringify({ method: "item/agentMessage/delta", params })}\n`);
    server.complete();
    expect((await turn.result()).text).toBe("Hi");
  },
);

test("deleting a key reaches every thread that it has had, or with a fork of one, none", async () => {
  const settings = {};
  const { adapter, codex } = await onCodex(calling, { onSettingsChange: "migrate", conversation: () => settings });
  await adapter.run("alpha", "closed");
  await adapter.closeConversation("alpha");
  await adapter.run("alpha", "forked");
  await adapter.fork("alpha", "beta");
  settings.tools = [lookup];
  await adapter.run("alpha", "migrated");

  await expect(adapter.deleteConversation("alpha")).rejects.toMatchObject({ code: "hasForks" });
  expect(threadFiles(codex)).toHaveLength(4);
  await adapter.run("alpha", "still here");
  expect(copiesOf('"migrated"', codex.model)).toBe(1);
  await adapter.deleteConversation("beta");
  await adapter.deleteConversation("alpha");
  expect([threadFiles(codex), await adapter.conversations()]).toEqual([[], []]);
});

test("deleting a key spares a thread that it closed and another key has attached", async () => {
  const { adapter } = await onCodex(calling);
  const { threadId } = await adapter.run("alpha", "one");
  await adapter.closeConversation("alpha");
  await adapter.attach("beta", threadId);
  await adapter.deleteConversation("alpha");
  expect((await adapter.history("beta")).turns).toHaveLength(1);
});

test("a thread's file in a format that we don't know is refused", async () => {
  const opening = { type: "session_meta", payload: { id: "thread-1", history_mode: "woven" } };
  const path = join(scratch({ rollout: `${JSON.stringify(opening)}\n` }), "rollout");
  const { adapter, start } = await onFake({}, { "thread/read": ({ reply }) => reply({ thread: { path } }) });
  const { turn, server } = await start();
  server.complete();
  await turn.result();
  await expect(adapter.exportConversation("alpha")).rejects.toMatchObject({ code: "unknownThreadFormat" });
});
