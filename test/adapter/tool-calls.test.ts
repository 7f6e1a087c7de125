import { expect, test } from "vitest";
import { Adapter } from "../../src/index.js";
import { onCodex, onFake, startFake } from "../support/open.js";
import { answersTo, failureOf, nextEvent } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

test("the model reads what the host answered to each call", async () => {
  const calls = ["a", "b"].map((id) => ({ toolCall: "lookup", arguments: { id }, callId: `call-${id}` }));
  const { adapter, model } = await onCodex([calls, "thanks"], { tools: [lookup] });
  const turn = await adapter.startTurn("alpha", "go");
  for await (const { type, call } of turn) {
    if (type === "toolCall") await turn.respond(call.callId, { success: true, output: `record ${call.arguments.id}` });
  }
  expect(model.requests[0].toolNames).toContain("lookup");
  expect(model.requests[1].toolOutputs).toEqual({ "call-a": "record a", "call-b": "record b" });
});

test("answering an unknown call, or one call twice, is InvalidToolResult and sends nothing", async () => {
  const { fake, start, roundTrip } = await onFake({ tools: [lookup] });
  const { turn, server } = await start();
  server.callTool("lookup", {}, { callId: "c", requestId: 5 });
  await nextEvent(turn[Symbol.asyncIterator](), "toolCall");
  const result = { success: true, output: "42" };
  await turn.respond("c", result);
  await expect(turn.respond("c", result)).rejects.toMatchObject({ kind: "InvalidToolResult" });
  await expect(turn.respond("other", result)).rejects.toMatchObject({ kind: "InvalidToolResult" });
  await roundTrip();
  expect(answersTo(fake, 5)).toHaveLength(1);
});

test("run cannot hang on a call that nobody will answer", async () => {
  const { adapter } = await onCodex([{ toolCall: "lookup" }, "never mind"], { tools: [lookup] });
  expect((await adapter.run("alpha", "go")).text).toBe("never mind");
});

test.each([
  ["has a space", ["look up"]],
  ["is empty", [""]],
  ["is too long", ["x".repeat(129)]],
  ["is mcp", ["mcp"]],
  ["starts with mcp__", ["mcp__files"]],
  ["is repeated", ["lookup", "lookup"]],
  ["belongs to a built-in", ["exec_command"]],
])("a tool whose name %s is refused before anything is sent", async (_, names) => {
  const fake = await startFake();
  const error = await failureOf(
    Adapter.open({ ...fake.options, builtinTools: true, tools: names.map((name) => ({ ...lookup, name })) }),
  );
  expect(error).toMatchObject({ kind: "InvalidArgument", message: expect.stringContaining(names[0].slice(0, 20)) });
  expect(fake.received).toEqual([]);
});

test("a built-in that the real binary offers as a plain tool is refused as a tool's name", async () => {
  const { adapter, model } = await onCodex(["ok"], { builtinTools: true }, { stock: false });
  await adapter.run("alpha", "go");
  const fake = await startFake();
  expect(model.requests[0].toolNames).toContain("exec_command");
  const builtIns = model.requests[0].body.tools.filter(({ type }) => type === "function" || type === "custom");
  for (const { name } of builtIns) {
    const opening = Adapter.open({ ...fake.options, builtinTools: true, tools: [{ ...lookup, name }] });
    await expect(opening, name).rejects.toMatchObject({ kind: "InvalidArgument" });
  }
});
