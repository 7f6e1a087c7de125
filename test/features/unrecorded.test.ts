import { join } from "node:path";
import { expect, test } from "vitest";
import { defineTool } from "../../src/index.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { onCodex, onFake, open } from "../support/open.js";
import { scratch } from "../support/scratch.js";

const save = defineTool({
  name: "save",
  description: "Saves",
  inputSchema: { type: "object" },
  needsApproval: true,
  execute: () => "Saved",
});
const SAVE = { toolCall: "save", arguments: {} };
const command = (cmd) => ({ toolCall: "exec_command", arguments: { cmd, login: false } });
const unfinished = (id, delta) => [
  { raw: { type: "response.output_item.added", item: { id, type: "message", role: "assistant", content: [] } } },
  { raw: { type: "response.output_text.delta", item_id: id, delta } },
];

async function lines(adapter, key = "alpha") {
  const { turns } = await adapter.history(key);
  return turns.map(({ items }) =>
    items.flatMap((item) => {
      if (item.type === "note") return [];
      return item.type === "message" ? item.text + (item.partial ? "…" : "") : `${item.type} ${item.status}`;
    }),
  );
}

async function until(turn, isIt) {
  const events = turn[Symbol.asyncIterator]();
  for (;;) {
    const { value } = await events.next();
    if (isIt(value)) return value;
  }
}

test("a stopped answer stays in the history, also in a fork, a snapshot and the next adapter, until it is rewound", async () => {
  const path = join(scratch(), "store.sqlite");
  const { adapter, codex } = await onCodex(
    ["Hello", [{ text: "Whole", phase: "commentary" }, ...unfinished("cut", "Half"), { stall: true }]],
    { store: sqliteStore(path) },
  );
  await adapter.run("alpha", "Hi");
  const turn = await adapter.startTurn("alpha", "Go");
  await until(turn, ({ delta }) => delta === "Half");
  await turn.interrupt();
  await adapter.fork("alpha", "fork");
  await adapter.importConversation("copy", await adapter.exportConversation("alpha"));
  await adapter.close();

  const next = await open({ ...codex.options, store: sqliteStore(path) });
  const all = [
    ["Hi", "Hello"],
    ["Go", "Whole", "Half…"],
  ];
  for (const key of ["alpha", "fork", "copy"]) expect(await lines(next, key)).toEqual(all);
  await next.rewind("copy", turn.id);
  expect((await next.exportConversation("copy")).data).not.toContain("Half");
});

test.each([false, true])("declined work is in its place, with isolation %s", async (isolation) => {
  const { adapter } = await onCodex(
    [
      command("touch a"),
      [{ text: "Next", phase: "commentary" }, { patch: "*** Add File: b\n+b" }],
      SAVE,
      command("touch forbidden"),
      "Done",
    ],
    {
      ...{ cwd: scratch(), isolation, sandbox: "workspace-write", approvalPolicy: "untrusted", tools: [save] },
      beforeTool: (call) => (call.command?.includes("forbidden") ? { decline: "no" } : undefined),
      onApproval: () => "decline",
    },
  );
  await adapter.run("alpha", "Go");
  expect(await lines(adapter)).toEqual([
    ["Go", "command declined", "Next", "fileChange declined", "tool declined", "command declined", "Done"],
  ]);
});

test("work that a server lists while it runs has not failed", async () => {
  const item = { type: "dynamicToolCall", id: "call", tool: "save", status: "inProgress" };
  const data = ["interrupted", "inProgress"].map((status) => ({ id: status, status, items: [item] }));
  const { adapter, start } = await onFake({}, { "thread/turns/list": ({ reply }) => reply({ data }) });
  await start();
  expect(await lines(adapter)).toEqual([["tool failed"], ["tool running"]]);
});

test("a tool whose turn is gone is declined only if somebody declines it", async () => {
  const path = join(scratch(), "store.sqlite");
  const options = { tools: [save], onApproval: () => "defer" };
  const { adapter, codex } = await onCodex([SAVE, SAVE], { ...options, store: sqliteStore(path) });
  const ask = async () => until(await adapter.startTurn("alpha", "Go"), ({ type }) => type === "approval");
  await ask();
  await adapter.interrupt("alpha");
  const { request } = await ask();
  await adapter.pendingApprovals();
  await adapter.close();

  const next = await open({ ...codex.options, ...options, store: sqliteStore(path) });
  await next.decide(request.id, "decline", { wake: false });
  expect(await lines(next)).toEqual([
    ["Go", "tool failed"],
    ["Go", "tool declined"],
  ]);
});
