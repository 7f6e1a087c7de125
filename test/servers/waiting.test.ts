import { expect, test } from "vitest";
import { Servers } from "../../src/servers/pool.js";
import { gate } from "../support/gate.js";
import { open, startFake } from "../support/open.js";

/** Runs a turn on a fake server to its end. */
async function answer(adapter, fake, ...keys) {
  const results = Promise.all(keys.map((key) => adapter.run(key, "go")));
  for (const _ of keys) (await Promise.race([fake.nextTurn(), results])).complete();
  return (await results).map(({ status }) => status);
}

test("a server setting that is refused leaves the server as it was", async () => {
  const [own, fake] = [await startFake(), await startFake()];
  const server = { id: "a", ...fake.options };
  const adapter = await open({ ...own.options, conversation: () => ({ server }) });
  await answer(adapter, fake, "one");
  const { pid } = adapter.stats({ server: "a" });
  const bad = { id: "a", dialect: "claude", connect: { url: "ws://127.0.0.1:1" } };
  await expect(adapter.models({ server: bad })).rejects.toMatchObject({ kind: "Unsupported" });
  expect(adapter.stats({ server: "a" }).pid).toBe(pid);
  expect(await answer(adapter, fake, "one")).toEqual(["completed"]);
});

test("keys that find their server's settings changed at the same time do not wait for each other", async () => {
  const [own, fake] = [await startFake(), await startFake()];
  let token = "old";
  const conversation = () => ({ server: { id: "a", ...fake.options, env: { ...fake.options.env, TOKEN: token } } });
  const adapter = await open({ ...own.options, conversation });
  await Promise.all(["one", "two"].map((key) => adapter.prepare(key)));
  const { pid } = adapter.stats({ server: "a" });
  token = "new";
  await Promise.all(["one", "two"].map((key) => adapter.prepare(key)));
  expect(adapter.stats({ server: "a" }).pid).not.toBe(pid);
});

test("a specialist on another server does not wait for the place that its caller has", async () => {
  const fakes = { own: await startFake(), a: await startFake(), b: await startFake(), c: await startFake() };
  const heard = gate();
  const execute = async (_, call) => heard.open((await call.run("b", "why?")).status);
  const adapter = await open({
    ...fakes.own.options,
    tools: [{ name: "ask", description: "", inputSchema: {}, execute }],
    conversation: (id) => ({ server: { id, ...fakes[id].options } }),
    limits: { maxServers: 1 },
  });
  const turn = await adapter.startTurn("a", "go");
  const front = await fakes.a.nextTurn();
  const called = front.callTool("ask", {});
  (await fakes.b.nextTurn()).complete();
  expect(await heard.opened).toBe("completed");
  await called;
  front.complete();
  await turn.result();
  await answer(adapter, fakes.c, "c");
  expect(["a", "b", "c"].filter((server) => adapter.stats({ server }).pid)).toEqual(["c"]);
});

test("nor does a specialist wait for a child of its own while its caller has the last", async () => {
  const servers = new Servers(undefined, undefined, { maxServers: 1, idleMs: 1000 });
  const busy = { isAtRest: false, evict: async () => {} };
  const noWaiting = AbortSignal.abort(new Error("it had to wait"));
  await servers.reserveChild(busy, noWaiting);
  await expect(servers.reserveChild({ ...busy }, noWaiting)).rejects.toThrow("it had to wait");
  await expect(servers.reserveChild({ ...busy, isAwaited: true }, noWaiting)).resolves.toBeUndefined();
});
