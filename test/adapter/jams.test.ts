// No input and no store can stop a key for good.

import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "@photostructure/sqlite";
import pg from "pg";
import { expect, onTestFinished, test, vi } from "vitest";
import { Adapter, memoryStore } from "../../src/index.js";
import { locateCodex, thisMachine } from "../../src/process/locate.js";
import { postgresStore } from "../../src/store/postgres/index.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { killChild } from "../support/child.js";
import { gate } from "../support/gate.js";
import { writing } from "../support/mortal.js";
import { onCodex, onFake, open, startFake } from "../support/open.js";
import { eventsOf, failureOf } from "../support/outcomes.js";
import { emptySchema, POSTGRES } from "../support/postgres.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

const echo = ({ lastUserText }) => `re: ${lastUserText}`;
const completing = { onTurn: (turn) => turn.complete() };
const remote = { type: "image", url: "http://example.com/a.png" };
const copiesOf = (text, model) => JSON.stringify(model.requests.at(-1).body.input).split(text).length - 1;
const timedOut = { kind: "Store", code: "storeTimeout" };

test("an image that the server would refuse is refused at add, and one stored earlier is set aside", async () => {
  const store = memoryStore();
  const value = JSON.stringify([1, { id: "old", deliver: "next", input: [remote] }]);
  await (await store.open()).write([{ op: "put", kind: "inbox", key: "alpha", id: "old", value }]);
  const { adapter } = await onCodex(echo, { store });
  const inbox = adapter.inbox("alpha");
  await expect(inbox.add([remote])).rejects.toMatchObject({
    kind: "InvalidArgument",
    message: expect.stringMatching(/data: URL/),
  });
  await inbox.add("good");
  const events = await eventsOf(await adapter.startTurn("alpha", "go"));
  expect(events).toContainEqual(expect.objectContaining({ type: "warning", code: "entrySetAside" }));
  expect(events.at(-1).result.text).toBe("re: good\ngo");
  expect([await inbox.size(), await inbox.list()]).toMatchObject([
    0,
    [{ id: "old", input: [remote], refused: expect.stringMatching(/data/) }],
  ]);
  expect([await inbox.remove("old"), await inbox.remove("old"), await inbox.list()]).toEqual([true, false, []]);
});

test.each([3, 40])(
  "of %i entries, the one that the server refuses is found and set aside, and the rest arrive once",
  async (count) => {
    const accepted = [];
    const judge = (request) => {
      const [{ text }] = request.params.input;
      if (text.includes("POISON")) return request.refuse(-32602, "no");
      accepted.push(...text.split("\n").filter((line) => line !== "go"));
      request.proceed();
    };
    const adapter = await open((await startFake({ "turn/start": judge }, completing)).options);
    const good = Array.from({ length: count - 1 }, (_, index) => `note ${index}`);
    const inbox = adapter.inbox("alpha");
    await inbox.addAll(good.toSpliced(1, 0, "POISON"));
    for (let turns = 0; (await inbox.size()) > 0; turns++) {
      expect(turns).toBeLessThan(8);
      await adapter.run("alpha", "go").catch((error) => expect(error.kind).toBe("Server"));
    }
    expect([accepted, await inbox.list()]).toMatchObject([good, [{ input: ["POISON"] }]]);
  },
);

test("a turn that is refused for its own input sets no entry aside", async () => {
  const { adapter } = await onCodex(echo);
  await adapter.inbox("alpha").addAll(["one", "two"]);
  await expect(adapter.run("alpha", [remote])).rejects.toMatchObject({ code: "inputRefused" });
  expect((await adapter.run("alpha", "go")).text).toBe("re: one\ntwo\ngo");
});

test("entries are listed in order, and one that is removed is never sent", async () => {
  const { adapter, start } = await onFake();
  const inbox = adapter.inbox("alpha");
  await inbox.addAll(["one", "two"], { deliver: "now" });
  const [one, two] = await inbox.list();
  expect(one).toEqual({ id: expect.any(String), input: ["one"], deliver: "now" });
  expect(await inbox.remove(one.id)).toBe(true);
  expect((await start()).server.input).toEqual(["two\ngo"]);
  expect(await inbox.remove(two.id)).toBe(false);
});

test("a batch is sized by its images too", async () => {
  const fake = await startFake({}, completing);
  const adapter = await open({ ...fake.options, limits: { maxLineBytes: 100_000 } });
  await adapter.inbox("alpha").addAll(Array(5).fill([{ type: "image", url: `data:${"x".repeat(40_000)}` }]));
  while (await adapter.inbox("alpha").size()) await adapter.run("alpha", []);
  expect(fake.paramsOf("turn/start").map(({ input }) => input.length)).toEqual([2, 2, 1]);
});

/** A store whose writes that `picks` chooses wait for `landing`, while later ones pass them. */
function stalling(picks) {
  const inner = memoryStore();
  const landing = gate();
  const late = [];
  const open = async () => {
    const session = await inner.open();
    const write = (changes) =>
      picks(changes) ? late[late.push(landing.opened.then(() => session.write(changes))) - 1] : session.write(changes);
    return { ...session, write };
  };
  return { store: { open }, inner, land: () => Promise.all([landing.open(), ...late]) };
}

test("a store whose writes never settle fails the turn, and holds up no signal, interrupt or close", async () => {
  let stuck = false;
  const { adapter, start } = await onFake({
    store: stalling(() => stuck).store,
    timeouts: { storeMs: 50, toolStopMs: 50, closeMs: 200 },
  });
  const stop = new AbortController();
  const [alpha, beta] = [await start("alpha", "go", { signal: stop.signal }), await start("beta")];
  stuck = true;
  await expect(adapter.run("gamma", "go")).rejects.toMatchObject(timedOut);
  stop.abort();
  await expect(alpha.turn.result()).rejects.toMatchObject({ kind: "Interrupted" });
  await adapter.interrupt("beta");
  await expect(beta.turn.result()).rejects.toMatchObject({ kind: "Store" });
  await adapter.close();
});

test.each(["inbox", "conversation", "turn"])(
  "a write of the %s that lands after it was given up does no harm",
  async (kind) => {
    let times = 1;
    const { store, inner, land } = stalling((changes) => writing("put", kind)(changes) && times-- > 0);
    const fake = await startFake({}, completing);
    const adapter = await open({ ...fake.options, store, timeouts: { storeMs: 50 } });
    const work = () =>
      adapter
        .inbox("alpha")
        .add("note")
        .then(() => adapter.run("alpha", "go"));
    expect(await failureOf(work())).toMatchObject(timedOut);
    const { threadId } = await work();
    await land();
    const session = await inner.open();
    await vi.waitFor(async () => {
      const left = await Promise.all(["inbox", "delivery", "turn"].map((each) => session.count(each, "alpha")));
      expect([left, await adapter.conversations()]).toMatchObject([[0, 0, 0], [{ threadId }]]);
    }, 30_000);
  },
);

test.skipIf(!POSTGRES)("on PostgreSQL, a lock on one key's rows fails that key alone, until it is gone", async () => {
  const { config } = await emptySchema();
  const fake = await startFake({}, completing);
  const adapter = await open({ ...fake.options, store: postgresStore(config), timeouts: { storeMs: 1500 } });
  await adapter.run("alpha", "one");
  const locker = new pg.Client(config);
  await locker.connect();
  onTestFinished(() => locker.end());
  await locker.query("BEGIN; SELECT FROM codex_host_records WHERE key = 'alpha' FOR UPDATE");
  const blocked = failureOf(adapter.run("alpha", "two"));
  for (const prompt of ["one", "two", "three"]) expect((await adapter.run("beta", prompt)).status).toBe("completed");
  expect(await blocked).toMatchObject({ kind: "Store" });
  await locker.query("ROLLBACK");
  expect((await adapter.run("alpha", "three")).status).toBe("completed");
});

test("a wait for SQLite's lock leaves the event loop free, and keeps the order of calls", async () => {
  const path = join(scratch(), "store.sqlite");
  const { adapter, roundTrip } = await onFake({ store: sqliteStore(path) });
  const locker = new DatabaseSync(path);
  locker.exec("BEGIN IMMEDIATE");
  const adding = ["one", "two"].map((text) => adapter.inbox("alpha").add(text));
  // Only this process can let go of the lock, so a wait that blocked would never see that.
  await roundTrip();
  locker.exec("COMMIT");
  locker.close();
  await Promise.all(adding);
  expect((await adapter.inbox("alpha").list()).map(({ input }) => input[0])).toEqual(["one", "two"]);
});

test.skipIf(process.platform !== "linux").each(["is killed", "gets room"])(
  "a turn that the server could not save says so, and its entries are in the history once after the server %s",
  async (next) => {
    const error = vi.fn();
    const args = ["-c", 'trap "" XFSZ; exec "$0" app-server "$@"', locateCodex(thisMachine())];
    const { adapter, model } = await onCodex(echo, { executable: "/bin/sh", args, logger: { error } });
    const limitFiles = (size) => execFileSync("prlimit", [`--pid=${adapter.stats().pid}`, `--fsize=${size}:unlimited`]);
    await adapter.run("alpha", "one");
    limitFiles(1);
    await adapter.inbox("alpha").add("THE BOX");
    const unsaved = { kind: "Store", code: "historyUnsaved", text: "re: THE BOX\ntwo" };
    await expect(adapter.run("alpha", "two")).rejects.toMatchObject(unsaved);
    expect([error.mock.calls[0][0].err, await adapter.inbox("alpha").size()]).toMatchObject([unsaved, 1]);
    await (next === "is killed" ? killChild(adapter) : limitFiles("unlimited"));
    for (const prompt of ["three", "four"]) await adapter.run("alpha", prompt);
    expect([copiesOf('"THE BOX', model), await adapter.inbox("alpha").size()]).toEqual([1, 0]);
  },
);

test("a cell's calls have a limit in bytes, and the journal keeps clipped arguments", async () => {
  const execute = vi.fn();
  const code = 'const id = "x".repeat(1e6); await Promise.all(Array.from({ length: 900 }, () => tools.lookup({ id })))';
  const script = ({ lastToolOutput }) => lastToolOutput ?? { toolCall: "exec", arguments: { code } };
  const { adapter } = await onCodex(script, { tools: [{ ...lookup, execute }], toolMode: "code" });
  expect((await adapter.run("alpha", "go")).text).toContain("limits.maxCellArgumentBytes");
  const nested = (await adapter.journal("alpha")).filter(({ parentId }) => parentId);
  expect(nested.length).toSatisfy((count) => count > 0 && count <= 33);
  expect(nested[0]).toMatchObject({ clipped: true, arguments: `{"id":"${"x".repeat(16 * 1024 - 7)}` });
});

test("cells that wait for a core are not charged for it", async () => {
  // Each is awake for a second by the clock, and together they have only the machine's cores to be charged for.
  const code = "await tools.lookup({}); for (const end = Date.now() + 1000; Date.now() < end; );";
  const cells = 8 * availableParallelism();
  const ready = gate();
  let arrived = 0;
  const execute = () => (++arrived === cells ? ready.open() : ready.opened);
  const limits = { maxCellCpuMs: 600, maxCells: cells };
  const { start } = await onFake({ tools: [{ ...lookup, execute }], toolMode: "code", limits });
  const turns = [];
  for (let index = 0; index < cells; index++) turns.push(await start(`key ${index}`));
  const answers = await Promise.all(turns.map(({ server }) => server.callTool("exec", { code })));
  expect(answers.filter((answer) => JSON.stringify(answer).includes("error"))).toEqual([]);
});

test("entries for a running turn are sent without reading the inbox again for each", async () => {
  const session = await memoryStore().open();
  const list = vi.fn(session.list);
  const handlers = { "turn/steer": ({ reply }) => reply({}) };
  const { adapter, fake, start } = await onFake({ store: { open: async () => ({ ...session, list }) } }, handlers);
  await start();
  list.mockClear();
  for (let index = 0; index < 200; index++) await adapter.inbox("alpha").add(`${index}`, { deliver: "now" });
  expect(fake.paramsOf("turn/steer").map(({ input }) => Number(input[0].text))).toEqual([...Array(200).keys()]);
  expect(list.mock.calls.filter(([kind]) => kind === "inbox")).toEqual([]);
});

const nest = (levels, wrap, core) =>
  Array(levels)
    .fill()
    .reduce((inner) => wrap(inner), core);
const deepSchema = (objects) =>
  nest(objects, (a) => ({ type: "object", properties: { a }, required: ["a"] }), { type: "string" });

test("a schema or config too deep for the server is refused at once, and one at the limit works", async () => {
  const tooDeep = { kind: "LimitExceeded", message: expect.stringMatching(/levels/) };
  await expect(Adapter.open({ tools: [{ ...lookup, inputSchema: deepSchema(70) }] })).rejects.toMatchObject(tooDeep);
  for (const levels of [200, 100_000])
    await expect(Adapter.open({ config: { a: nest(levels, (a) => ({ a }), 1) } })).rejects.toMatchObject(tooDeep);
  const config = { spare: nest(63, (a) => ({ a }), 1) };
  const { adapter } = await onCodex(echo, {
    tools: [{ ...lookup, inputSchema: deepSchema(59) }],
    conversation: () => ({ config }),
  });
  await expect(adapter.run("alpha", "go", { outputSchema: deepSchema(70) })).rejects.toMatchObject(tooDeep);
  await adapter.run("alpha", "one");
  await adapter.restart();
  expect((await adapter.run("alpha", "two")).text).toBe("re: two");
});

test("what could not be read back is not sent, and history pages within the line limit by itself", async () => {
  const script = ({ lastUserText, lastToolOutput }) => {
    if (lastToolOutput !== undefined) return lastToolOutput.slice(0, 200);
    return lastUserText === "escapes"
      ? { toolCall: "lookup", arguments: { id: "escapes" } }
      : Array(5).fill({ toolCall: "lookup" });
  };
  const execute = ({ id }) => (id ? "\x01".repeat(20_000) : randomBytes(15_000).toString("hex"));
  const { adapter } = await onCodex(script, { tools: [{ ...lookup, execute }], limits: { maxLineBytes: 100_000 } });
  expect((await adapter.run("alpha", "escapes")).text).toContain("limits.maxLineBytes");
  await expect(adapter.run("alpha", "\x01".repeat(20_000))).rejects.toMatchObject({ kind: "LimitExceeded" });
  for (const letter of "abc") await adapter.run("alpha", letter.repeat(40_000));
  const { turns } = await adapter.history("alpha");
  expect(turns.map(({ items }) => [items[0].text[0], items.length])).toEqual([
    ["e", 3],
    ["a", 7],
    ["b", 7],
    ["c", 7],
  ]);
});
