import { existsSync } from "node:fs";
import { tmpdir } from "node:os";
import { expect, onTestFinished, test } from "vitest";
import { offlineCodex, offlineHome, scriptedModel } from "../../src/testkit/index.js";
import { gate } from "../support/gate.js";
import { onCodex } from "../support/open.js";
import { eventsOf, nextEvent } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";

test("the real binary reports the scripted reasoning and usage", async () => {
  const usage = { inputTokens: 700, outputTokens: 30, cachedInputTokens: 200 };
  const { adapter } = await onCodex([[{ reasoning: ["Hm", "m."] }, { delayMs: 1 }, "Yes", { usage }]]);
  const events = await eventsOf(await adapter.startTurn("alpha", "go"));
  expect(events.flatMap((event) => (event.type === "reasoning" ? event.delta : [])).join("")).toBe("Hmm.");
  expect(events.at(-1).result).toMatchObject({ text: "Yes", usage });
});

test("a reply can report no usage at all", async () => {
  const { adapter } = await onCodex([["Yes", { usage: null }]]);
  expect((await adapter.run("alpha", "go")).usage).toBeUndefined();
});

test("a reply can be held halfway until the test lets it go on", async () => {
  const held = gate();
  const { adapter, model } = await onCodex([["first", { waitFor: held.opened }, "second"]]);
  const events = (await adapter.startTurn("alpha", "go"))[Symbol.asyncIterator]();
  expect((await nextEvent(events, "text")).delta).toBe("first");
  expect((await model.nextRequest()).lastUserText).toBe("go");
  held.open();
  expect((await nextEvent(events, "text")).delta).toContain("second");
});

test.each([
  ["runs out", [], "no reply for request 1"],
  ["throws", () => Promise.reject(new Error("my mistake")), "my mistake"],
  ["has an unknown step", [{ txet: "typo" }], "txet"],
  ["gives an HTTP error", [{ httpError: 400, body: { error: { message: "bad idea" } } }], "bad idea"],
])("a script that %s fails the turn with the reason, and is not retried", async (_, script, reason) => {
  const { adapter, model } = await onCodex(script);
  await expect(adapter.run("alpha", "go")).rejects.toThrow(reason);
  expect(model.requests).toHaveLength(1);
});

test("with recording off, requests are answered and can be awaited but are not kept", async () => {
  const model = await scriptedModel((_, index) => `reply ${index}`, { record: false });
  onTestFinished(() => model.close());
  const seen = model.nextRequest();
  const body = JSON.stringify({ input: [{ role: "user", content: "hi" }] });
  const response = await fetch(`${model.url}/responses`, { method: "POST", body });
  expect(await response.text()).toContain("reply 0");
  expect((await seen).userTexts).toEqual(["hi"]);
  expect(model.requests).toEqual([]);
});

test("the offline home is outside the temp folder, and is gone after close", async () => {
  const codex = await offlineCodex([]);
  expect(codex.home.path.startsWith(tmpdir())).toBe(false);
  expect(existsSync(codex.options.env.CODEX_HOME)).toBe(true);
  await codex.close();
  expect(existsSync(codex.home.path)).toBe(false);
});

test("a script or a URL of the wrong kind is refused at once", async () => {
  await expect(scriptedModel("Hello")).rejects.toThrow("array of replies");
  await expect(offlineHome("not a url")).rejects.toThrow("must be a URL");
});

test.each([
  [{ input: [{ type: "function_call_output", call_id: "c", output: "" }] }, "No tool call found"],
  [{ input: [{ type: "custom_tool_call", call_id: "c" }] }, "No tool output found"],
  [{ text: { format: { strict: true, schema: { type: "array" } } } }, "root must be an object"],
  [{ text: { format: { strict: true, schema: { type: "object" } } } }, "additionalProperties must be false"],
])("as the stock provider, the model refuses what the API would: %j", async (body, why) => {
  const model = await scriptedModel(["Hi"], { stock: true });
  onTestFinished(() => model.close());
  const response = await fetch(`${model.url}/responses`, {
    method: "POST",
    body: JSON.stringify({ input: [], ...body }),
  });
  expect([response.status, (await response.json()).error.message]).toEqual([400, expect.stringContaining(why)]);
});

test.each([
  [{}, "gpt-6.3-astra", "websocket"],
  [{ stock: true, model: "gpt-5.5" }, "gpt-5.5", "websocket"],
  [{ stock: false }, "scripted", undefined],
])("one script runs a command and a patch with %j", async (kind, name, upgrade) => {
  const cwd = scratch();
  const script = [{ patch: "*** Add File: note\n+hello" }, shell("cat note"), "Done"];
  const { adapter, model } = await onCodex(script, { cwd, sandbox: "workspace-write" }, kind);
  await adapter.run("alpha", "go");
  const { body, headers, toolNames, lastToolOutput, lastUserText } = model.requests[2];
  expect([body.model, headers.upgrade, lastUserText]).toEqual([name, upgrade, "go"]);
  expect(toolNames).toContain("exec_command");
  expect(lastToolOutput).toContain("hello");
});
