import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { startVv } from "../dialects/vv.js";
import { gate } from "../support/gate.js";
import { listening } from "../support/listening.js";
import { open, startCodex, startFake } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";

const said = (request) => request.userTexts.filter((text) => !text.startsWith("<"));
const rollouts = ({ options }) =>
  readdirSync(options.env.CODEX_HOME, { recursive: true }).filter(
    (name) => name.startsWith(join("sessions", "2")) && name.endsWith(".jsonl"),
  );

/** An adapter whose keys `a…`, `b…` and `c…` each live on a fake server of that letter. */
async function onFakes(options = {}) {
  const fakes = { own: await startFake(), a: await startFake(), b: await startFake(), c: await startFake() };
  const conversation = ([id]) => ({ server: { id, ...fakes[id].options } });
  const adapter = await open({ ...fakes.own.options, conversation, ...options });
  const start = async (key) => ({ turn: await adapter.startTurn(key, "go"), server: await fakes[key[0]].nextTurn() });
  const finish = ({ turn, server }) => {
    server.complete();
    return turn.result();
  };
  return { adapter, fakes, start, finish, pidOf: (server) => adapter.stats({ server }).pid };
}

test("each tenant's keys live in its own home, with its own login, and a key that changes tenant takes its history", async () => {
  const [own, a, b] = await Promise.all(["own", "a", "b"].map((name) => startCodex(() => `from ${name}`)));
  const tenants = { alice: "a", ann: "a", bob: "b" };
  const conversation = (key) => ({ server: { id: tenants[key], env: { a, b }[tenants[key]].options.env } });
  const adapter = await open({ ...own.options, conversation });
  const texts = await Promise.all(
    Object.keys(tenants).map(async (key) => (await adapter.run(key, `I am ${key}`)).text),
  );
  expect(texts).toEqual(["from a", "from a", "from b"]);
  expect([own, a, b].map((each) => rollouts(each).length)).toEqual([0, 2, 1]);
  expect(adapter.stats({ server: "a" })).toMatchObject({ loadedThreads: 2 });
  expect((await adapter.models({ server: "b" })).length).toBeGreaterThan(0);
  await adapter.logout({ server: "a" });
  expect([
    (await adapter.account({ server: "a" })).login,
    (await adapter.account({ server: "b" })).login?.type,
  ]).toEqual([undefined, "apiKey"]);

  tenants.ann = "b";
  expect((await adapter.run("ann", "still me")).text).toBe("from b");
  expect(said(b.model.requests.at(-1))).toEqual(["I am ann", "still me"]);
  await adapter.deleteConversation("ann");
  expect([a, b].map((each) => rollouts(each).length)).toEqual([1, 1]);
});

test("one server's death and restart touch no other's turn", async () => {
  const { adapter, start, finish, pidOf } = await onFakes();
  const [a, b] = [await start("a1"), await start("b1")];
  process.kill(pidOf("a"), "SIGKILL");
  expect(await failureOf(a.turn.result())).toMatchObject({ kind: "Unavailable" });
  await adapter.restart({ server: "a" });
  expect((await finish(b)).status).toBe("completed");
  expect(["a", "b", "default"].map((server) => adapter.stats({ server }).crashes)).toEqual([1, 0, 0]);
  expect(() => adapter.diagnostics({ server: "c" })).toThrow("no key has used a server");
});

test("past the limit the idlest server makes room, and with none idle the turn waits", async () => {
  const { adapter, start, finish, pidOf } = await onFakes({ limits: { maxServers: 2 } });
  const [a, b] = [await start("a1"), await start("b1")];
  const c = start("c1");
  await vi.waitUntil(() => adapter.stats().waitingTurns === 1, 30_000);
  await finish(b);
  await finish(await c);
  expect(["a", "b", "c"].map((id) => pidOf(id) !== undefined)).toEqual([true, false, true]);
  await finish(a);
  await finish(await start("b2"));
  expect(["a", "b", "c"].map((id) => pidOf(id) !== undefined)).toEqual([true, true, false]);
});

test("a server stops when it is idle, which is no crash, and starts again when it is needed", async () => {
  const { adapter, start, finish, pidOf } = await onFakes({ timeouts: { idleMs: 20 } });
  await finish(await start("a1"));
  await vi.waitUntil(() => pidOf("a") === undefined, { timeout: 30_000 });
  expect((await finish(await start("a2"))).status).toBe("completed");
  expect(adapter.stats({ server: "a" }).crashes).toBe(0);
});

test("a turn on a key's remote server is picked up by the next host", async () => {
  const go = gate();
  const codex = await startCodex([[{ waitFor: go.opened }, "done"]]);
  const { direct: connect } = await listening(codex);
  const options = {
    ...(await startFake()).options,
    store: memoryStore(),
    conversation: () => ({ server: { id: "far", connect } }),
  };
  const first = await open(options);
  await first.startTurn("alpha", "go");
  await codex.model.nextRequest();
  await first.close();
  const picked = gate();
  await open({ ...options, onTurn: (turn) => picked.open(turn.result()) });
  go.open();
  expect((await picked.opened).text).toBe("done");
});

test("a conversation that changes dialect across a restart is told to the new agent, and its history shows all of it", async () => {
  const store = memoryStore();
  const codex = await startCodex([{ toolCall: "look" }, "It is 4711.", "Back again."]);
  const tools = [{ name: "look", description: "", inputSchema: {}, execute: () => "code 4711" }];
  const first = await open({ ...codex.options, store, tools });
  await first.run("alpha", "What is the code?");
  await first.close();

  const vv = await startVv();
  const second = await open({ ...vv.options, store });
  const turn = await second.startTurn("alpha", "Say it again");
  const server = await vv.nextTurn();
  expect(server.input.join("\n")).toMatch(/What is the code\?.*code 4711.*It is 4711\..*Say it again/s);
  server.complete();
  await turn.result();
  const { turns, nextCursor } = await second.history("alpha", { limit: 1 });
  expect(turns[0].items.map(({ text, output }) => text ?? output)).toEqual([
    "What is the code?",
    "code 4711",
    "It is 4711.",
  ]);
  expect((await second.history("alpha", { cursor: nextCursor })).turns).toHaveLength(1);
  expect((await second.usage("alpha")).total.inputTokens).toBe(30);
  await second.closeConversation("alpha");
  expect([rollouts(codex).length, await second.history("alpha")]).toEqual([1, { turns: [] }]);
  await second.deleteConversation("alpha");
  expect(rollouts(codex)).toEqual([]);
});

test("a turn is refused what its key's own server lacks, and not what the adapter's does", async () => {
  const [vv, fake] = [await startVv(), await startFake()];
  const conversation = (key) =>
    key === "other" ? { server: { id: "other", dialect: "codex", ...fake.options } } : undefined;
  const adapter = await open({ ...vv.options, conversation });
  const options = { outputSchema: { type: "object", properties: {} } };
  await expect(adapter.run("own", "go", options)).rejects.toMatchObject({ kind: "Unsupported" });
  const image = { type: "image", url: "data:image/png;base64,AAAA" };
  await adapter.startTurn("other", [image], options);
  expect(fake.paramsOf("turn/start")).toMatchObject([{ input: [image], outputSchema: { type: "object" } }]);
});
