// Two adapters on one memory store, each with a fake server, so that a test can choose the order of their steps.

import { expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { onFake } from "../support/open.js";
import { eventsOf, failureOf } from "../support/outcomes.js";

const job = {
  name: "job",
  description: "",
  inputSchema: { type: "object" },
  background: true,
  execute: (_, { signal }) => new Promise((resolve) => signal.addEventListener("abort", () => resolve("stopped"))),
};

/** `owner` and `other`, each with `before`: functions, by the name of a store method, that run ahead of its calls. */
async function pair(options = {}, handlers = {}) {
  const store = memoryStore();
  const host = async () => {
    const before = {};
    const hook = ([name, method]) => [
      name,
      async (...args) => {
        await before[name]?.(...args);
        return method(...args);
      },
    ];
    const open = async () => Object.fromEntries(Object.entries(await store.open()).map(hook));
    return { before, ...(await onFake({ tools: [job], ...options, store: { open } }, handlers)) };
  };
  const [owner, other] = await Promise.all([host(), host()]);
  return { owner, other };
}

/** Leaves a job running on the key, which therefore cannot move. */
async function tie(owner) {
  const { turn, server } = await owner.start();
  const result = turn.result();
  await server.callTool("job");
  server.complete();
  await result;
}

const has = (changes, wanted) => changes.some(({ op, kind }) => op === "put" && kind === wanted);

/** Resolves once a host has read a letter and begun to answer it. */
function letterRead({ before }) {
  const read = gate();
  before.get = (kind) => void (kind === "mail" && setImmediate(read.open));
  return read.opened;
}

test("a turn that waits in another process goes before the owner's later turns", async () => {
  const { owner, other } = await pair();
  const { server } = await owner.start();
  const read = letterRead(owner);
  const earlier = other.adapter.startTurn("alpha", "earlier", { whenBusy: "queue" });
  await read;
  const later = owner.adapter.startTurn("alpha", "later", { whenBusy: "queue" });
  server.complete();
  expect(await Promise.race([earlier.then(() => "earlier"), later.then(() => "later")])).toBe("earlier");
  (await other.fake.nextTurn()).complete();
  await later;
});

test("the reader of a turn that runs in the owner is told when its events cannot be read", async () => {
  const { owner, other } = await pair();
  await tie(owner);
  const first = other.adapter.run("alpha", "one");
  (await owner.fake.nextTurn()).complete();
  await first;
  other.before.get = (kind) => kind === "feed" && Promise.reject(new Error("no disk"));
  const turn = await other.adapter.startTurn("alpha", "two");
  expect(await failureOf(eventsOf(turn))).toMatchObject({ kind: "Store", retryable: false });
  await owner.fake.next("turn/interrupt");
});

test("a turn whose events the owner cannot store is stopped, and is not offered for a retry", async () => {
  const { owner, other } = await pair();
  await tie(owner);
  owner.before.write = (changes) => has(changes, "page") && Promise.reject(new Error("no disk"));
  expect(await failureOf(other.adapter.run("alpha", "go"))).toMatchObject({ kind: "Store", retryable: false });
  expect(owner.fake.paramsOf("turn/interrupt")).toHaveLength(1);
  owner.before.write = undefined;
});

test("a turn that its closing sender reports as not started does not go on in the owner", async () => {
  const [arrived, go] = [gate(), gate()];
  const slowly = async ({ params, proceed }) => {
    if (params.input[0].text === "slow") await Promise.all([arrived.open(), go.opened]);
    proceed();
  };
  const { owner, other } = await pair({}, { "turn/start": slowly });
  await tie(owner);
  const failure = failureOf(other.adapter.run("alpha", "slow"));
  await arrived.opened;
  await other.adapter.close();
  expect(await failure).toMatchObject({ kind: "Interrupted" });
  go.open();
  await owner.fake.next("turn/interrupt");
});

test("a repeat that waits for its first turn runs here when the owner closes under that turn", async () => {
  const { owner, other } = await pair({}, { "thread/turns/list": ({ reply }) => reply({ data: [] }) });
  await owner.start("alpha", "go", { idempotencyKey: "once" });
  const read = letterRead(owner);
  const repeat = other.adapter.startTurn("alpha", "go", { idempotencyKey: "once" });
  repeat.catch(() => {});
  await read;
  await owner.adapter.close();
  await repeat;
  expect((await other.fake.nextTurn()).input).toEqual(["go"]);
});

test("compact does not run in the owner without a context that cannot be sent there", async () => {
  const { owner, other } = await pair();
  await tie(owner);
  await expect(other.adapter.compact("alpha", { context: new Map() })).rejects.toMatchObject({ code: "notCarried" });
});

test("an entry that the owner is about to send is not reported as removed", async () => {
  const { owner, other } = await pair();
  await other.adapter.inbox("alpha").add("secret", { id: "entry" });
  const [sending, go] = [gate(), gate()];
  owner.before.write = (changes) => has(changes, "delivery") && Promise.all([sending.open(), go.opened]);
  const started = owner.start();
  await sending.opened;
  const removed = other.adapter.inbox("alpha").remove("entry");
  await Promise.race([removed, letterRead(owner)]);
  go.open();
  expect((await started).server.input.join()).toContain("secret");
  expect(await removed).toBe(false);
});

test("a process that is draining can still interrupt its turn in the owner", async () => {
  const { owner, other } = await pair();
  await tie(owner);
  await other.adapter.startTurn("alpha", "go");
  void other.adapter.close({ drainMs: 3000 });
  await other.adapter.interrupt("alpha");
  expect(owner.fake.paramsOf("turn/interrupt")).toHaveLength(1);
});

test("a job can be cancelled while its owner drains", async () => {
  const { owner, other } = await pair();
  await tie(owner);
  const [{ id }] = owner.adapter.jobs();
  void owner.adapter.close({ drainMs: 3000 });
  expect(await other.adapter.cancelJob(id)).toBe(true);
});

test("an entry that a closing owner has not woken for starts its turn in a process that is already open", async () => {
  const onTurn = vi.fn();
  const { owner, other } = await pair({ onTurn });
  const { server } = await owner.start("alpha", "go", { context: { user: 1 } });
  await owner.adapter.inbox("alpha").add("wake up", { deliver: "wake", context: { user: 2 } });
  const closed = owner.adapter.close({ drainMs: 30_000 });
  server.complete();
  await closed;
  expect((await other.fake.nextTurn()).input).toEqual(["wake up"]);
});

test("a watcher that is slow to join does not take a turn that starts meanwhile for dead", async () => {
  const { owner, other } = await pair();
  const [reading, go] = [gate(), gate()];
  other.before.get = (kind) => kind === "feed" && Promise.all([reading.open(), go.opened]);
  const watcher = other.adapter.watch("alpha");
  await reading.opened;
  owner.before.write = (changes) => void ((has(changes, "page") || has(changes, "mail")) && setImmediate(go.open));
  const { server } = await owner.start();
  await go.opened;
  await other.roundTrip();
  server.text("hello");
  expect((await watcher.next()).value.event).toEqual({ type: "text", delta: "hello" });
});

test("a watcher gets a page that the store failed to give at first", async () => {
  const { owner, other } = await pair();
  await tie(owner);
  const first = other.adapter.run("alpha", "one");
  (await owner.fake.nextTurn()).complete();
  await first;
  const watcher = other.adapter.watch("alpha");
  const failed = gate();
  other.before.get = (kind) => kind === "feed" && Promise.reject(new Error("no disk")).finally(failed.open);
  const lastPage = gate();
  owner.before.write = (changes) => void (changes.some(({ value }) => value?.includes('"end"')) && lastPage.open());
  const { server } = await owner.start();
  server.complete();
  await Promise.all([failed.opened, lastPage.opened]);
  await other.roundTrip();
  other.before.get = undefined;
  expect((await watcher.next()).value.event).toMatchObject({ type: "done" });
});
