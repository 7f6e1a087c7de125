import { once } from "node:events";
import { existsSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { expect, onTestFinished, test, vi } from "vitest";
import { Adapter, memoryStore, serve } from "../../src/index.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { gate } from "../support/gate.js";
import { relayTo } from "../support/listening.js";
import { open, startCodex } from "../support/open.js";
import { otherHost } from "../support/other-host.js";
import { failureOf } from "../support/outcomes.js";
import { isRunning, untilGone } from "../support/processes.js";
import { scratch } from "../support/scratch.js";
import { shell, spawn } from "../support/steps.js";
import { startShell } from "./shell.js";

const TOKEN = "made-up-token-0123456789";
const until = (condition) => vi.waitUntil(condition, { timeout: 40_000 });

/** Runs `codex-host serve`, by default on a socket in a folder that does not exist yet. */
async function serving(script, flags?, env?) {
  const user = await startShell(script);
  const [folder, picked] = [scratch(), gate()];
  const [socket, path] = [join(folder, "run", "socket"), join(folder, "store.sqlite")];
  async function start() {
    const command = user.run(["--json", "serve", ...(flags ?? ["--listen", `unix://${socket}`])], { env });
    const [line] = await once(createInterface(command.stdout), "line");
    expect(line).toContain('"listening"');
    return { command, ...JSON.parse(line) };
  }
  const server = await start();
  const common = { connect: { url: server.url }, cwd: user.cwd, sandbox: "workspace-write" };
  const onTurn = (turn) => picked.open({ turn });
  return {
    ...{ ...server, user, socket, start, common, path },
    host: (more = {}) => open({ ...common, store: sqliteStore(path), onTurn, ...more }),
    result: async () => (await picked.opened).turn.result(),
    read: (name) => readFileSync(join(user.cwd, name), "utf8"),
  };
}

/** Starts a turn in a host that can be killed. `hooks` maps each hook that it has to whether that ever answers. */
async function mortalHost({ common, path }, hooks = {}, options = {}, turn = {}) {
  const host = otherHost();
  await host.run(
    async ({ Adapter, sqliteStore, state }, { options, path, hooks, turn }) => {
      Object.assign(state, { asked: [], billed: [] });
      for (const [name, answers] of Object.entries(hooks))
        options[name] = () => state.asked.push(name) && (answers ? undefined : new Promise(() => {}));
      const onUsage = ({ id }) => void state.billed.push(id);
      state.adapter = await Adapter.open({ ...options, onUsage, store: sqliteStore(path) });
      (await state.adapter.startTurn("alpha", "go", turn)).result().catch(() => {});
    },
    { options: { ...common, ...options }, path, hooks, turn },
  );
  const seen = (what) => host.run(({ state }, what) => state[what], what);
  return { ...host, seen, asked: (name) => until(async () => (await seen("asked")).includes(name)) };
}

test("an action waits while no host is there, and runs once when the next has allowed it, still isolated", async () => {
  const other = scratch({ secret: "another key's" });
  const command = `echo ran >> log; cat ${other}/secret >> log; touch "$TMPDIR/a" && echo temp >> log`;
  const it = await serving([shell(command), "done", shell("echo again >> log"), "next"]);
  const first = await mortalHost(it, { beforeTool: false }, { isolation: true }, { context: "ann" });
  await first.asked("beforeTool");
  await first.kill();
  const seen = [];
  const next = await it.host({
    isolation: true,
    beforeTool: (call, { context }) => void seen.push([call.type, context, existsSync(join(it.user.cwd, "log"))]),
    afterTool: () => void seen.push("after"),
  });
  expect((await it.result()).text).toBe("done");
  expect([seen, it.read("log")]).toEqual([[["command", "ann", false], "after"], "ran\ntemp\n"]);
  expect([(await next.run("alpha", "more")).text, seen.length]).toEqual(["next", 4]);
});

test("the end of a command that a killed host let run reaches the next host's afterTool", async () => {
  const it = await serving([shell("touch began; until [ -e go ]; do sleep 0.05; done; echo fine"), "done"]);
  const first = await mortalHost(it, { beforeTool: true, afterTool: true });
  await until(() => existsSync(join(it.user.cwd, "began")));
  await first.kill();
  await it.user.start("touch", ["go"]);
  const [beforeTool, afterTool] = [vi.fn(), vi.fn()];
  await it.host({ beforeTool, afterTool });
  expect((await it.result()).text).toBe("done");
  await until(() => afterTool.mock.calls.length > 0);
  expect([beforeTool.mock.calls, JSON.stringify(afterTool.mock.calls)]).toEqual([
    [],
    expect.stringContaining("fine\\n"),
  ]);
  expect(afterTool).toHaveBeenCalledTimes(1);
});

test("a turn does not end unchecked when its host is killed in beforeStop", async () => {
  const it = await serving(["draft", "final"]);
  const first = await mortalHost(it, { beforeStop: false });
  await first.asked("beforeStop");
  await first.kill();
  const checked = [];
  await it.host({ beforeStop: ({ text }) => (checked.push(text) === 1 ? { continue: "again" } : undefined) });
  expect([(await it.result()).text, checked]).toEqual(["final", ["draft", "final"]]);
});

test("each of several hosts is asked about its own keys, and a key passes on when its host closes", async () => {
  const it = await serving(({ lastUserText, lastToolOutput }) => lastToolOutput ?? shell(`touch ${lastUserText}`));
  const [store, held, asked] = [memoryStore(), gate(), []];
  const old = await it.host({ store, beforeTool: () => held.open() ?? new Promise(() => {}) });
  const next = await it.host({ store, beforeTool: (_, { key }) => asked.push(key) && { decline: "not today" } });
  old.run("alpha", "a").catch(() => {});
  await held.opened;
  expect([(await next.run("beta", "b")).text, asked]).toEqual([expect.stringContaining("not today"), ["beta"]]);
  await old.close();
  expect([(await it.result()).text, asked]).toEqual([expect.stringContaining("not today"), ["beta", "alpha"]]);
  expect(["a", "b"].filter((name) => existsSync(join(it.user.cwd, name)))).toEqual([]);
});

test("a hook that is open when the connection drops is asked once, and its answer arrives", async () => {
  const it = await serving([shell("echo ran >> log"), "done"]);
  const link = await relayTo(it.socket);
  const [asked, allowed] = [gate(), gate()];
  const beforeTool = vi.fn(() => asked.open() ?? allowed.opened);
  const result = (await it.host({ connect: link.connect, beforeTool })).run("alpha", "go");
  await asked.opened;
  link.cut();
  allowed.open();
  link.mend();
  expect([(await result).text, it.read("log"), beforeTool.mock.calls.length]).toEqual(["done", "ran\n", 1]);
});

test("a sub-agent's model calls from while no host was up are reported", async () => {
  const [dead, helped] = [gate(), gate()];
  const it = await serving(({ lastUserText, lastToolOutput }) => {
    if (lastUserText === "help") return lastToolOutput ? (helped.open() ?? { stall: true }) : shell("true");
    return lastToolOutput ? { stall: true } : [{ waitFor: dead.opened }, spawn("help")];
  });
  const first = await mortalHost(it);
  await until(() => it.user.model.requests.length === 1);
  await first.kill();
  dead.open();
  await helped.opened;
  const sources = [];
  await it.host({ onUsage: ({ source }) => void sources.push(source) });
  await until(() => sources.length >= 2);
  expect(sources).toEqual(["turn", "subAgent"]);
});

test("each model call is reported once, with those from while no host was up", async () => {
  const dead = gate();
  const it = await serving([shell("true"), [{ waitFor: dead.opened }, shell("true")], shell("true"), "done"]);
  const first = await mortalHost(it);
  await until(async () => (await first.seen("billed")).length === 1);
  const before = await first.seen("billed");
  await first.run(({ state }) => state.adapter.conversations().then(() => {}));
  await first.kill();
  dead.open();
  await until(() => it.user.model.requests.length === 4);
  const billed = [];
  const next = await it.host({ onUsage: ({ id }) => void billed.push(id) });
  expect(await it.result()).toMatchObject({ text: "done", usage: { inputTokens: 40, outputTokens: 20 } });
  expect([billed.length, new Set([...before, ...billed]).size]).toEqual([3, 4]);
  expect((await next.usage("alpha")).total).toMatchObject({ inputTokens: 40 });
});

test.for([{ modelCalls: 3 }, { toolCalls: 2 }, { tokens: 40 }])(
  "a picked-up turn keeps its budget of %o",
  async (budget) => {
    const dead = gate();
    const it = await serving((_, index) => [...(index === 2 ? [{ waitFor: dead.opened }] : []), shell("true")]);
    const first = await mortalHost(it, { beforeTool: true }, {}, { budget });
    await until(() => it.user.model.requests.length === 3);
    await first.kill();
    dead.open();
    await it.host({ beforeTool() {} });
    const { code, message } = await failureOf(it.result());
    expect([code, message]).toEqual([
      "budgetExceeded",
      expect.stringContaining(`after ${budget.toolCalls ?? 3} model calls`),
    ]);
  },
);

test("the socket is its owner's alone, a server that dies is started again, and a signal ends it all", async () => {
  const it = await serving(["one", "two"]);
  expect([it.socket, join(it.socket, "..")].map((path) => statSync(path).mode & 0o777)).toEqual([0o600, 0o700]);
  const second = await it.user.run(["serve", "--listen", it.url]);
  expect([second.exitCode, second.stderr]).toEqual([1, expect.stringContaining("another server listens there")]);
  const host = await it.host({ beforeTool() {} });
  await host.run("alpha", "go");
  const down = once(it.command.stdout, "data");
  process.kill(it.pid, "SIGKILL");
  expect(String(await down)).toContain("is started again");
  await vi.waitFor(() => host.models(), { timeout: 40_000 });
  expect((await host.run("alpha", "more")).text).toBe("two");

  it.command.kill("SIGKILL");
  await it.command;
  const { command, pid } = await it.start();
  expect(isRunning(pid)).toBe(true);
  command.kill("SIGTERM");
  expect([(await command).exitCode, existsSync(it.socket)]).toEqual([0, false]);
  await untilGone(pid);
});

test("with no login, the server uses the API key of its environment, which commands do not get", async () => {
  const codex = await startCodex(({ lastToolOutput }) => lastToolOutput ?? shell("env"));
  rmSync(join(codex.home.path, "auth.json"));
  const env = { ...codex.options.env, CODEX_API_KEY: "", OPENAI_API_KEY: "sk-from-env" };
  const server = await serve({ listen: `unix://${scratch()}/socket`, env });
  onTestFinished(server.close);
  const { text } = await (await open({ connect: { url: server.url }, cwd: scratch() })).run("alpha", "go");
  expect(codex.model.requests[0].headers.authorization).toBe("Bearer sk-from-env");
  expect([text.includes("PATH="), text.includes("sk-from-env")]).toEqual([true, false]);
});

test("TCP takes only its token, which the agent's commands cannot read", async () => {
  const file = join(scratch({ token: `${TOKEN}\r\n` }), "token");
  const script = ({ lastToolOutput }) => lastToolOutput ?? shell(`env; cat ${file}`);
  const flags = ["--listen", "ws://127.0.0.1:0", "--token-file", file];
  const { url, host } = await serving(script, flags, { CODEX_HOST_TOKEN: TOKEN });
  for (const token of [undefined, `${TOKEN}0`])
    await expect(Adapter.open({ connect: { url, token } })).rejects.toMatchObject({ code: "tokenRefused" });
  const { text } = await (await host({ connect: { url, token: TOKEN } })).run("alpha", "go");
  expect([text.includes("PATH="), text.includes(TOKEN)]).toEqual([true, false]);
});

test.for([
  [{ listen: "ws://127.0.0.1:0" }, /needs a token/],
  [{ listen: "ws://127.0.0.1:0", token: "short" }, /16 or more ASCII characters$/],
  [{ listen: "unix://relative" }, /must be unix:/],
  [{ listen: `unix:///${"x".repeat(110)}` }, /shorter/],
  [{ listen: "ws://127.0.0.1:0", token: TOKEN, executable: "/no/such/codex" }, /was not found/],
])("%o is refused, and the error says why", async ([options, why]) => {
  await expect(serve(options)).rejects.toThrow(why);
});
