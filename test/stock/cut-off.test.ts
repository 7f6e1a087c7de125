// What a turn leaves behind when its host or its server dies under it.

import { execFileSync } from "node:child_process";
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { locateCodex, thisMachine } from "../../src/process/locate.js";
import { raw } from "../../src/protocol.js";
import { killChild } from "../support/child.js";
import { gate } from "../support/gate.js";
import { openMortal } from "../support/mortal.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { spawn } from "../support/steps.js";

const DENIED = `await tools.exec_command({ cmd: "echo x >> log; echo x > .git/no", login: false });`;
const FOR_EVER = "await new Promise((resolve) => setTimeout(resolve, 1e6));";
const look = { name: "look", description: "Looks", inputSchema: { type: "object" }, execute: () => "seen" };

/** A store so slow that the write of a turn's id is still on its way when the host dies. */
function withoutTurnIds(store) {
  const namesTurn = ({ op, kind, value }) => op === "put" && kind === "turn" && value.includes('"turnId"');
  return {
    async open() {
      const session = await store.open();
      return { ...session, write: async (changes) => changes.some(namesTurn) || session.write(changes) };
    },
  };
}

test.for([true, false])(
  "a command that was denied at once counts as run if its host dies before the cell ends, with the turn's id stored: %s",
  async (isNamed) => {
    const cwd = scratch({ ".git/config": "" });
    const codex = await startCodex(({ lastUserText }) => (lastUserText === "go" ? { cell: DENIED + FOR_EVER } : "ok"));
    const options = { ...codex.options, cwd, sandbox: "workspace-write", store: memoryStore() };
    const { adapter, die } = await openMortal(isNamed ? options : { ...options, store: withoutTurnIds(options.store) });
    adapter.run("alpha", "go", { idempotencyKey: "once" }).catch(() => {});
    await vi.waitUntil(() => existsSync(join(cwd, "log")), 20_000);
    await die();

    const next = await open(options);
    const repeat = next
      .startTurn("alpha", "go", { idempotencyKey: "once" })
      .then(async (turn) => turn.interrupt().then(() => turn.result()));
    await expect(repeat).rejects.toMatchObject({ code: "cutOff" });
    expect((await next.history("alpha")).turns[0].items).toMatchObject([{ role: "user" }, { type: "command" }]);
    expect(readFileSync(join(cwd, "log"), "utf8")).toBe("x\n");
  },
);

test("so does one whose cell then throws, or whose response is cut short", async () => {
  const cwd = scratch({ ".git/config": "" });
  const refused = { raw: { type: "response.failed", response: { error: { code: "invalid_prompt", message: "No" } } } };
  const { adapter } = await onCodex(
    ({ lastUserText, lastToolOutput }) => {
      if (lastUserText === "cut") return [{ cell: DENIED }, refused];
      return lastToolOutput === undefined ? { cell: `${DENIED} throw new Error("oops");` } : refused;
    },
    { cwd, sandbox: "workspace-write" },
  );
  for (const key of ["throws", "cut"]) {
    const run = () => adapter.run(key, key, { idempotencyKey: "once" });
    await expect(run()).rejects.toThrow("No");
    await expect.soft(run()).rejects.toThrow("not run again");
  }
});

test("the history has the text that was streaming when the server died, and a steer that it had only half stored", async () => {
  const item = { id: "cut", type: "message", role: "assistant", content: [] };
  const { adapter } = await onCodex([
    "Hello",
    [
      { raw: { type: "response.output_item.added", item } },
      { raw: { type: "response.output_text.delta", item_id: "cut", delta: "Half" } },
      { stall: true },
    ],
  ]);
  const { threadId } = await adapter.run("alpha", "Hi");
  const { path } = (await raw(adapter).request("thread/read", { threadId })).thread;
  const turn = await adapter.startTurn("alpha", "Go");
  const streaming = async () => {
    for await (const { delta } of turn) if (delta === "Half") await killChild(adapter);
  };
  await expect(streaming()).rejects.toMatchObject({ kind: "Unavailable" });
  // No kill can be aimed between the server's two writes of a message, so this adds the first of them.
  const lines = readFileSync(path, "utf8").trim().split("\n");
  const said = JSON.parse(lines.findLast((line) => line.includes('"input_text","text":"Go"')));
  const payload = { ...said.payload, id: "msg_steer", content: [{ type: "input_text", text: "Steer" }] };
  appendFileSync(path, `${JSON.stringify({ ...said, ordinal: JSON.parse(lines.at(-1)).ordinal + 1, payload })}\n`);

  const { turns } = await adapter.history("alpha");
  expect(turns.map(({ items }) => items.map(({ role, text }) => `${role}: ${text}`))).toEqual([
    ["user: Hi", "assistant: Hello"],
    ["user: Go", "user: Steer", "assistant: Half"],
  ]);
});

test.skipIf(process.platform !== "linux")(
  "entries outlast a crash in a turn that a full disk kept the server from saving",
  async () => {
    const codex = await startCodex(({ lastUserText }) => (lastUserText.endsWith("two") ? { stall: true } : "ok"));
    const args = ["-c", 'trap "" XFSZ; exec "$0" app-server "$@"', locateCodex(thisMachine())];
    const options = { ...codex.options, store: memoryStore() };
    const { adapter, die } = await openMortal({ ...options, executable: "/bin/sh", args });
    await adapter.run("alpha", "one");
    execFileSync("prlimit", [`--pid=${adapter.stats().pid}`, "--fsize=1:unlimited"]);
    await adapter.inbox("alpha").add("THE ENTRY");
    adapter.run("alpha", "two").catch(() => {});
    await codex.model.nextRequest(({ lastUserText }) => lastUserText.endsWith("two"));
    await raw(adapter).request("thread/loaded/list", {});
    await die();

    await (await open(options)).run("alpha", "three");
    expect(JSON.stringify(codex.model.requests.at(-1).body.input).match(/THE ENTRY/g)).toHaveLength(1);
  },
);

test("the next host reports the model requests of a turn that was cut off, under the ids that they had", async () => {
  const codex = await startCodex([
    "first",
    [{ toolCall: "look" }, { usage: { inputTokens: 77 } }],
    { stall: true },
    "ok",
  ]);
  const [before, after, reported] = [[], [], gate()];
  const options = { ...codex.options, tools: [look], store: memoryStore() };
  const { adapter, die } = await openMortal({
    ...options,
    onUsage: (it) => void (before.push(it) === 2 && reported.open()),
  });
  await adapter.run("alpha", "one");
  const turn = await adapter.startTurn("alpha", "two");
  await Promise.all([reported.opened, codex.model.nextRequest((it) => codex.model.requests.indexOf(it) === 2)]);
  await die();

  const next = await open({ ...options, onUsage: (it) => void after.push(it) });
  const all = [before[1], { key: "alpha", turnId: turn.id, id: expect.any(String), uncounted: true }];
  expect(after).toMatchObject(all);
  await next.run("alpha", "three");
  expect(after).toMatchObject([...all, { usage: { inputTokens: 10 } }]);
});

test("a cut-off turn that a tool had run is reported as its caller's, and so is not billed twice", async () => {
  const tool = (name, execute) => ({ name, description: name, inputSchema: { type: "object" }, execute });
  const tools = [tool("look", () => "seen"), tool("ask", (_, call) => call.run("helper", "look"))];
  const codex = await startCodex([{ toolCall: "ask" }, { toolCall: "look" }, { stall: true }]);
  const [before, after, reported] = [[], [], gate()];
  const options = { ...codex.options, tools, store: memoryStore() };
  const onUsage = (it) => void (it.source === "subAgent" && before.push(it) && reported.open());
  const { adapter, die } = await openMortal({ ...options, onUsage });
  const turn = await adapter.startTurn("alpha", "ask");
  await Promise.all([reported.opened, codex.model.nextRequest((it) => codex.model.requests.indexOf(it) === 2)]);
  await die();

  await open({ ...options, onUsage: (it) => void after.push(it) });
  expect(after.filter(({ threadId }) => threadId === before[0].threadId)).toMatchObject([
    before[0],
    { key: "alpha", turnId: turn.id, source: "subAgent", uncounted: true },
  ]);
});

test("the next host reports the requests of a cut-off turn's sub-agents too, under the ids that they had", async () => {
  const [before, after, reported, stalled] = [[], [], gate(), gate()];
  const codex = await startCodex(({ lastUserText, lastToolOutput }) => {
    if (lastUserText === "one") return "first";
    if (lastUserText === "two") return lastToolOutput === undefined ? spawn("help") : { toolCall: "wait_agent" };
    if (lastToolOutput !== "seen") return [{ toolCall: "look" }, { usage: { inputTokens: 77 } }];
    stalled.open();
    return { stall: true };
  });
  const options = { ...codex.options, cwd: scratch(), tools: [look], store: memoryStore() };
  const onUsage = (it) => void (it.source === "subAgent" && before.push(it) && reported.open());
  const { adapter, die } = await openMortal({ ...options, onUsage });
  await adapter.run("alpha", "one");
  const turn = await adapter.startTurn("alpha", "two");
  await Promise.all([reported.opened, stalled.opened]);
  await die();

  await open({ ...options, onUsage: (it) => void after.push(it) });
  expect(after.filter(({ source }) => source === "subAgent")).toMatchObject([
    { ...before[0], usage: { inputTokens: 77 }, recovered: true },
    { key: "alpha", turnId: turn.id, threadId: before[0].threadId, uncounted: true },
  ]);
});
