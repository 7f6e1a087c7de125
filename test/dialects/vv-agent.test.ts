import { expect, test } from "vitest";
import { vvAgent } from "../../src/dialects/vv-agent/index.js";
import { locateCodex, thisMachine } from "../../src/process/locate.js";
import { gate } from "../support/gate.js";
import { open, startCodex } from "../support/open.js";
import { deltasOf, eventsOf, failureOf } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";
import { onVv, startVv } from "./vv.js";

const echoing = { onTurn: (turn) => turn.complete(turn.input.join("\n")) };
const unsupported = (words) => ({ kind: "Unsupported", message: expect.stringContaining(words) });

test("the default command is the stock server's, and `args` replaces its arguments", () => {
  expect(vvAgent.command({}, {})).toEqual({ executable: "vv-agent", args: ["app-server", "--listen", "stdio"] });
  expect(vvAgent.command({ args: ["serve"] }, {}).args).toEqual(["serve"]);
});

test("a server that exits for want of arguments is quoted, with the way out", async () => {
  const complaint = "the following arguments are required: --settings, --backend, --model";
  const script = `console.error("usage: ...\\nvv-agent app-server: error: ${complaint}"); process.exitCode = 2`;
  const error = await failureOf(open({ dialect: "vv-agent", executable: process.execPath, args: ["-e", script] }));
  expect(error).toMatchObject({ kind: "InvalidArgument", retryable: false });
  expect(error.message).toMatch(new RegExp(`${complaint}.*\`args\``));
});

/** The warnings that each of three turns gets, and those in the log. */
async function warningsUnder(args, options) {
  const logged = [];
  const fake = await startVv({}, echoing);
  const logger = { warn: (_, message) => logged.push(message) };
  const adapter = await open({ ...fake.options, args: [...fake.options.args, ...args], logger, ...options });
  const turns = [];
  for (const input of ["a", "b", "c"]) {
    const events = await eventsOf(await adapter.startTurn("alpha", input));
    turns.push(events.filter(({ type }) => type === "warning").map(({ code, message }) => `${code}: ${message}`));
  }
  await adapter.run("beta", "a");
  return { turns, logged };
}
const STOCK_ARGS = ["app-server", "--listen", "stdio", "--settings=s.py", "--backend", "b", "--model", "m"];
const ignorable = () => ({
  onApproval: () => "decline",
  agentKey: "support",
  conversation: ((cwd) => () => ({ cwd, isolation: false }))(scratch()),
});

test("the stock command refuses what it would ignore", async () => {
  const { onApproval, agentKey, conversation } = ignorable();
  for (const [name, options] of Object.entries({
    onApproval: { onApproval },
    agentKey: { agentKey },
    cwd: { conversation },
  }))
    await expect(warningsUnder(STOCK_ARGS, options)).rejects.toMatchObject(unsupported(`\`${name}\``));
  expect(await warningsUnder(STOCK_ARGS, {})).toEqual({ turns: [[], [], []], logged: [] });
});

test("settings that were not given, and a server with a host of its own, get no such warning", async () => {
  expect((await warningsUnder(STOCK_ARGS, { cwd: scratch() })).turns[0]).toEqual([]);
  expect(await warningsUnder([], ignorable())).toEqual({ turns: [[], [], []], logged: [] });
});

test("a server that asks again for a tool that was accepted for the session causes a warning", async () => {
  const { fake, start } = await onVv({ onApproval: () => "acceptForSession" });
  async function warningsOf(key, tool) {
    const { turn, server } = await start(key);
    const params = { threadId: server.threadId, turnId: server.turnId, toolName: tool };
    // The real server's notice of a request can come after our answer to it.
    await fake.request("approval/request", params);
    fake.notify("approval/requested", params);
    server.complete();
    return (await eventsOf(turn)).filter(({ type }) => type === "warning");
  }
  for (const [key, tool] of [
    ["alpha", "bash"],
    ["alpha", "write_file"],
    ["beta", "bash"],
  ])
    expect(await warningsOf(key, tool)).toEqual([]);
  expect(await warningsOf("alpha", "bash")).toMatchObject([
    { code: "settingIgnored", message: expect.stringContaining("acceptForSession") },
  ]);
});

test("rewinds, plans, reviews and checkpoints are refused", async () => {
  const { adapter } = await onVv({ conversation: (key) => ({ checkpoints: key === "beta" }) }, {}, echoing);
  const { turnId } = await adapter.run("alpha", "hello");
  await expect(adapter.rewind("alpha", turnId)).rejects.toMatchObject(unsupported("rewinding"));
  await expect(adapter.run("alpha", "go", { mode: "plan" })).rejects.toMatchObject(unsupported("plan mode"));
  await expect(adapter.review("alpha", { type: "uncommittedChanges" })).rejects.toMatchObject(unsupported("reviews"));
  await expect(adapter.run("beta", "go")).rejects.toMatchObject(unsupported("`checkpoints`. Leave that out"));
});

test("a key can be described and watched, and its approval deferred", async () => {
  const { adapter, start } = await onVv({ onApproval: () => "defer" });
  const { turn, server } = await start();
  const allowed = server.runTool("bash", {}, { approval: true });
  for await (const { event } of adapter.watch("alpha")) if (event?.type === "approval") break;
  const [request] = await adapter.pendingApprovals();
  expect([await adapter.decide(request.id, "accept"), await allowed]).toEqual([true, true]);
  server.complete();
  await turn.result();
  await adapter.describe("alpha", { title: "Orders" });
  expect(await adapter.conversations()).toMatchObject([{ key: "alpha", title: "Orders" }]);
});

test("a thread starts with its agentKey, cwd and metadata, which then cannot change", async () => {
  const cwd = scratch();
  let own = { agentKey: "support", metadata: { tenant: 7 } };
  const { adapter, fake } = await onVv({ cwd, conversation: () => own }, {}, echoing);
  await adapter.run("alpha", "hello");
  expect(fake.paramsOf("thread/start")).toEqual([{ ...own, cwd }]);
  own = { agentKey: "sales", metadata: { tenant: 8 }, cwd: scratch(), isolation: false };
  await expect(adapter.run("alpha", "again")).rejects.toThrow("cwd, agentKey, metadata changed");
});

test.each([
  { tools: [lookup] },
  { model: "m" },
  { reasoningEffort: "low" },
  { provider: { baseUrl: "http://127.0.0.1" } },
  { baseInstructions: "Be brief" },
  { developerInstructions: "Be brief" },
  { sandbox: "read-only" },
  { approvalPolicy: "never" },
  { builtinTools: false },
  { config: { a: 1 } },
  { compaction: { contextWindow: 40_000 } },
])("%j is refused before a child starts", async (options) => {
  const fake = await startVv();
  await expect(open({ ...fake.options, ...options })).rejects.toMatchObject(unsupported(Object.keys(options)[0]));
  expect(fake.children).toEqual([]);
});

test("what a turn cannot have is refused before anything is sent", async () => {
  const { adapter, fake } = await onVv();
  for (const options of [{ model: "m" }, { reasoningEffort: "low" }, { outputSchema: { type: "object" } }])
    await expect(adapter.run("alpha", "go", options)).rejects.toMatchObject(unsupported(Object.keys(options)[0]));
  const image = { type: "image", url: "data:image/png;base64,AA==" };
  await expect(adapter.run("alpha", [image])).rejects.toMatchObject(unsupported("image"));
  expect(fake.paramsOf("thread/start")).toEqual([]);
});

test("models are listed, and the operations that the server lacks are refused", async () => {
  const { adapter } = await onVv({}, {}, echoing);
  await adapter.run("alpha", "hello");
  expect(await adapter.models()).toEqual([{ id: "demo" }]);
  await expect(adapter.account()).rejects.toMatchObject(unsupported("vv-agent"));
  await expect(adapter.compact("alpha")).rejects.toMatchObject(unsupported("vv-agent"));
  await expect(adapter.fork("alpha", "beta")).rejects.toMatchObject(unsupported("vv-agent"));
  await expect(adapter.history("alpha", { cursor: "nope" })).rejects.toMatchObject({ kind: "InvalidArgument" });
});

test("capabilities that the handshake denies are not used", async () => {
  const { adapter, fake } = await onVv(
    {},
    {},
    { ...echoing, capabilities: { modelList: false, threadLifecycle: false } },
  );
  await adapter.run("alpha", "hello");
  expect(adapter.server.capabilities).toMatchObject({ models: false, history: false, followUp: true });
  await expect(adapter.models()).rejects.toMatchObject({ kind: "Unsupported" });
  await expect(adapter.history("alpha")).rejects.toMatchObject({ kind: "Unsupported" });
  await adapter.closeConversation("alpha");
  expect(fake.paramsOf("thread/unsubscribe")).toEqual([]);
});

test("the wrong dialect names the option to set, whichever way round", async () => {
  const executable = locateCodex(thisMachine(process.env.PATH));
  const { options } = await startCodex([]);
  await expect(open({ ...options, dialect: "vv-agent", executable, args: ["app-server"] })).rejects.toMatchObject(
    unsupported('dialect: "codex"'),
  );
  const fake = await startVv();
  await expect(open({ ...fake.options, dialect: "codex" })).rejects.toMatchObject(unsupported('dialect: "vv-agent"'));
});

test("an empty handshake is accepted, and another protocol version is not", async () => {
  const greeting = (result) => ({ initialize: ({ reply }) => reply(result) });
  const { adapter } = await onVv({}, greeting({}), echoing);
  expect((await adapter.run("alpha", "hello")).text).toBe("hello");
  await expect(onVv({}, greeting({ protocolVersion: "v2" }))).rejects.toMatchObject(unsupported('"v2"'));
});

test.each(["camelCase", "snake_case"])("in %s usage, null is unknown and 0 is known", async (usageSpelling) => {
  const { start } = await onVv({}, {}, { usageSpelling });
  async function reported(usage) {
    const { turn, server } = await start();
    server.complete("ok", usage);
    return (await turn.result()).usage;
  }
  const zeros = { inputTokens: 0, outputTokens: 0, cachedInputTokens: 0 };
  const uncached = { inputTokens: 3, outputTokens: 1 };
  expect(await reported(zeros)).toStrictEqual({ ...zeros, cacheStatus: "provider_reported" });
  expect(await reported(uncached)).toStrictEqual({ ...uncached, cacheStatus: "accounting_missing" });
  expect(await reported({ inputTokens: null, outputTokens: null })).toBeUndefined();
});

test("a message that the end of the run repeats is streamed once", async () => {
  const { fake, start } = await onVv();
  const { turn, server } = await start();
  server.text("Hel", "lo");
  fake.notify("item/completed", { threadId: server.threadId, type: "agentMessage", payload: { text: "Hello" } });
  server.complete();
  expect(deltasOf(await eventsOf(turn))).toEqual(["Hel", "lo"]);
});

test.each([
  ["turn/interrupt", (turn) => turn.interrupt()],
  ["turn/steer", async (turn) => expect((await failureOf(turn.steer("late"))).code).toBe("turnEnded")],
])("a %s that crosses the turn's end leaves it completed", async (method, act) => {
  const crossing = (request) => {
    server.complete("done");
    request.proceed();
  };
  const { turn, server } = await (await onVv({}, { [method]: crossing })).start();
  await act(turn);
  expect(await turn.result()).toMatchObject({ status: "completed", text: "done" });
});

test.each([
  ["completes", (server) => server.complete("done"), 1],
  ["fails", (server) => server.fail("no"), 2],
  ["is cancelled", (server) => server.cancel(), 2],
  ["asks a question", (server) => server.ask("Which?"), 2],
])("a queued turn goes as a follow-up, and runs once when the turn before it %s", async (_, end, starts) => {
  const { adapter, fake, start } = await onVv();
  const { turn, server } = await start();
  const queued = adapter.run("alpha", "and then", { whenBusy: "queue" });
  await fake.next("turn/followUp");
  end(server);
  await turn.result().catch(() => {});
  const next = await fake.nextTurn();
  next.complete(next.input[0]);
  expect(await queued).toMatchObject({ text: "and then", turnId: "turn_2" });
  expect(fake.paramsOf("turn/start")).toHaveLength(starts);
});

test("inbox entries that the server echoed, and steers that it queued, are not sent again after a failure", async () => {
  const { adapter, start } = await onVv();
  await adapter.inbox("alpha").add("a note");
  const { turn, server } = await start("alpha", "one");
  expect(server.input).toEqual(["a note\none"]);
  await turn.steer("turn left");
  server.fail("no");
  await failureOf(turn.result());
  expect((await start("alpha", "two")).server.input).toEqual(["two"]);
});

test.each([
  [undefined, "deny"],
  [() => "acceptForSession", "allow_session"],
])("with the handler %s an approval is answered %s", async (onApproval, decision) => {
  const { fake, start } = await onVv({ onApproval });
  await (await start()).server.runTool("bash", {}, { approval: true });
  expect(fake.received.at(-1).result).toEqual({ decision });
});

test("an approval that the server resolves by itself aborts the handler", async () => {
  const asked = gate();
  const onApproval = (_, { signal }) => new Promise(() => asked.open(signal));
  const { fake, start } = await onVv({ onApproval });
  const { threadId, turnId } = (await start()).server;
  void fake.request("approval/request", { threadId, turnId, requestId: "a1", toolName: "bash" });
  const signal = await asked.opened;
  fake.notify("approval/resolved", { threadId, turnId, requestId: "a1", decision: "timeout" });
  await expect.poll(() => signal.aborted).toBe(true);
});

test("a turn whose end is never announced is read from the thread", async () => {
  const turns = [{ turnId: "turn_1", runId: "r", status: "completed", result: { finalOutput: "found" } }];
  const { fake, start } = await onVv({ timeouts: { graceMs: 10 } }, { "thread/read": ({ reply }) => reply({ turns }) });
  const { turn, server } = await start();
  fake.notify("thread/status/changed", { threadId: server.threadId, status: "idle" });
  expect(await turn.result()).toMatchObject({ status: "completed", text: "found", runId: "r" });
});

test("after a restart, a key never gets the thread that now has its thread's id", async () => {
  const { adapter, fake, start } = await onVv();
  const before = await start("alpha");
  before.server.complete("alpha's");
  await before.turn.result();
  const cut = await start("alpha");
  await fake.exit(1);
  await failureOf(cut.turn.result());

  const { turn, server } = await start("beta", "beta's secret");
  expect(server.threadId).toBe(before.server.threadId);
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ code: "threadMissing" });
  expect(JSON.stringify(await adapter.history("alpha").catch(String))).not.toContain("secret");
  server.complete("beta's");
  expect((await turn.result()).text).toBe("beta's");
});
