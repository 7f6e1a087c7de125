import { join } from "node:path";
import { expect, test } from "vitest";
import { onCodex, onFake } from "../support/open.js";
import { deltasOf, eventsOf } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { patch, shell, spawn } from "../support/steps.js";

const ofType = (events, type) => events.filter((event) => event.type === type);
const itemsOf = (events) => ofType(events, "item").map(({ item }) => item);

async function play(script, options = {}) {
  const { adapter } = await onCodex(script, { builtinTools: true, ...options });
  return eventsOf(await adapter.startTurn("alpha", "go"));
}

test("reasoning and warnings come apart from the answer", async () => {
  const events = await play([[{ reasoning: ["Let me ", "think"] }, "42"]], { model: "scripted" });
  expect(
    ofType(events, "reasoning")
      .map(({ delta }) => delta)
      .join(""),
  ).toBe("Let me think");
  expect(ofType(events, "warning")).toMatchObject([{ message: expect.stringContaining("scripted") }]);
  expect(events.at(-1).result.text).toBe("42");
});

test("a command starts, streams its output and ends with its exit code", async () => {
  const cwd = scratch();
  const events = await play([shell("sleep 1; echo hello; exit 3"), "ok"], { cwd });
  const [{ id }] = itemsOf(events);
  expect(itemsOf(events)).toMatchObject([
    { type: "command", id, status: "running", cwd, command: expect.stringContaining("echo hello") },
    { type: "command", id, status: "failed", output: expect.stringContaining("hello\n"), exitCode: 3 },
  ]);
  expect(ofType(events, "output").at(-1)).toEqual({ type: "output", itemId: id, delta: "hello\n" });
});

test("a file change is an item, and adds to the turn's diff", async () => {
  const cwd = scratch();
  const events = await play([patch(["*** Add File: note.txt", "+hello"]), "ok"], { cwd, sandbox: "workspace-write" });
  const changes = [{ path: join(cwd, "note.txt"), kind: "add", diff: "hello\n" }];
  expect(itemsOf(events)).toMatchObject([
    { type: "fileChange", status: "running", changes },
    { type: "fileChange", status: "completed", changes },
  ]);
  expect(ofType(events, "diff").at(-1).diff).toContain("+hello");
});

test("a plan comes with its steps", async () => {
  const plan = [{ step: "Read", status: "in_progress" }];
  const events = await play([{ toolCall: "update_plan", arguments: { explanation: "Why", plan } }, "ok"], {
    config: { "tools.update_plan.enabled": true },
  });
  expect(ofType(events, "plan")).toEqual([
    { type: "plan", explanation: "Why", steps: [{ step: "Read", status: "inProgress" }] },
  ]);
});

test("a sub-agent is an item, and its text stays out of the parent's", async () => {
  const events = await play(({ lastUserText, toolOutputs }) => {
    if (lastUserText === "help") return "child";
    if (!toolOutputs.spawn) return spawn("help");
    return toolOutputs.wait ? "parent" : { toolCall: "wait_agent", callId: "wait" };
  });
  const ended = itemsOf(events).filter(({ status }) => status === "completed");
  expect(ended[0]).toMatchObject({ type: "subAgent", action: "started", threadIds: [expect.any(String)] });
  expect(ended.at(-1)).toMatchObject({ type: "subAgent", action: "wait" });
  expect(deltasOf(events)).toEqual(["parent"]);
});

test("an item that was cut short is not reported as completed", async () => {
  const { turn, server } = await (await onFake()).start();
  server.notify("item/completed", { item: { type: "collabAgentToolCall", tool: "wait", status: "interrupted" } });
  server.complete();
  expect(itemsOf(await eventsOf(turn))).toMatchObject([{ status: "failed" }]);
});
