import { readdirSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { raw } from "../../src/protocol.js";
import { scriptedModel } from "../../src/testkit/index.js";
import { listenOnLoopback } from "../../src/testkit/loopback.js";
import { gate } from "../support/gate.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { eventsOf } from "../support/outcomes.js";
import { INERT } from "../support/requests.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { lookup } from "../support/tools.js";

const filesIn = (folder) =>
  readdirSync(folder, { recursive: true })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile());

test("a turn whose endpoint is down ends, unless config asks for endless retries", { timeout: 120_000 }, async () => {
  const endless = { config: { "features.unbounded_connection_retries": true } };
  const { adapter, model } = await onCodex([], { conversation: (key) => (key === "patient" ? endless : undefined) });
  await model.close();
  const patient = await adapter.startTurn("patient", "go");
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ kind: "Server", retryable: true });
  for await (const event of patient) if (event.type === "retry" && /waiting for network/i.test(event.message)) break;
  expect((await patient.result()).status).toBe("interrupted");
});

/** A ChatGPT login, and its backend with one connector. */
async function loginWithConnector({ home }) {
  const connector = {
    name: "gmail_search",
    inputSchema: { type: "object" },
    _meta: { connector_id: "gmail", connector_name: "Gmail" },
  };
  const backend = createServer(async (request, response) => {
    const { id, method, params } = await json(request).catch(() => ({}));
    const greeting = {
      protocolVersion: params?.protocolVersion,
      capabilities: { tools: {} },
      serverInfo: { name: "apps", version: "1" },
    };
    const result = { initialize: greeting, "tools/list": { tools: [connector] } }[method] ?? {};
    if (request.url.includes("accounts/check")) {
      const account = {
        id: "account",
        workspace_backend_origin: "NO_CONSTRAINT",
        account_routing_override: "NO_CONSTRAINT",
      };
      return response.end(JSON.stringify({ accounts: [account] }));
    }
    if (id === undefined) return response.writeHead(method ? 202 : 404).end();
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({ jsonrpc: "2.0", id, result }));
  });
  onTestFinished(() => backend.close().closeAllConnections());
  const claims = {
    exp: 4e9,
    "https://api.openai.com/auth": { chatgpt_plan_type: "pro", chatgpt_account_id: "account" },
  };
  const token = ["e30", Buffer.from(JSON.stringify(claims)).toString("base64url"), "c2ln"].join(".");
  const tokens = { id_token: token, access_token: token, refresh_token: "none", account_id: "account" };
  writeFileSync(
    join(home.path, "auth.json"),
    JSON.stringify({ auth_mode: "chatgpt", tokens, last_refresh: new Date() }),
  );
  return { chatgpt_base_url: `http://127.0.0.1:${await listenOnLoopback(backend)}/backend-api` };
}

test("with builtinTools false, this is all that a model under a ChatGPT login can reach, cells included", async () => {
  const codex = await startCodex(({ lastToolOutput }) => lastToolOutput ?? { cell: "text(Object.keys(tools))" });
  const config = await loginWithConnector(codex);
  const conversation = (key) => ({ builtinTools: key === "operator" });
  const adapter = await open({ ...codex.options, config, conversation, inheritConfig: true, tools: [lookup] });
  const reach = async (key) => {
    const inCells = JSON.parse((await adapter.run(key, "go")).text);
    return [...new Set([...codex.model.requests.at(-1).toolNames, ...inCells])].sort();
  };
  expect((await reach("operator")).join()).toContain("gmail");
  expect(await reach("guest")).toEqual([...INERT, "lookup"].sort());
  const { threadId } = (await adapter.conversations()).find(({ key }) => key === "guest");
  const { data } = await raw(adapter).request("experimentalFeature/list", { threadId, limit: 1000 });
  expect(data.filter(({ name, enabled }) => enabled && ["apps", "plugins"].includes(name))).toEqual([]);
});

test("a key with a shell gets none of the login's connectors", async () => {
  const codex = await startCodex(({ lastToolOutput }) => lastToolOutput ?? { cell: "text(Object.keys(tools))" });
  const adapter = await open({ ...codex.options, config: await loginWithConnector(codex), cwd: scratch() });
  const { text } = await adapter.run("alpha", "go");
  expect(text).toContain("exec_command");
  expect(text + codex.model.requests.at(-1).toolNames).not.toContain("gmail");
});

test.each(["OPENAI_API_KEY", "CODEX_API_KEY"])(
  "%s is used when there is no login, and reaches no file",
  async (name) => {
    const codex = await startCodex(({ lastToolOutput }) => lastToolOutput ?? shell("env"));
    rmSync(join(codex.home.path, "auth.json"));
    const env = { ...codex.options.env, OPENAI_API_KEY: "", CODEX_API_KEY: "", [name]: "sk-from-env" };
    const adapter = await open({ env, sandbox: "danger-full-access" });
    expect((await adapter.run("alpha", "go")).text).toContain("PATH=");
    expect(codex.model.requests[0].headers.authorization).toBe("Bearer sk-from-env");
    expect(adapter.stats().crashes).toBe(0);
    await adapter.close();
    expect(filesIn(codex.home.path).filter((path) => readFileSync(path).includes("sk-from-env"))).toEqual([]);
  },
);

test("a stored login goes before an API key in the environment", async () => {
  const { adapter, model } = await onCodex(["Hi"], { env: { CODEX_API_KEY: "sk-from-env" } });
  await adapter.run("alpha", "go");
  expect(model.requests[0].headers.authorization).toBe("Bearer sk-scripted");
});

const asking = {
  toolCall: "request_user_input_async",
  arguments: { questions: [{ title: "Colour?", options: ["red", "blue"] }] },
};
const question = {
  type: "questions",
  key: "alpha",
  questions: [{ id: "q1", question: "Colour?", options: ["red", "blue"] }],
};

test("a question that the agent does not wait for is answered into the running turn", async () => {
  const onUserInput = vi.fn(() => ({ q1: "blue" }));
  const script = ({ lastUserText }, index) =>
    index === 0 ? asking : lastUserText === "go" ? { stall: true } : lastUserText;
  const { adapter } = await onCodex(script, { builtinTools: true, onUserInput });
  expect((await adapter.run("alpha", "go", { context: "ada" })).text).toBe("You asked: Colour?\nMy answer: blue");
  expect(onUserInput.mock.calls).toMatchObject([[question, { context: "ada" }]]);
});

test("its answer is kept though the inbox is full", async () => {
  const answer = gate();
  const script = ({ lastToolOutput }) => (lastToolOutput ? "Waiting" : asking);
  const options = { builtinTools: true, onUserInput: () => answer.opened, limits: { maxInboxEntries: 1 } };
  const { adapter } = await onCodex(script, options);
  await adapter.run("alpha", "go");
  await adapter.inbox("alpha").add("filler");
  answer.open({ q1: "blue" });
  await expect.poll(() => adapter.inbox("alpha").size(), { timeout: 10_000 }).toBe(2);
});

test("its answer may come after the turn, and is not wanted after a stop", async () => {
  const [answer, woken] = [gate(), gate()];
  const signals = {};
  const onUserInput = ({ key }, { signal }) => Object.assign(signals, { [key]: signal }) && answer.opened;
  const script = ({ lastUserText, lastToolOutput }) =>
    lastUserText !== "go" ? lastUserText : lastToolOutput ? "Waiting" : asking;
  const { adapter } = await onCodex(script, {
    builtinTools: true,
    onUserInput,
    onTurn: (turn) => woken.open(turn.result()),
  });
  for (const key of ["alpha", "stopped"]) expect((await adapter.run(key, "go")).text).toBe("Waiting");
  await adapter.interrupt("stopped");
  expect([signals.alpha.aborted, signals.stopped.aborted]).toEqual([false, true]);
  answer.open({ q1: "red" });
  expect((await woken.opened).text).toContain("red");
  expect(await adapter.inbox("stopped").size()).toBe(0);
});

test("with no handler the question is an event", async () => {
  const { adapter } = await onCodex([asking, "Waiting"], { builtinTools: true });
  const events = await eventsOf(await adapter.startTurn("alpha", "go"));
  expect(events.filter(({ type }) => type === "question")).toMatchObject([{ request: question }]);
});

const summarising = ({ isCompaction, lastUserText }) =>
  isCompaction ? { compaction: "The summary" } : `re: ${lastUserText}`;
const sealedIn = ({ body }) => body.input.filter((item) => item.encrypted_content);

test("a remote compaction moves to another home, and stays behind when the provider changes", async () => {
  const other = await scriptedModel(summarising);
  onTestFinished(() => other.close());
  const settings = {};
  const options = { onSettingsChange: "migrate", conversation: (key) => settings[key] };
  const [here, there] = [await onCodex(summarising), await onCodex(summarising, options)];
  await here.adapter.run("alpha", "one");
  await here.adapter.compact("alpha");
  for (const key of ["moving", "migrated"])
    await there.adapter.importConversation(key, await here.adapter.exportConversation("alpha"));

  settings.moving = { provider: { baseUrl: other.url } };
  await there.adapter.run("moving", "two");
  expect(sealedIn(other.requests[0])).toEqual([]);
  expect(JSON.stringify(other.requests[0].body.input)).toContain("re: one");

  settings.migrated = { tools: [lookup] };
  await there.adapter.run("migrated", "two");
  expect(there.model.requests.at(-1).userTexts).toContain("The summary");
  settings.migrated = settings.moving;
  await there.adapter.run("migrated", "three");
  expect(sealedIn(other.requests[1])).toEqual([]);
  expect(other.requests[1].userTexts).toEqual(expect.arrayContaining(["one", "two", "three"]));
});

test("threads whose files are compressed are exported and migrated, forks too", async () => {
  const codex = await startCodex(summarising);
  const options = { ...codex.options, store: memoryStore(), onSettingsChange: "migrate" };
  const before = await open(options);
  await before.run("alpha", "one");
  await before.fork("alpha", "beta");
  await before.run("beta", "two");
  await before.close();
  const files = () => filesIn(join(codex.home.path, "sessions"));
  for (const path of files()) utimesSync(path, 0, 0);
  const after = await open({
    ...options,
    tools: [lookup],
    config: { "features.local_thread_store_compression": true },
  });
  await vi.waitUntil(() => files().every((path) => path.endsWith(".zst")), 20_000);

  await after.importConversation("copy", await after.exportConversation("beta"));
  for (const key of ["beta", "copy"]) {
    await after.run(key, "three");
    expect(codex.model.requests.at(-1).userTexts.filter((text) => !text.startsWith("<"))).toEqual([
      "one",
      "two",
      "three",
    ]);
  }
});

test("reasoning and cache-write counts are reported, and left out when 0", async () => {
  const usage = { inputTokens: 100, outputTokens: 20, cacheWriteInputTokens: 30, reasoningOutputTokens: 7 };
  const { adapter } = await onCodex([["One", { usage }], "Two"]);
  expect((await adapter.run("alpha", "one")).usage).toEqual({ ...usage, cachedInputTokens: 0 });
  expect((await adapter.run("alpha", "two")).usage).toStrictEqual({
    inputTokens: 10,
    outputTokens: 5,
    cachedInputTokens: 0,
  });
  expect((await adapter.usage("alpha")).total).toMatchObject({ cacheWriteInputTokens: 30, reasoningOutputTokens: 7 });
});

test("work of a type that we don't know is an item, and a call of the server's MCP tool has its output", async () => {
  const server = fileURLToPath(new URL("../tools/mcp-server.mjs", import.meta.url));
  const config = {
    "mcp_servers.lab": {
      command: process.execPath,
      args: [server],
      required: true,
      default_tools_approval_mode: "approve",
    },
  };
  const calls = [
    { toolCall: "sleep", arguments: { duration_ms: 1 } },
    { toolCall: "mcp__lab__add", arguments: { a: 1, b: 2 } },
  ];
  const { adapter } = await onCodex([...calls, "Done"], { config, cwd: scratch() });
  const events = await eventsOf(await adapter.startTurn("alpha", "go"));
  expect(events.flatMap(({ item }) => (item?.status === "completed" ? item : []))).toMatchObject([
    { type: "other", raw: { type: "sleep" } },
    { type: "tool", name: "mcp__lab__add", output: expect.stringContaining("3") },
  ]);
});
