import { createHash } from "node:crypto";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { onCodex } from "../support/open.js";
import { toolsIn } from "../support/requests.js";
import { lookup } from "../support/tools.js";

const echo = ({ lastUserText }) => `re: ${lastUserText}`;
const promptsOf = ({ requests }) => requests.at(-1).userTexts.filter((text) => !text.startsWith("<"));
const listed = async (adapter, key) => (await adapter.history(key)).turns.map(({ items }) => items[0]?.text);
const rollouts = ({ home }) =>
  existsSync(join(home.path, "sessions"))
    ? readdirSync(join(home.path, "sessions"), { recursive: true }).filter((name) => name.includes("rollout"))
    : [];

test("a conversation moves to another home with its history, tools, inbox and idempotency keys, and no built-in", async () => {
  const options = { tools: [lookup], builtinTools: false };
  const [here, there] = [await onCodex(echo, options), await onCodex(echo, options)];
  const first = await here.adapter.run("alpha", "one", { idempotencyKey: "first" });
  await here.adapter.inbox("alpha").add("waiting");
  const stored = JSON.stringify(await here.adapter.exportConversation("alpha"));

  await there.adapter.importConversation("beta", JSON.parse(stored));
  expect(await listed(there.adapter, "beta")).toEqual(["one"]);
  expect(await there.adapter.run("beta", "one", { idempotencyKey: "first" })).toEqual(first);
  expect(await there.adapter.run("beta", "two")).toMatchObject({
    threadId: first.threadId,
    usage: { inputTokens: 10 },
  });
  expect(promptsOf(there.model)).toEqual(["one", "waiting\ntwo"]);
  expect(toolsIn(there.model.requests.at(-1))).toEqual(["lookup"]);
});

test("a fork of a migrated conversation moves whole, and needs its source no more", async () => {
  let developerInstructions = "Old";
  const options = { onSettingsChange: "migrate", conversation: () => ({ developerInstructions }) };
  const [here, there] = [await onCodex(echo, options), await onCodex(echo, options)];
  await here.adapter.run("alpha", "one");
  developerInstructions = "New";
  await here.adapter.run("alpha", "two");
  await here.adapter.fork("alpha", "beta");
  await here.adapter.run("alpha", "only in the source");
  await here.adapter.run("beta", "three");

  await there.adapter.importConversation("beta", await here.adapter.exportConversation("beta"));
  await there.adapter.run("beta", "four");
  expect(promptsOf(there.model)).toEqual(["one", "two", "three", "four"]);
  expect(await listed(there.adapter, "beta")).toEqual(["one", "two", "three", "four"]);
  await there.adapter.deleteConversation("beta");
  expect(rollouts(there.codex)).toEqual([]);
});

test("a backup restored in its own home is a conversation of its own", async () => {
  const { adapter, model } = await onCodex(echo);
  await adapter.run("alpha", "one");
  const backup = await adapter.exportConversation("alpha");
  await adapter.run("alpha", "two");
  await expect(adapter.importConversation("alpha", backup)).rejects.toMatchObject({ code: "conversationExists" });
  await adapter.importConversation("copy", backup);
  await adapter.run("copy", "instead");
  expect(promptsOf(model)).toEqual(["one", "instead"]);
  expect([await listed(adapter, "alpha"), await listed(adapter, "copy")]).toEqual([
    ["one", "two"],
    ["one", "instead"],
  ]);
});

test("a key moves to and fro over a shared store, past the stale copy that it left behind", async () => {
  const options = { store: memoryStore(), timeouts: { idleMs: 0 } };
  const [here, there] = [await onCodex(echo, options), await onCodex(echo, options)];
  const move = async (from, to) => {
    const snapshot = await from.adapter.exportConversation("alpha");
    await to.adapter.importConversation("alpha", snapshot, { replace: true });
  };
  await here.adapter.run("alpha", "one");
  await here.adapter.inbox("alpha").add("once");
  await move(here, there);
  await there.adapter.run("alpha", "two");
  await move(there, here);
  await here.adapter.run("alpha", "three");
  expect(promptsOf(here.model)).toEqual(["one", "once\ntwo", "three"]);
  expect(rollouts(here.codex)).toHaveLength(1);
});

test("a snapshot that is damaged, newer or no snapshot is refused before anything is written", async () => {
  const [here, there] = [await onCodex(echo), await onCodex(echo)];
  await expect(here.adapter.exportConversation("alpha")).rejects.toThrow("has no conversation");
  await here.adapter.run("alpha", "one");
  const good = await here.adapter.exportConversation("alpha");
  const sealed = (change) => {
    const data = JSON.stringify({ ...JSON.parse(good.data), ...change });
    return { ...good, data, sha256: createHash("sha256").update(data).digest("hex") };
  };
  const [thread] = JSON.parse(good.data).threads;
  for (const [snapshot, message] of [
    [{ ...good, version: 2 }, "Upgrade codex-host"],
    [{ ...good, data: good.data.replace("re: one", "re: two") }, "is damaged"],
    [JSON.stringify(good), "parse it first"],
    [undefined, "is not what exportConversation returns"],
    [sealed({ records: [{ kind: "inbox", id: "1", record: {} }] }), "is damaged"],
    [sealed({ threads: [thread, '{"type":"session_meta","payload":{"id":"../../elsewhere"}}'] }), "not a thread"],
  ]) {
    await expect(there.adapter.importConversation("alpha", snapshot)).rejects.toMatchObject({
      kind: "InvalidArgument",
      message: expect.stringContaining(message),
    });
  }
  expect([rollouts(there.codex), await there.adapter.conversations()]).toEqual([[], []]);
});
