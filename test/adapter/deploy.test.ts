import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { pack, unpack } from "../../src/features/snapshots/snapshot.js";
import { memoryStore } from "../../src/index.js";
import { raw } from "../../src/protocol.js";
import { killChild } from "../support/child.js";
import { gate } from "../support/gate.js";
import { openMortal, writing } from "../support/mortal.js";
import { onCodex, onFake, open, startCodex } from "../support/open.js";
import { toolsIn } from "../support/requests.js";
import { lookup } from "../support/tools.js";

/** The model answers with the prompts that it remembers. */
const recalling = ({ userTexts, isCompaction }) =>
  isCompaction ? { compaction: "summary" } : userTexts.filter((text) => !/^(<|Another language)/.test(text)).join();
const threadFiles = ({ home }) => readdirSync(home.path, { recursive: true }).filter((name) => /rollout-/.test(name));
const promptsIn = async (adapter, key) => (await adapter.history(key)).turns.map(({ items }) => items[0]?.text);
const release = (name) => ({
  tools: [{ ...lookup, name: `tool_${name}`, description: `Release ${name} tool` }],
  baseInstructions: name === "c" ? undefined : `Release ${name} base`,
  developerInstructions: `Release ${name} rules`,
});

async function sharedHome(script = recalling, kind = undefined) {
  const codex = await startCodex(script, kind);
  return { codex, options: { ...codex.options, store: memoryStore() } };
}

test.for([true, false])(
  "a deploy goes on with the whole history and its own settings alone (stock: %s)",
  async (stock) => {
    let settings = release("a");
    const { adapter, model, codex } = await onCodex(recalling, { conversation: () => settings }, { stock });
    const told = () => [...new Set(JSON.stringify(model.requests.at(-1).body).match(/Release \w \w+/g))].sort();
    const turns = [await adapter.run("alpha", "1"), await adapter.run("alpha", "2")];
    settings = release("b");
    turns.push(await adapter.run("alpha", "3"));
    expect([turns[2].text, told()]).toEqual(["1,2,3", ["Release b base", "Release b rules", "Release b tool"]]);
    await adapter.compact("alpha");
    await adapter.run("alpha", "4");
    settings = release("c");
    expect((await adapter.run("alpha", "5")).text).toMatch(/4,5$/);
    expect([toolsIn(model.requests.at(-1)), told()]).toEqual([["tool_c"], ["Release c rules", "Release c tool"]]);
    expect(JSON.stringify(model.requests.at(-1).body)).toContain("You are");
    expect(threadFiles(codex)).toHaveLength(1);
    expect((await adapter.history("alpha")).turns.slice(0, 3).map(({ id }) => id)).toEqual(
      turns.map(({ turnId }) => turnId),
    );

    await adapter.fork("alpha", "beta", { beforeTurnId: turns[2].turnId });
    await adapter.rewind("alpha", turns[1].turnId);
    for (const [key, text] of Object.entries({ alpha: "1,6", beta: "1,2,6" }))
      expect([(await adapter.run(key, "6")).text, told()]).toEqual([text, ["Release c rules", "Release c tool"]]);

    // A thread that a fork needs goes with the first deploy after that need has.
    settings = release("d");
    for (const key of ["alpha", "beta"]) await adapter.run(key, "7");
    settings = release("e");
    expect((await adapter.run("alpha", "8")).text).toBe("1,6,7,8");
    expect(threadFiles(codex)).toHaveLength(2);
  },
  120_000,
);

test("a key that has had no turn follows a deploy too", async () => {
  let settings = release("a");
  const { adapter, model } = await onCodex(recalling, { conversation: () => settings });
  await adapter.prepare("alpha");
  settings = release("b");
  await adapter.run("alpha", "1");
  expect(toolsIn(model.requests[0])).toEqual(["tool_b"]);
});

test("a conversation whose provider has been renamed goes on with the current one", async () => {
  const { codex, options } = await sharedHome(recalling, { stock: false });
  const before = await open(options);
  await before.run("alpha", "1");
  await before.close();
  const path = join(codex.home.path, "config.toml");
  writeFileSync(
    path,
    readFileSync(path, "utf8").replaceAll(/(model_provider = "|model_providers\.)scripted/g, "$1renamed"),
  );
  const after = await open(options);
  await after.fork("alpha", "fork");
  await after.importConversation("copy", await after.exportConversation("alpha"));
  for (const key of ["alpha", "fork", "copy"]) expect((await after.run(key, "2")).text).toBe("1,2");
});

test("a thread that was attached gets the key's tools, and stays as it was for its maker", async () => {
  const { codex } = await sharedHome();
  const maker = await open(codex.options);
  const { threadId } = await maker.run("theirs", "1");
  await maker.close();
  const adapter = await open({ ...codex.options, tools: [lookup] });
  await adapter.attach("ours", threadId);
  expect([(await adapter.run("ours", "2")).text, toolsIn(codex.model.requests[1])]).toEqual(["1,2", ["lookup"]]);
  expect(threadFiles(codex)).toContainEqual(expect.stringContaining(threadId));
});

describe("a conversation from an earlier release", () => {
  /** A snapshot whose thread has plain tools and no `read_result`, after a former thread with the prompt "0". */
  async function earlier(adapter, tools) {
    await adapter.run("former", "0");
    const dynamicTools = tools.map(({ execute, ...tool }) => ({ type: "function", ...tool }));
    await adapter.run("latest", "1");
    const [former, latest] = await Promise.all(
      ["former", "latest"].map(async (key) => unpack(await adapter.exportConversation(key))),
    );
    const [first, ...rest] = latest.threads[0].split("\n");
    const opening = JSON.parse(first);
    opening.payload.dynamic_tools = dynamicTools;
    const threads = [...former.threads, [JSON.stringify(opening), ...rest].join("\n")];
    return pack({ ...latest, conversation: { ...latest.conversation, memo: "openai" }, threads });
  }

  test("gets read_result, and a tool that the server's own had hidden", async () => {
    const tools = [{ ...lookup, name: "wait", execute: () => `${"x".repeat(90_000)}NEEDLE${"x".repeat(90_000)}` }];
    const steps = [
      { toolCall: "wait", namespace: "host", callId: "long" },
      { toolCall: "read_result", arguments: { callId: "long", search: "NEEDLE" } },
    ];
    const script = (request) => (request.lastUserText === "2" ? (steps.shift() ?? request.lastToolOutput) : "ok");
    const { adapter } = await onCodex(script, { tools, onSettingsChange: "error" });
    await adapter.importConversation("alpha", await earlier(adapter, tools));
    expect((await adapter.run("alpha", "2")).text).toContain("[at offset 90000]");
    expect(await promptsIn(adapter, "alpha")).toEqual(["0", "1", "2"]);
  });

  test("keeps its fork's history when it is replaced or deleted", async () => {
    let settings = {};
    const { adapter } = await onCodex(recalling, { conversation: () => settings });
    const snapshot = await earlier(adapter, []);
    await adapter.importConversation("alpha", snapshot);
    await adapter.fork("alpha", "beta");
    await adapter.importConversation("alpha", snapshot, { replace: true });
    expect(await promptsIn(adapter, "beta")).toEqual(["0", "1"]);
    settings = release("a");
    await adapter.run("beta", "2");
    await expect(adapter.deleteConversation("alpha")).rejects.toMatchObject({ code: "hasForks" });
    expect(await promptsIn(adapter, "beta")).toEqual(["0", "1", "2"]);
  });
});

describe("a host that is killed", () => {
  async function killed(fatal, act) {
    const { codex, options } = await sharedHome();
    let settings = {};
    let isArmed = false;
    const conversation = () => settings;
    const { adapter, died } = await openMortal({ ...options, conversation }, (changes) => isArmed && fatal(changes));
    await adapter.run("alpha", "1");
    isArmed = true;
    await act(adapter, (now) => Object.assign(settings, now)).catch(() => {});
    await died;
    settings = { ...settings };
    return { codex, adapter: await open({ ...options, conversation }) };
  }

  test("during a deploy leaves the conversation whole, and no thread behind", async () => {
    const { adapter, codex } = await killed(writing("put", "conversation"), (dying, deploy) => {
      deploy(release("a"));
      return dying.prepare("alpha");
    });
    expect([(await adapter.run("alpha", "2")).text, threadFiles(codex).length]).toEqual(["1,2", 1]);
  });

  test("during a fork leaves its source deletable", async () => {
    const { adapter, codex } = await killed(writing("put", "conversation"), (dying) => dying.fork("alpha", "beta"));
    expect(threadFiles(codex)).toHaveLength(2);
    await adapter.deleteConversation("alpha");
    expect(threadFiles(codex)).toEqual([]);
  });

  test("before a delete is stored leaves the conversation whole", async () => {
    const { adapter } = await killed(writing("trim", "conversation"), (dying) => dying.deleteConversation("alpha"));
    expect((await adapter.run("alpha", "2")).text).toBe("1,2");
  });

  test("after a delete is stored leaves its threads to the next", async () => {
    const { codex, options } = await sharedHome();
    const session = await options.store.open();
    const stored = gate();
    // The write lands, and its host never hears of that.
    const write = async (changes) => {
      await session.write(changes);
      if (writing("trim", "conversation")(changes)) await new Promise(() => stored.open(session.close()));
    };
    const store = { open: async () => ({ ...session, write }) };
    const dying = await open({ ...options, store, timeouts: { toolStopMs: 1, closeMs: 100 } });
    await dying.run("alpha", "1");
    dying.deleteConversation("alpha").catch(() => {});
    await stored.opened;
    await killChild(dying);
    const adapter = await open(options);
    expect(await adapter.conversations()).toEqual([]);
    expect(threadFiles(codex)).toEqual([]);
  });
});

test("a thread that the operator has archived is exported, forked, resumed and deleted", async () => {
  const { codex, options } = await sharedHome();
  const before = await open(options);
  const ids = [(await before.run("alpha", "1")).threadId];
  await before.fork("alpha", "beta");
  ids.unshift((await before.run("beta", "2")).threadId);
  await before.close();
  const adapter = await open(options);
  for (const threadId of ids) await raw(adapter).request("thread/archive", { threadId });
  await adapter.importConversation("copy", await adapter.exportConversation("beta"));
  await expect(adapter.deleteConversation("alpha")).rejects.toMatchObject({ code: "hasForks" });
  await adapter.fork("beta", "gamma");
  for (const key of ["copy", "gamma", "beta"]) expect((await adapter.run(key, "3")).text).toBe("1,2,3");
  for (const key of ["copy", "gamma", "beta", "alpha"]) await adapter.deleteConversation(key);
  expect(threadFiles(codex)).toEqual([]);
});

test("a thread that is still closing is waited for", async () => {
  let refusals = 2;
  let model = "one";
  const resume = ({ params, reply, refuse }) =>
    refusals-- > 0
      ? refuse(-32600, `thread ${params.threadId} is closing; retry thread/resume after the thread is closed`)
      : reply({ thread: { id: params.threadId } });
  const { start } = await onFake({ conversation: () => ({ model }) }, { "thread/resume": resume });
  for (model of ["one", "two"]) {
    const { turn, server } = await start();
    server.complete();
    expect((await turn.result()).status).toBe("completed");
  }
  expect(refusals).toBe(-1);
});
