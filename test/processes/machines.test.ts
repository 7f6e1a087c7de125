// Adapters that have a home each, and only a store in common.

import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { SessionFile } from "../../src/dialects/claude/thread-files/session-file.js";
import { memoryStore } from "../../src/index.js";
import { watchKey } from "../../src/integrations/temporal/watching.js";
import { OWN_SERVER } from "../../src/servers/setting.js";
import { postgresStore } from "../../src/store/postgres/index.js";
import { put } from "../../src/store/record-store.js";
import { offlineHome } from "../../src/testkit/index.js";
import { notesIn, saidIn } from "../integrations/temporal/fleet.js";
import { gate } from "../support/gate.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { emptySchema, POSTGRES, unreliableNetwork } from "../support/postgres.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

const sharedStore = () => ({ ...memoryStore(), keepsHistory: true });
const tool = (name, more) => ({ name, description: name, inputSchema: { type: "object" }, ...more });

/** An adapter on a home of its own. `heard` is what the user has said in its model's last request. */
async function machine(store, script = () => "ok", options = {}) {
  const { adapter, codex, model } = await onCodex(script, { ...options, store });
  const files = () => readdirSync(codex.home.path, { recursive: true }).filter((name) => /rollout-/.test(name));
  const heard = () => saidIn(model.requests.at(-1));
  return { adapter, model, files, heard, again: () => open({ ...options, ...codex.options, store }) };
}

test("a key goes back and forth with its history, and each turn writes only itself", async () => {
  const inner = sharedStore();
  const written = [];
  const spied = async () => {
    const session = await inner.open();
    return { ...session, write: (changes) => written.push(...changes) && session.write(changes) };
  };
  const [a, b] = await Promise.all([0, 1].map(() => machine({ ...inner, open: spied })));
  const { threadId } = await a.adapter.run("key", "the first message");
  written.length = 0;
  for (const [host, text] of [
    [b, "two"],
    [a, "three"],
    [b, "four"],
  ])
    expect(await host.adapter.run("key", text)).toMatchObject({ threadId });
  expect(b.heard()).toEqual(["the first message", "two", "three", "four"]);
  expect(JSON.stringify(written)).not.toContain("the first message");
  const { turns } = await b.adapter.history("key", { order: "oldest" });
  expect(turns.map(({ status }) => status)).toEqual(Array(4).fill("completed"));

  await b.adapter.fork("key", "copy");
  await b.adapter.rewind("key", turns[2].id);
  await a.adapter.run("key", "five");
  expect(a.heard()).toEqual(["the first message", "two", "five"]);
  await a.adapter.run("copy", "forked");
  expect(a.heard()).toEqual(["the first message", "two", "three", "four", "forked"]);
  // This home's copy cannot be deleted, as its fork needs it.
  await b.adapter.run("key", "six");
  expect(b.heard()).toEqual(["the first message", "two", "five", "six"]);

  await b.adapter.compact("key");
  await a.adapter.run("key", "seven");
  expect(a.model.requests.at(-1).body.input.some(({ type }) => type === "compaction")).toBe(true);
});

test("every machine gives a key's whole history, whether or not another owns the key", async () => {
  const store = sharedStore();
  const [a, b] = await Promise.all([0, 1].map(() => machine(store)));
  await a.adapter.run("key", "one");
  expect((await b.adapter.history("key")).turns).toHaveLength(1);
  await a.adapter.run("key", "two");
  await a.adapter.close();
  expect((await b.adapter.history("key")).turns).toMatchObject([{ status: "completed" }, { status: "completed" }]);
});

test("a delete reaches every copy, also on a machine that was down", async () => {
  const store = sharedStore();
  const [a, b, c] = await Promise.all([0, 1, 2].map(() => machine(store)));
  await a.adapter.run("key", "one");
  await b.adapter.closeConversation("key");
  for (const { adapter } of [b, c]) await adapter.run("key", "two");
  await a.adapter.close();
  await c.adapter.deleteConversation("key");
  await expect.poll(() => [...b.files(), ...c.files()], { timeout: 30_000 }).toEqual([]);
  expect(a.files()).toHaveLength(1);
  await a.again();
  expect(a.files()).toEqual([]);
  const session = await store.open();
  for (const kind of ["history", "lines", "copy", "doomed"]) await expect.poll(() => session.list(kind)).toEqual([]);
});

test("a key goes between machines that have different tools, and a delete leaves no thread on either", async () => {
  const store = sharedStore();
  const [a, b] = await Promise.all(["old", "new"].map((name) => machine(store, undefined, { tools: [tool(name)] })));
  for (const [index, { adapter }] of [a, b, a].entries()) await adapter.run("key", `turn ${index}`);
  expect(a.heard()).toEqual(["turn 0", "turn 1", "turn 2"]);
  expect((await a.adapter.history("key")).turns).toHaveLength(3);
  await b.adapter.deleteConversation("key");
  await expect.poll(() => [...a.files(), ...b.files()], { timeout: 30_000 }).toEqual([]);
});

test("a key whose tools have just changed keeps its history when that turn is lost with its machine", async () => {
  const store = sharedStore();
  const script = ({ lastUserText }) => (lastUserText === "lost" ? { stall: true } : "ok");
  const [a, b] = await Promise.all(["old", "new"].map((name) => machine(store, script, { tools: [tool(name)] })));
  await a.adapter.run("key", "one");
  const lost = failureOf(b.adapter.run("key", "lost"));
  await b.model.nextRequest(({ lastUserText }) => lastUserText === "lost");
  await Promise.all([b.adapter.close(), lost]);
  await a.adapter.run("key", "two");
  expect(a.heard()).toEqual(["one", "two"]);
  await a.adapter.deleteConversation("key");
  await b.again();
  expect([...a.files(), ...b.files()]).toEqual([]);
});

test("a change of tools whose write was in doubt, and was undone, leaves the model its history", async () => {
  const store = sharedStore();
  const [a, b] = await Promise.all(["old", "new"].map((name) => machine(store, undefined, { tools: [tool(name)] })));
  const session = await store.open();
  await a.adapter.run("key", "one");
  const [before] = await session.list("conversation", "key");
  await a.adapter.close();
  await b.adapter.prepare("key");
  await b.adapter.close();
  await session.write([{ op: "put", kind: "conversation", ...before }]);
  await (await a.again()).run("key", "two");
  expect(a.heard()).toEqual(["one", "two"]);
});

test.each(["a new home", "an old one"])(
  "a conversation of Claude's moves to %s, and a delete reaches its copies",
  async (home) => {
    const greeter = `require("readline").createInterface({ input: process.stdin }).on("line", (line) => console.log(JSON.stringify(
    { type: "control_response", response: { request_id: JSON.parse(line).request_id, response: { claude_code_version: "99" } } })));`;
    const [store, folder, threadId] = [sharedStore(), scratch({ "agent.cjs": greeter }), crypto.randomUUID()];
    const fileIn = (name) => new SessionFile(join(folder, name), threadId);
    fileIn("a").add({ mark: "turn", id: "first", at: 1 }, { mark: "end", status: "completed", at: 2 });
    const [server, context] = [
      { id: OWN_SERVER, dialect: "claude" },
      { estimate: 0, correction: 0 },
    ];
    const record = { threadId, server, fingerprint: {}, hasHistory: true, context, updatedAt: 1 };
    await (await store.open()).write([put("conversation", "key", "", record)]);
    if (home === "an old one") mkdirSync(join(folder, "b"));
    const on = (name) => {
      const env = { HOME: folder, CLAUDE_CONFIG_DIR: join(folder, name), ANTHROPIC_API_KEY: "made-up" };
      return open({ dialect: "claude", executable: join(folder, "agent.cjs"), env, store });
    };
    const a = await on("a");
    await a.prepare("key");
    await a.close();
    const [b] = await Promise.all([on("b"), on("a")]);
    await b.prepare("key");
    expect((await b.history("key")).turns).toMatchObject([{ id: "first" }]);
    await b.deleteConversation("key");
    await expect.poll(() => [fileIn("a").exists, fileIn("b").exists], { timeout: 15_000 }).toEqual([false, false]);
  },
);

test("a turn that is lost with its machine gives back its entries, and the model is told of its calls", async () => {
  const store = sharedStore();
  const options = { tools: [tool("pay", { execute: () => "paid" })] };
  const script = ({ lastUserText, lastToolOutput }) =>
    lastUserText.endsWith("pay") ? (lastToolOutput ? { stall: true } : { toolCall: "pay" }) : "ok";
  const [a, b] = await Promise.all([machine(store, script, options), machine(store, undefined, options)]);
  await a.adapter.run("key", "one");
  await a.adapter.inbox("key").add("an entry");
  const lost = failureOf(a.adapter.run("key", "pay", { idempotencyKey: "1" }));
  await a.model.nextRequest(({ lastToolOutput }) => lastToolOutput === "paid");
  await Promise.all([a.adapter.close(), lost]);

  expect(await failureOf(b.adapter.run("key", "pay", { idempotencyKey: "1" }))).toMatchObject({ code: "cutOff" });
  await b.adapter.run("key", "two");
  expect(b.heard()).toEqual(["one", "an entry\ntwo"]);
  expect(notesIn(b.model.requests.at(-1))).toMatch(/pay {}: completed.*cut off/s);
});

test("a key does not go on in an empty folder, nor from a damaged history", async () => {
  const store = sharedStore();
  const folders = [scratch({ "notes.txt": "mine" }), scratch()];
  const [a, b] = await Promise.all(folders.map((cwd) => machine(store, undefined, { cwd })));
  await a.adapter.run("key", "one");
  expect(await failureOf(b.adapter.run("key", "two"))).toMatchObject({ code: "cwdMissing" });
  writeFileSync(join(folders[1], "notes.txt"), "mine");
  await b.adapter.run("key", "two");
  await (await store.open()).write([{ op: "trim", kind: "lines", key: "key", keep: 1 }]);
  expect(await failureOf(a.adapter.run("key", "three"))).toMatchObject({ code: "damagedRecord" });
  await a.adapter.deleteConversation("key");
});

test("the test kit's home lasts, and a conversation from before the store kept histories moves once it is used", async () => {
  const [home, store] = [join(scratch(), "home"), memoryStore()];
  for (const keepsHistory of [false, true]) {
    const codex = await startCodex(() => "ok", { home });
    const adapter = await open({ ...codex.options, store: { ...store, keepsHistory } });
    await adapter.run("key", String(keepsHistory));
    await adapter.close();
    await codex.close();
  }
  const other = await machine({ ...store, keepsHistory: true });
  await other.adapter.run("key", "moved");
  expect(other.heard()).toEqual(["false", "true", "moved"]);
  await expect(offlineHome("http://127.0.0.1:1", { home: scratch({ "auth.json": "" }) })).rejects.toThrow(
    "empty folder",
  );
});

test.each([1, 2])("what a Temporal worker stored in format %i opens whole", async (format) => {
  const fixture = (name) => JSON.parse(readFileSync(new URL(`../../fixtures/${name}`, import.meta.url), "utf8"));
  const snapshot = fixture("snapshot-format-1-stock.json");
  const row = (kind, id, value) => ({ kind, id, value: JSON.stringify([1, value]) });
  const rows = [
    ...(format === 2
      ? fixture("temporal-rows-format-2.json")
      : [row("conversation", "", JSON.parse(snapshot.data).conversation), row("snapshot", "history", snapshot)]),
    row("snapshot", "head", { worker: "gone", unsaved: { id: "lost", input: ["a lost turn"], startedAt: 1 } }),
    row("journal", "c", { id: "c", callId: "c", name: "pay", status: "completed", startedAt: 2 }),
    row("snapshot", "inbox/e", JSON.stringify([1, { id: "e", deliver: "now", input: ["a steer"] }])),
  ];
  const store = sharedStore();
  const session = await store.open();
  await session.write(rows.map((each) => ({ ...each, op: "put", key: "alpha" })));
  const options = { tools: [{ ...lookup, execute: () => "found" }], baseInstructions: "Be brief." };
  for (const name of ["first", "second"]) {
    const { adapter, heard, model } = await machine(store, undefined, options);
    await adapter.run("alpha", name);
    expect(heard().join()).toMatch(new RegExp(`Remember the number 7.*a steer.*${name}$`, "s"));
    expect(notesIn(model.requests.at(-1))).toMatch(/a lost turn.*pay/s);
  }
  expect([await session.list("snapshot"), await session.list("piece")]).toEqual([[], []]);
  if (format === 1) return;

  const [, { log, entries }] = JSON.parse(rows.find(({ kind }) => kind === "events").value);
  const events = [];
  for await (const { event } of watchKey(store, "alpha", { after: `${log}:0:2` }).entries) {
    if (event.type === "gap") break;
    events.push(event);
  }
  expect(events.map(({ type }) => type)).toEqual(entries.slice(2).map(({ event }) => event.type));
  expect(events[1]).toEqual({ type: "text", delta: "ok", messageId: "msg_1_0" });
});

describe.skipIf(!POSTGRES)("on PostgreSQL", () => {
  test("a turn that waits for an approval outlasts the connection", async () => {
    const { config, disconnect } = await emptySchema();
    const options = { tools: [tool("pay", { needsApproval: true, execute: () => "paid" })], onApproval: () => "defer" };
    const script = ({ lastToolOutput }) => lastToolOutput ?? { toolCall: "pay" };
    const [a, b] = await Promise.all([0, 1].map(() => machine(postgresStore(config), script, options)));
    const result = a.adapter.run("key", "pay");
    await expect.poll(() => b.adapter.pendingApprovals(), { timeout: 30_000 }).toHaveLength(1);
    await disconnect();
    await b.adapter.decide((await b.adapter.pendingApprovals())[0].id, "accept");
    expect(await result).toMatchObject({ text: "paid" });
  });

  test("a machine that is cut off runs no tool for a key that another has taken, and serves it again later", async () => {
    const { config } = await emptySchema();
    const network = await unreliableNetwork(config);
    const [held, paid] = [gate(), []];
    const options = { tools: [tool("pay", { execute: () => paid.push(1) })] };
    const script = ({ lastUserText }) =>
      lastUserText === "pay" ? [{ waitFor: held.opened }, { toolCall: "pay" }] : "ok";
    const a = await machine(postgresStore(network.config), script, options);
    const b = await machine(postgresStore(config), undefined, options);
    await a.adapter.run("key", "one");
    const lost = failureOf(a.adapter.run("key", "pay"));
    await a.model.nextRequest(({ lastUserText }) => lastUserText === "pay");
    network.cut();
    await expect.poll(() => b.adapter.run("key", "two").catch(() => {}), { timeout: 30_000 }).toBeTruthy();
    held.open();
    network.mend();
    expect(await lost).toMatchObject({ kind: "Store", code: "connectionLost" });
    await expect.poll(() => a.adapter.run("key", "three").catch(() => {}), { timeout: 30_000 }).toBeTruthy();
    expect([a.heard(), paid]).toEqual([["one", "two", "three"], []]);
  });
});
