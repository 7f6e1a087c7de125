import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Adapter, memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { openMortal } from "../support/mortal.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { patch, shell, spawn } from "../support/steps.js";

const echo = {
  name: "echo",
  description: "Echoes",
  inputSchema: { type: "object", properties: { word: { type: "string" } }, required: ["word"] },
  execute: ({ word }) => `said ${word}`,
};

const MCP_SERVER = `
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "n", version: "1" } },
    "tools/list": { tools: [{ name: "ping", inputSchema: { type: "object" }, annotations: { readOnlyHint: true } }] },
    "tools/call": { content: [{ type: "text", text: "pong" }] },
  }[method];
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: result ?? {} }));
});`;

/** The model takes one step in each turn. */
async function stepping(options) {
  const cwd = scratch();
  let step: unknown;
  const script = ({ lastToolOutput }) => (lastToolOutput === undefined ? step : `saw ${lastToolOutput}`);
  const it = await onCodex(script, { cwd, sandbox: "workspace-write", tools: [echo], ...options });
  const take = async (next, key = "alpha") => {
    step = next;
    return (await it.adapter.run(key, "go", { context: "mine" })).text;
  };
  return { ...it, cwd, take };
}

test("every action is seen once before it runs and once after, and is in the journal", async () => {
  const [before, after] = [[], []];
  const { adapter, take, cwd } = await stepping({
    config: { "mcp_servers.notes": { command: process.execPath, args: ["-e", MCP_SERVER], required: true } },
    beforeTool: (call, { key, context }) => void before.push([call, key, context]),
    afterTool: (call, { output, success }) => after.push([call.type, success, output]),
  });
  await take(shell("echo hi; exit 3"));
  await take(patch(["*** Add File: a.txt", "+a"]));
  await take({ toolCall: "echo", arguments: { word: "yo" } });
  await take({ cell: "text(await tools.mcp__notes__ping({}))" });

  expect(before).toMatchObject(
    [
      { type: "command", command: "echo hi; exit 3" },
      { type: "fileChange", paths: [join(cwd, "a.txt")] },
      { type: "tool", name: "echo", arguments: { word: "yo" } },
      { type: "tool", name: "mcp__notes__ping" },
    ].map((call) => [call, "alpha", "mine"]),
  );
  expect(after).toEqual([
    ["command", false, expect.stringContaining("hi\n")],
    ["fileChange", true, expect.any(String)],
    ["tool", true, "said yo"],
    ["tool", true, expect.stringContaining("pong")],
  ]);
  expect((await adapter.journal("alpha")).map(({ name, status }) => `${name} ${status}`)).toEqual([
    "exec_command failed",
    "apply_patch completed",
    "echo completed",
    "mcp__notes__ping completed",
  ]);
});

test("a sub-agent's command is seen, under its parent's key", async () => {
  const seen = gate();
  const cwd = scratch();
  const script = ({ lastUserText, lastToolOutput }) => {
    if (lastUserText !== "help") return lastToolOutput ? [{ waitFor: seen.opened }, "done"] : spawn("help");
    if (lastToolOutput === undefined) return shell("touch made");
    seen.open(lastToolOutput);
    return "ok";
  };
  const beforeTool = (call, { key }) => (call.type === "command" ? { decline: `not for ${key}` } : undefined);
  const { adapter } = await onCodex(script, { cwd, sandbox: "workspace-write", beforeTool });
  await adapter.run("alpha", "go");
  expect(await seen.opened).toContain("not for alpha");
  expect(existsSync(join(cwd, "made"))).toBe(false);
});

test.for([
  ["a decline", () => ({ decline: "too risky" }), "too risky"],
  ["a throw", () => Promise.reject(new Error("boom")), "could not check"],
  ["an answer that means nothing", () => false, "could not check"],
  ["arguments that are not valid", () => ({ arguments: { other: 1 } }), /not valid|word/],
])("after %s nothing runs, on a fork too, and the model is told", async ([, beforeTool, told]) => {
  let ran = 0;
  const { adapter, take, cwd } = await stepping({ beforeTool, tools: [{ ...echo, execute: () => ran++ }] });
  expect(await take(shell("touch made"))).toMatch(told);
  await adapter.fork("alpha", "beta");
  expect(await take(patch(["*** Add File: made", "+a"]), "beta")).toMatch(told);
  expect(await take({ toolCall: "echo", arguments: { word: "yo" } })).toMatch(told);
  expect([ran, existsSync(join(cwd, "made"))]).toEqual([0, false]);
});

test("changed arguments are the ones that run", async () => {
  const { take } = await stepping({
    beforeTool: ({ type }) => ({ arguments: type === "command" ? { command: "echo other" } : { word: "other" } }),
  });
  expect(await take(shell("echo first"))).toContain("other");
  expect(await take({ toolCall: "echo", arguments: { word: "first" } })).toContain("said other");
});

test("an interrupt aborts a hook that is still thinking, and its action never runs", async () => {
  const asked = gate();
  const beforeTool = (_call, { signal }) => new Promise(() => asked.open(signal));
  const { adapter, take, cwd } = await stepping({ beforeTool });
  const turn = take(shell("touch made"));
  const signal = await asked.opened;
  await adapter.interrupt("alpha");
  await turn;
  expect([signal.aborted, existsSync(join(cwd, "made"))]).toEqual([true, false]);
});

test("a command does not start unless its journal entry is stored", async () => {
  const cwd = scratch();
  const codex = await startCodex([shell("touch made"), "done"]);
  const options = { ...codex.options, cwd, sandbox: "workspace-write", store: memoryStore(), beforeTool() {} };
  const { adapter, died } = await openMortal(options, (changes) => changes.some(({ kind }) => kind === "launch"));
  await expect(adapter.run("alpha", "go")).rejects.toThrow();
  await died;
  expect(existsSync(join(cwd, "made"))).toBe(false);
});

test("a server that would skip the hooks runs no turn", async () => {
  const { adapter, model } = await onCodex(["hi"], { beforeTool() {}, config: { "features.hooks": false } });
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ kind: "Unsupported", code: "hooksRefused" });
  expect(model.requests).toEqual([]);
});

test("a hook of the operator's that nobody has trusted stays untrusted", async () => {
  const cwd = scratch();
  const codex = await startCodex([shell("true"), "done"]);
  const hook = { hooks: [{ type: "command", command: `touch ${cwd}/ran` }] };
  writeFileSync(join(codex.options.env.CODEX_HOME, "hooks.json"), JSON.stringify({ hooks: { PreToolUse: [hook] } }));
  const seen = [];
  const adapter = await open({ ...codex.options, cwd, beforeTool: ({ command }) => void seen.push(command) });
  await adapter.run("alpha", "go");
  expect([seen, existsSync(join(cwd, "ran"))]).toEqual([["true"], false]);
});

test("the reason for a declined approval reaches the model", async () => {
  const { take, model } = await stepping({
    approvalPolicy: "untrusted",
    tools: [{ ...echo, needsApproval: true }],
    onApproval: ({ type }) => ({ decision: "decline", reason: `no ${type} on Fridays` }),
  });
  expect(await take({ toolCall: "echo", arguments: { word: "yo" } })).toContain("no tool on Fridays");
  const { adapter, model: other } = await onCodex([shell("touch made"), "done", "done"], {
    approvalPolicy: "untrusted",
    onApproval: () => ({ decision: "decline", reason: "ask Pat first" }),
  });
  await adapter.run("alpha", "go");
  expect(JSON.stringify(other.requests.at(-1).body.input)).toContain("ask Pat first");
  expect(model.requests).toHaveLength(2);
});

test.for([{ beforeTool() {} }, { isolation: true }, { budget: { tokens: 1 } }])("vv-agent refuses %o", async (more) => {
  await expect(Adapter.open({ dialect: "vv-agent", ...more })).rejects.toMatchObject({ kind: "Unsupported" });
});
