import { expect, test, vi } from "vitest";
import { AdapterError, ASYNC_TOOL_ACKNOWLEDGEMENT, Shim } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { answersTo, failureOf } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

const tools = [lookup];
const codec = { toolCallBox: (call) => ({ id: call.callId }), boxText: (box) => `[${box.id}]` };
const shimOn = (adapter, launch = async (_box) => {}) => new Shim(adapter, "alpha", { codec, launch });
const call = (callId) => ({ toolCall: "lookup", callId });
const text = (text) => ({ type: "text", text });
const box = (id) => ({ type: "box", box: { id } });

test("recorded boxes go before the prompt, once, and the model's own calls are not recorded", async () => {
  const { adapter, model } = await onCodex([call("own"), "started", "ok"], { tools });
  const shim = shimOn(adapter);
  await shim.recordBoxes([{ id: "one" }, { id: "two" }]);
  expect(await shim.pendingBoxCount()).toBe(2);
  await shim.infer("first");
  expect(await shim.pendingBoxCount()).toBe(0);
  await shim.infer("second");
  expect(model.requests[2].userTexts.slice(-2)).toEqual(["[one]\n[two]\nfirst", "second"]);
});

test("boxes and prompt are one text input, and calls take effect in order without being awaited", async () => {
  const { adapter, fake } = await onFake({ tools });
  const shim = shimOn(adapter);
  shim.recordBoxes([{ id: "one" }]);
  shim.recordBoxes([{ id: "two" }]);
  const inference = shim.infer("prompt");
  shim.recordBoxes([{ id: "too late" }]);
  (await fake.nextTurn()).complete();
  await inference;
  expect(fake.paramsOf("turn/start")).toMatchObject([{ input: [{ type: "text", text: "[one]\n[two]\nprompt" }] }]);
  expect(await shim.pendingBoxCount()).toBe(1);
});

test("the real model is told that its calls have started, and carries on", async () => {
  const { adapter, model } = await onCodex([[{ text: ["On ", "it."] }, call("a")], "Started."], { tools });
  const { items } = await shimOn(adapter).infer("go");
  expect(items).toEqual([text("On it."), box("a"), text("Started.")]);
  expect(model.requests[1].toolOutputs).toEqual({ a: ASYNC_TOOL_ACKNOWLEDGEMENT });
});

test("items keep stream order, with adjacent text merged and the codec run once per call", async () => {
  const { adapter, fake } = await onFake({ tools });
  const toolCallBox = vi.fn(codec.toolCallBox);
  const inference = new Shim(adapter, "alpha", { codec: { ...codec, toolCallBox }, launch: async () => {} }).infer(
    "go",
  );
  const server = await fake.nextTurn();
  server.text("a", "b");
  const calls = ["1", "2"].map((callId) => server.callTool("lookup", { id: callId }, { callId }));
  server.text("c", "d");
  await Promise.all(calls);
  server.complete();
  expect((await inference).items).toEqual([text("ab"), box("1"), box("2"), text("cd")]);
  expect(toolCallBox.mock.calls.map(([call]) => call)).toEqual([
    { callId: "1", name: "lookup", arguments: { id: "1" } },
    { callId: "2", name: "lookup", arguments: { id: "2" } },
  ]);
});

test("a call is acknowledged only after its launch, and the next launch waits its turn", async () => {
  const { adapter, fake, roundTrip } = await onFake({ tools });
  const [entered, release] = [gate(), gate()];
  const launched = [];
  const inference = shimOn(adapter, async ({ id }) => {
    launched.push(id);
    entered.open();
    await release.opened;
  }).infer("go");
  const server = await fake.nextTurn();
  const calls = ["a", "b"].map((id) => server.callTool("lookup", {}, { callId: id, requestId: id }));
  await entered.opened;
  await roundTrip();
  expect(launched).toEqual(["a"]);
  expect([...answersTo(fake, "a"), ...answersTo(fake, "b")]).toEqual([]);

  release.open();
  for (const { result } of await Promise.all(calls)) {
    expect(result).toEqual({ success: true, contentItems: [{ type: "inputText", text: ASYNC_TOOL_ACKNOWLEDGEMENT }] });
  }
  expect(launched).toEqual(["a", "b"]);
  server.complete();
  await inference;
});

test("boxes survive a refused start and a closed conversation", async () => {
  let count = 0;
  const refuseOnce = (request) => (count++ === 0 ? request.refuse(-32600, "not now") : request.proceed());
  const { adapter, fake } = await onFake({ tools }, { "turn/start": refuseOnce });
  const shim = shimOn(adapter);
  await shim.recordBoxes([{ id: "kept" }]);
  await expect(shim.infer("first")).rejects.toMatchObject({ kind: "Server", items: [] });
  await shim.closeConversation();
  expect(await shim.pendingBoxCount()).toBe(1);

  const inference = shim.infer("second");
  const server = await fake.nextTurn();
  expect(server).toMatchObject({ threadId: "thread-2", input: ["[kept]\nsecond"] });
  server.complete();
  await inference;
  expect(await shim.pendingBoxCount()).toBe(0);
});

test("boxes stay when a turn was accepted but failed before the server recorded them", async () => {
  const { adapter, fake } = await onFake({ tools });
  const shim = shimOn(adapter);
  await shim.recordBoxes([{ id: "kept" }]);
  const inference = shim.infer("go");
  (await fake.nextTurn()).complete("failed", { error: { message: "lost it" } });
  await expect(inference).rejects.toMatchObject({ kind: "Server" });
  expect(await shim.pendingBoxCount()).toBe(1);
});

test("boxes that the real server recorded are not sent again when the turn then fails", async () => {
  const { adapter, model } = await onCodex([{ httpError: 400 }, "ok"], { tools });
  const shim = shimOn(adapter);
  await shim.recordBoxes([{ id: "once" }]);
  await expect(shim.infer("first")).rejects.toMatchObject({ kind: "Server" });
  await shim.infer("second");
  expect(model.requests[1].userTexts.slice(-2)).toEqual(["[once]\nfirst", "second"]);
});

test("a box recorded during a turn, even by a launch, waits for the next", async () => {
  const { adapter, model } = await onCodex([call("job"), "started", "noted"], { tools });
  const shim = shimOn(adapter, ({ id }) => shim.recordBoxes([{ id: `${id} finished` }]));
  await shim.infer("first");
  expect(JSON.stringify(model.requests[1].body.input)).not.toContain("job finished");
  expect(await shim.pendingBoxCount()).toBe(1);
  await shim.infer("second");
  expect(model.requests[2].lastUserText).toBe("[job finished]\nsecond");
});

test("a launch that throws stops the turn, and the error lists only what was launched", async () => {
  const { adapter, fake } = await onFake({ tools });
  const cause = new Error("the queue is full");
  const attempted = [];
  const inference = shimOn(adapter, async ({ id }) => {
    attempted.push(id);
    if (id === "b") throw cause;
  }).infer("go");
  const failure = failureOf(inference);
  const server = await fake.nextTurn();
  server.text("Starting.");
  const answers = await Promise.all(["a", "b", "c"].map((callId) => server.callTool("lookup", {}, { callId })));

  const error = await failure;
  expect(error).toBeInstanceOf(AdapterError);
  expect(error).toMatchObject({ kind: "LaunchRejected", cause, retryable: false });
  expect(error.items).toEqual([text("Starting."), box("a")]);
  expect(attempted).toEqual(["a", "b"]);
  expect(answers.map(({ result }) => result?.success === true)).toEqual([true, false, false]);
  expect(fake.paramsOf("turn/interrupt")).toHaveLength(1);
});

test("after a rejected launch the real model never reads an acknowledgement, and the key goes on", async () => {
  const { adapter, model } = await onCodex(({ lastUserText }) => (lastUserText === "again" ? "back" : call("a")), {
    tools,
  });
  const shim = shimOn(adapter, () => Promise.reject(new Error("no")));
  await expect(shim.infer("go")).rejects.toMatchObject({ kind: "LaunchRejected" });
  expect((await shim.infer("again")).items).toEqual([text("back")]);
  expect(model.requests.at(-1).toolOutputs.a).not.toBe(ASYNC_TOOL_ACKNOWLEDGEMENT);
});

test.each([
  ["Server", ({ server }) => server.complete("failed", { error: { message: "no luck" } })],
  ["Protocol", ({ server }) => server.callTool("lookup", {}, { callId: "a" })],
  ["Unavailable", ({ fake }) => fake.exit(1)],
])("a %s failure carries the items so far", async (kind, fail) => {
  const { adapter, fake } = await onFake({ tools });
  const launch = vi.fn(async () => {});
  const failure = failureOf(shimOn(adapter, launch).infer("go"));
  const server = await fake.nextTurn();
  await fake.stderr("some detail");
  server.text("Starting.");
  await server.callTool("lookup", {}, { callId: "a" });
  fail({ server, fake });
  const error = await failure;
  expect(error).toMatchObject({ kind, retryable: false, items: [text("Starting."), box("a")] });
  expect(error.diagnostics).toBe("some detail");
  expect(launch).toHaveBeenCalledOnce();
});

test.each(["failed", "interrupted"])(
  "a launch still under way when the turn ends as %s is reported, and is the last",
  async (status) => {
    const { adapter, fake, roundTrip } = await onFake({ tools });
    const [entered, release] = [gate(), gate()];
    const launch = vi.fn(async () => {
      entered.open();
      await release.opened;
    });
    const failure = failureOf(shimOn(adapter, launch).infer("go"));
    const server = await fake.nextTurn();
    for (const callId of ["a", "b"]) server.callTool("lookup", {}, { callId });
    await entered.opened;
    server.complete(status);
    await roundTrip();
    release.open();
    expect((await failure).items).toEqual([box("a")]);
    expect(launch).toHaveBeenCalledOnce();
  },
);

test("a codec that throws rejects the launch, and nothing is launched", async () => {
  const { adapter, fake } = await onFake({ tools });
  const launch = vi.fn();
  const toolCallBox = () => JSON.parse("not a box");
  const failure = failureOf(new Shim(adapter, "alpha", { codec: { ...codec, toolCallBox }, launch }).infer("go"));
  const answer = await (await fake.nextTurn()).callTool("lookup");
  expect(answer.result.success).toBe(false);
  expect(await failure).toMatchObject({ kind: "LaunchRejected", items: [] });
  expect(launch).not.toHaveBeenCalled();
});

test("an infer that overlaps another is Busy, and takes no boxes with it", async () => {
  const { adapter, fake } = await onFake({ tools });
  const shim = shimOn(adapter);
  const first = shim.infer("first");
  shim.recordBoxes([{ id: "kept" }]);
  await expect(shim.infer("second")).rejects.toMatchObject({ kind: "Busy", items: [] });
  (await fake.nextTurn()).complete();
  await first;
  expect(await shim.pendingBoxCount()).toBe(1);
});
