import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { KINDS } from "../../src/store/records.js";
import { onCodex, onFake, open, startCodex } from "../support/open.js";
import { lookup } from "../support/tools.js";

const echo = ({ lastUserText }) => `re: ${lastUserText}`;
const promptsOf = (request) => request.userTexts.filter((text) => !text.startsWith("<"));
const rollouts = ({ home }) =>
  readdirSync(join(home.path, "sessions"), { recursive: true }).filter((name) => name.endsWith(".jsonl"));

test("a fork starts with its source's history, and the two then go their own ways", async () => {
  const { adapter, model } = await onCodex(echo);
  await adapter.run("alpha", "shared");
  await adapter.fork("alpha", "beta");
  await adapter.run("beta", "left");
  await adapter.run("alpha", "right");
  expect(model.requests.slice(1).map(promptsOf)).toEqual([
    ["shared", "left"],
    ["shared", "right"],
  ]);
  expect((await adapter.usage("beta")).total.inputTokens).toBe(10);
  expect((await adapter.conversations()).map(({ key, busy }) => [key, busy])).toEqual([
    ["alpha", false],
    ["beta", false],
  ]);
});

test("a fork needs a source with history, an unused key, and no turn running", async () => {
  const { adapter } = await onCodex(["Hi", "Hi", { stall: true }]);
  await expect(adapter.fork("alpha", "beta")).rejects.toThrow('the key "alpha" has no conversation');
  await adapter.run("alpha", "one");
  await adapter.run("beta", "one");
  const opposite = await Promise.allSettled([
    adapter.fork("alpha", "beta"),
    adapter.fork("beta", "alpha"),
    adapter.fork("beta", "beta"),
  ]);
  expect(opposite.map(({ reason }) => reason.code)).toEqual(Array(3).fill("conversationExists"));
  await adapter.startTurn("alpha", "two");
  await expect(adapter.fork("alpha", "gamma")).rejects.toMatchObject({ kind: "Busy" });
});

test("history lists messages and tool calls, a page at a time", async () => {
  const script = (request) =>
    request.lastUserText === "one" && !request.lastToolOutput
      ? { toolCall: "lookup", arguments: { id: "7" } }
      : echo(request);
  const { adapter } = await onCodex(script, { tools: [{ ...lookup, execute: () => "found" }] });
  expect(await adapter.history("alpha")).toEqual({ turns: [] });
  const { turnId } = await adapter.run("alpha", "one");
  for (const prompt of ["two", "three"]) await adapter.run("alpha", prompt);

  const first = await adapter.history("alpha", { limit: 2 });
  expect(first.turns[0]).toMatchObject({
    id: turnId,
    status: "completed",
    items: [
      { type: "message", role: "user", text: "one" },
      { type: "tool", name: "lookup", arguments: { id: "7" }, output: "found" },
      { type: "message", role: "assistant", text: "re: one" },
    ],
  });
  const second = await adapter.history("alpha", { limit: 2, cursor: first.nextCursor });
  expect([first.turns.length, second.turns[0].items[0].text, second.nextCursor]).toEqual([2, "three", undefined]);
  await expect(adapter.history("alpha", { cursor: "nonsense" })).rejects.toMatchObject({ kind: "InvalidArgument" });
});

test("attach takes over a thread made elsewhere, unless its tools differ or another key has it", async () => {
  const codex = await startCodex(echo);
  const maker = await open({ ...codex.options, tools: [lookup], developerInstructions: "Rules" });
  const { threadId } = await maker.run("theirs", "remember me");
  await maker.close();
  const conversation = (key) =>
    key === "odd" ? { tools: [{ ...lookup, name: "search" }], onSettingsChange: "error" } : undefined;
  const adapter = await open({ ...codex.options, tools: [lookup], developerInstructions: "Rules", conversation });

  await expect(adapter.attach("odd", threadId)).rejects.toThrow("this key's tools changed");
  await expect(adapter.attach("ours", "nonsense")).rejects.toMatchObject({ kind: "Server", code: "threadMissing" });
  expect(await adapter.conversations()).toEqual([]);
  await adapter.attach("ours", threadId);
  await expect(adapter.attach("twin", threadId)).rejects.toThrow('the conversation of the key "ours"');
  expect(await adapter.run("ours", "do you?")).toMatchObject({ threadId, usage: { inputTokens: 10 } });
  expect(promptsOf(codex.model.requests[1])).toEqual(["remember me", "do you?"]);
});

test("deleteConversation erases the history, and all that the store has", async () => {
  const store = memoryStore();
  let developerInstructions = "Old";
  const conversation = () => ({ developerInstructions });
  const { adapter, codex, model } = await onCodex(echo, { store, conversation });
  await adapter.run("alpha", "secret", { idempotencyKey: "first" });
  developerInstructions = "New";
  await adapter.run("alpha", "more");
  await adapter.inbox("alpha").add("waiting");
  expect(rollouts(codex)).toHaveLength(1);

  await adapter.deleteConversation("alpha");
  await adapter.deleteConversation("alpha");
  const session = await store.open();
  expect((await Promise.all(KINDS.map((kind) => session.list(kind)))).flat()).toEqual([]);
  expect(rollouts(codex)).toEqual([]);
  await adapter.run("alpha", "fresh");
  expect(promptsOf(model.requests.at(-1))).toEqual(["fresh"]);
});

test("a conversation whose history a fork uses is not deleted until the fork is", async () => {
  const { adapter, codex } = await onCodex(echo);
  await adapter.run("alpha", "one");
  await adapter.fork("alpha", "beta");
  await expect(adapter.deleteConversation("alpha")).rejects.toMatchObject({ code: "hasForks" });
  await adapter.run("alpha", "two");
  expect((await adapter.history("alpha")).turns).toHaveLength(2);
  await adapter.deleteConversation("beta");
  await adapter.deleteConversation("alpha");
  expect(rollouts(codex)).toEqual([]);
});

test("the real server tells its version, its models and its login", async () => {
  const { adapter } = await onCodex([]);
  expect(adapter.server).toMatchObject({
    dialect: "codex",
    version: expect.stringMatching(/^0\.\d+\./),
    capabilities: { fork: true },
  });
  expect(await adapter.models()).toContainEqual(expect.objectContaining({ isDefault: true, id: expect.any(String) }));
  expect(await adapter.account()).toEqual({ login: { type: "apiKey" }, requiresLogin: true, rateLimits: [] });
});

test("a ChatGPT login comes with its rate limits", async () => {
  const { adapter } = await onFake(
    {},
    {
      "account/read": ({ reply }) =>
        reply({ account: { type: "chatgpt", email: null, planType: "pro" }, requiresOpenaiAuth: true }),
      "account/rateLimits/read": ({ reply }) =>
        reply({ rateLimits: { primary: { usedPercent: 40, windowDurationMins: 300, resetsAt: 60 }, secondary: null } }),
    },
  );
  expect(await adapter.account()).toEqual({
    login: { type: "chatgpt", plan: "pro" },
    requiresLogin: true,
    rateLimits: [{ usedPercent: 40, windowMinutes: 300, resetsAt: new Date(60_000) }],
  });
});
