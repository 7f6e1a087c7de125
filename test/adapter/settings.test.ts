import { existsSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { scriptedModel } from "../../src/testkit/index.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { effortOf, toolsIn } from "../support/requests.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

const search = { ...lookup, name: "search" };
const echo = ({ lastUserText }) => `re: ${lastUserText}`;
const touching = ({ lastUserText, lastToolOutput }) =>
  lastToolOutput ?? { toolCall: "exec_command", arguments: { cmd: `touch ${lastUserText}`, login: false } };

/** An adapter whose keys all have whatever `settings.now` holds. */
async function changing(script, first, options = {}) {
  const settings = { now: first };
  return { settings, ...(await onCodex(script, { ...options, conversation: async () => settings.now })) };
}

test("each key has its own model, instructions and tools, over the adapter's", async () => {
  const conversation = (key) =>
    key === "own" ? { model: "mine", baseInstructions: "Be brief.", tools: [search] } : undefined;
  const { adapter, model } = await onCodex(echo, { tools: [lookup], builtinTools: false, conversation });
  await adapter.run("own", "hi");
  await adapter.run("plain", "hi");
  expect(model.requests.map((request) => [request.body.model, toolsIn(request)])).toEqual([
    ["mine", ["search"]],
    ["gpt-6.3-astra", ["lookup"]],
  ]);
  expect(JSON.stringify(model.requests[0].body)).toContain("Be brief.");
});

test("a key's credentials can be rotated, keep its history, and are written nowhere", async () => {
  const [first, second] = [await scriptedModel(echo), await scriptedModel(echo)];
  onTestFinished(() => Promise.all([first.close(), second.close()]));
  const store = memoryStore();
  const { adapter, settings, codex } = await changing(
    [],
    { provider: { baseUrl: first.url, apiKey: "sk-old" } },
    { store },
  );
  await adapter.run("alpha", "one");
  settings.now = { provider: { baseUrl: second.url, apiKey: "sk-new" } };
  await adapter.run("alpha", "two");
  await adapter.close();

  expect([...first.requests, ...second.requests].map(({ headers }) => headers.authorization)).toEqual([
    "Bearer sk-old",
    "Bearer sk-new",
  ]);
  expect(second.requests[0].userTexts).toContain("one");
  expect(JSON.stringify(await (await store.open()).list("conversation"))).not.toContain("sk-");
  expect((await execa("grep", ["-rlE", "sk-(old|new)", codex.home.path], { reject: false })).stdout).toBe("");
});

test("a changed sandbox is applied to the thread that the key has", async () => {
  const cwd = scratch();
  const { adapter, settings } = await changing(touching, { cwd, sandbox: "workspace-write" });
  await adapter.run("alpha", "first");
  settings.now = { cwd, sandbox: "read-only" };
  await adapter.run("alpha", "second");
  expect(["first", "second"].map((name) => existsSync(join(cwd, name)))).toEqual([true, false]);
});

test('under "error", changed tools and instructions are named with the way out, and nothing is lost', async () => {
  const { adapter, settings, model } = await changing(echo, { tools: [lookup] }, { onSettingsChange: "error" });
  await adapter.run("alpha", "one");
  settings.now = { tools: [search], developerInstructions: "New rules" };
  await expect(adapter.run("alpha", "two")).rejects.toMatchObject({
    kind: "InvalidArgument",
    code: "settingsChanged",
    message: expect.stringMatching(/tools, developerInstructions changed.*"migrate".*"keep".*closeConversation/),
  });
  settings.now = { ...settings.now, onSettingsChange: "keep" };
  await adapter.run("alpha", "three");
  expect(model.requests[1].toolNames).toContain("lookup");
  expect(model.requests[1].userTexts).toContain("one");
});

test("migrating gives the new tools and instructions with the same history, twice over", async () => {
  const script = (request) =>
    request.lastUserText === "one" && !request.lastToolOutput ? { toolCall: "lookup", callId: "c1" } : echo(request);
  const first = { tools: [{ ...lookup, execute: () => "found it" }], developerInstructions: "Old rules" };
  const { adapter, settings, model } = await changing(script, first, {
    builtinTools: false,
  });
  const before = await adapter.run("alpha", "one");
  settings.now = { tools: [search], developerInstructions: "Middle rules" };
  await adapter.run("alpha", "two");
  settings.now = { tools: [search], developerInstructions: "New rules" };
  const after = await adapter.run("alpha", "three");

  const request = model.requests.at(-1);
  expect(after.threadId).not.toBe(before.threadId);
  expect(toolsIn(request)).toEqual(["search"]);
  expect(request.userTexts.filter((text) => !text.startsWith("<"))).toEqual(["one", "two", "three"]);
  expect(request.toolOutputs).toEqual({ c1: "found it" });
  expect(JSON.stringify(request.body).match(/(Old|Middle|New) rules/g)).toEqual(["New rules"]);
  expect((await adapter.usage("alpha")).total.inputTokens).toBe(40);

  const page = await adapter.history("alpha", { limit: 2, order: "newest" });
  const rest = await adapter.history("alpha", { limit: 2, order: "newest", cursor: page.nextCursor });
  expect([page, rest].map(({ turns }) => turns.map(({ items }) => items[0].text))).toEqual([["three", "two"], ["one"]]);
  expect(rest.nextCursor).toBeUndefined();
});

test("a compacted fork migrates with its summary in place of what was summarised", async () => {
  const { adapter, settings, model } = await changing(["A long answer", "The summary", "Fine"], {});
  await adapter.run("alpha", "one");
  await adapter.compact("alpha");
  await adapter.fork("alpha", "beta");
  settings.now = { tools: [search] };
  await adapter.run("beta", "two");
  expect(model.requests[2].userTexts).toContain("The summary");
  expect(JSON.stringify(model.requests[2].body)).not.toContain("A long answer");
});

test("with builtinTools false, the model has no built-in and no command runs: new, resumed, forked or attached", async () => {
  const codex = await startCodex(touching);
  const cwd = scratch();
  const options = { ...codex.options, cwd, sandbox: "danger-full-access", builtinTools: false, tools: [lookup] };
  const store = memoryStore();
  const before = await open({ ...options, store });
  await before.run("alpha", "new");
  const { threadId } = await before.run("other", "new");
  await before.close();
  const after = await open({ ...options, store });
  await after.run("alpha", "resumed");
  await after.fork("alpha", "beta");
  await after.run("beta", "forked");
  const elsewhere = await open(options);
  await elsewhere.attach("gamma", threadId);
  await elsewhere.run("gamma", "attached");

  expect(codex.model.requests.map(toolsIn)).toEqual(Array(10).fill(["lookup"]));
  expect(["new", "resumed", "forked", "attached"].filter((name) => existsSync(join(cwd, name)))).toEqual([]);
});

test("a conversation callback that throws or returns nonsense fails that turn alone", async () => {
  const conversation = (key) => ({ broken: () => JSON.parse("{"), typo: () => ({ modle: "x" }) })[key]?.();
  const { adapter } = await onCodex(echo, { conversation });
  await expect(adapter.run("broken", "hi")).rejects.toThrow("the `conversation` callback threw");
  await expect(adapter.run("typo", "hi")).rejects.toThrow(/invalid conversation setting.*modle/);
  expect((await adapter.run("fine", "hi")).text).toBe("re: hi");
});

test("a key that loses its built-in tools has none left", async () => {
  const { adapter, settings, model } = await changing(echo, {});
  await adapter.run("alpha", "first");
  settings.now = { builtinTools: false };
  await adapter.run("alpha", "second");
  expect(toolsIn(model.requests[1])).toEqual([]);
});

test("a key that gets its built-in tools back can run a command, and has sub-agents", async () => {
  const cwd = scratch();
  const { adapter, settings, model } = await changing(
    touching,
    { builtinTools: false },
    { cwd, sandbox: "workspace-write" },
  );
  await adapter.run("alpha", "first");
  settings.now = { builtinTools: true };
  await adapter.run("alpha", "second");
  expect(["first", "second"].map((name) => existsSync(join(cwd, name)))).toEqual([false, true]);
  expect(toolsIn(model.requests.at(-1))).toContain("spawn_agent");
});

test.each([[{ model: "mine" }], [{ reasoningEffort: "high" }], [{ config: { "features.view_image": false } }]])(
  "the setting %j goes when the key no longer has it, and does not pass to a fork",
  async (own) => {
    const owners = new Set(["alpha"]);
    const { adapter, model } = await onCodex(echo, {
      builtinTools: true,
      conversation: (key) => (owners.has(key) ? own : undefined),
    });
    await adapter.run("plain", "hi");
    await adapter.run("alpha", "hi");
    await adapter.fork("alpha", "beta");
    await adapter.run("beta", "hi");
    owners.clear();
    await adapter.run("alpha", "hi");
    const [plain, set, ...after] = model.requests.map((request) => [
      request.body.model,
      effortOf(request),
      request.toolNames.includes("view_image"),
    ]);
    expect(set).not.toEqual(plain);
    expect(after).toEqual([plain, plain]);
  },
);

test("a key whose config turns sub-agents off keeps its thread", async () => {
  const { adapter } = await onCodex(() => "ok", { cwd: scratch(), config: { "agents.enabled": false } });
  const { threadId } = await adapter.run("alpha", "first");
  await adapter.restart();
  expect(await adapter.run("alpha", "second")).toMatchObject({ threadId });
});
