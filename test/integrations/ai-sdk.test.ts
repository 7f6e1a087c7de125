import { join } from "node:path";
import * as ai7 from "ai";
import * as ai6 from "ai6";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { createCodexHost } from "../../src/integrations/ai-sdk/index.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { fakeVvAgent } from "../../src/testkit/index.js";
import { gate } from "../support/gate.js";
import { effortOf, toolsIn } from "../support/requests.js";
import { scratch } from "../support/scratch.js";
import { outage } from "../support/steps.js";
import { ask, assistant, copies, lookup, provide, statuses, user, VERSIONS } from "./ai-sdk-support.js";

const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

describe.each(VERSIONS)("%s", (_, ai) => {
  const stopWhen = ai.stepCountIs(9);

  /** A `useChat` back end, and the client's reading of its response. */
  async function chat(host, messages, tools) {
    const prompt = await ai.convertToModelMessages(messages);
    const result = ai.streamText({ model: host("alpha"), messages: prompt, tools, stopWhen });
    const body = await result.toUIMessageStreamResponse().text();
    const chunks = [...body.matchAll(/^data: (\{.*)$/gm)].map(([, json]) => JSON.parse(json));
    const stream = ai.simulateReadableStream({ chunks, initialDelayInMs: null, chunkDelayInMs: null });
    let message = messages.at(-1).role === "assistant" ? messages.at(-1) : undefined;
    for await (const state of ai.readUIMessageStream({ message, stream, terminateOnError: true })) message = state;
    return message;
  }
  const typed = (text) => ({ id: text, role: "user", parts: [{ type: "text", text }] });

  test("generateText gives the answer without commentary, with reasoning and usage", async () => {
    const usage = { inputTokens: 30, outputTokens: 7, cachedInputTokens: 20 };
    const { host, model } = await provide([
      [{ reasoning: "Hmm" }, { text: "Looking", phase: "commentary" }, { text: "Hi", phase: "final" }, { usage }],
    ]);
    const settings = { model: "other", reasoningEffort: "low" };
    const result = await ai.generateText({ model: host("alpha", settings), system: "Be terse", prompt: "Hello" });
    expect(result).toMatchObject({ text: "Hi", reasoningText: "Hmm", finishReason: "stop", warnings: [] });
    expect(result.usage).toMatchObject({ totalTokens: 37, inputTokenDetails: { cacheReadTokens: 20 } });
    expect(model.requests[0].body).toMatchObject({ model: "other", reasoning: { effort: "low" } });
    expect(model.requests[0].lastUserText).toBe("Hello");
    expect(copies(model, "Be terse")).toBe(1);
  });

  test("streamText gives text before the turn ends, and an abort interrupts the turn", async () => {
    const { host } = await provide([["Half", { stall: true }], "Next"]);
    const stop = new AbortController();
    const types = [];
    const result = ai.streamText({ model: host("alpha"), prompt: "Go", abortSignal: stop.signal });
    for await (const { type } of result.fullStream) {
      types.push(type);
      if (type === "text-delta") stop.abort();
    }
    expect(types.at(-1)).toBe("abort");
    expect((await ai.generateText({ model: host("alpha"), prompt: "Again" })).text).toBe("Next");
    expect(await statuses(host)).toEqual(["interrupted", "completed"]);
  });

  test("a message whose turn was aborted is not sent again with the next", async () => {
    const { host, model } = await provide([{ stall: true }, "Next"]);
    const stop = new AbortController();
    const first = ai.generateText({ model: host("alpha"), prompt: "Q-one", abortSignal: stop.signal });
    await model.nextRequest();
    stop.abort();
    await expect(first).rejects.toMatchObject({ name: "AbortError" });
    await ai.generateText({ model: host("alpha"), messages: [user("Q-one"), user("Q-two")] });
    expect([copies(model, "Q-one"), copies(model, "Q-two")]).toEqual([1, 1]);
  });

  test.each(["generateText", "streamText"])("%s runs parallel and failing tools in one turn", async (method) => {
    const { host, model } = await provide([[ask("a"), ask("b")], ask("c"), "Done"], { gatherMs: 300 });
    const tools = lookup(async ({ id }) => (id === "b" ? Promise.reject(new Error("no such order")) : { id }));
    const result = await ai[method]({ model: host("alpha"), prompt: "Go", tools, stopWhen });
    expect(await result.text).toBe("Done");
    expect((await result.steps).map(({ toolCalls }) => toolCalls.length)).toEqual([2, 1, 0]);
    expect(await result.totalUsage).toMatchObject({ inputTokens: 30, outputTokens: 15 });
    expect(model.requests[2].toolOutputs).toEqual({
      "call-a": '{"id":"a"}',
      "call-b": expect.stringContaining("no such order"),
      "call-c": '{"id":"c"}',
    });
    expect(await statuses(host)).toEqual(["completed"]);
  });

  test("a call that comes after its step has ended opens the next step", async () => {
    const ran = gate();
    const { host, model } = await provide([[ask("a"), { waitFor: ran.opened }, ask("b")], "Done"]);
    const tools = lookup(({ id }) => ran.open() ?? id);
    expect((await ai.generateText({ model: host("alpha"), prompt: "Go", tools, stopWhen })).steps).toHaveLength(3);
    expect(model.requests[1].toolOutputs).toEqual({ "call-a": "a", "call-b": "b" });
  });

  test("a tool's image reaches the model, and a result over the limit is a failure", async () => {
    const { host, model } = await provide([ask("a"), ask("b"), "Done"], { limits: { maxToolOutputBytes: 100 } });
    const image = { type: "image-data", data: PNG, mediaType: "image/png" };
    const toModelOutput = ({ output }) => ({ type: "content", value: [{ type: "text", text: output }, image] });
    const tools = lookup(({ id }) => (id === "a" ? "photo" : "x".repeat(101)), { toModelOutput });
    await ai.generateText({ model: host("alpha"), prompt: "Go", tools, stopWhen });
    expect(JSON.stringify(model.requests[1].body.input)).toContain("input_image");
    expect(model.requests[2].toolOutputs).toEqual({ "call-a": "photo", "call-b": expect.stringMatching("too large") });
  });

  test("a chat's client-side tool is answered by a later request, and nothing is sent twice", async () => {
    const { host, model } = await provide([ask("a"), "A-one", "A-two"]);
    const asked = await chat(host, [typed("Q-one")], lookup());
    Object.assign(asked.parts.at(-1), { state: "output-available", output: "R-one" });
    const answered = await chat(host, [typed("Q-one"), asked], lookup());
    expect(answered.parts.at(-1)).toMatchObject({ text: "A-one", state: "done" });
    await chat(host, [typed("Q-one"), answered, typed("Q-two")], lookup());
    expect(["Q-one", "R-one", "A-one", "Q-two"].map((text) => copies(model, text))).toEqual([1, 1, 1, 1]);
    expect(await statuses(host)).toEqual(["completed", "completed"]);
  });

  test("a tool that the chat's user denies does not run, and the model is told", async () => {
    const { host, model } = await provide([ask("a"), "Fine"]);
    const execute = vi.fn();
    const tools = lookup(execute, { needsApproval: true });
    const asked = await chat(host, [typed("Go")], tools);
    const part = asked.parts.at(-1);
    Object.assign(part, {
      state: "approval-responded",
      approval: { ...part.approval, approved: false, reason: "Nope" },
    });
    await chat(host, [typed("Go"), asked], tools);
    expect(model.requests[1].lastToolOutput).toContain("Nope");
    expect(execute).not.toHaveBeenCalled();
  });

  test("a command shows in a chat as a tool that the provider ran", async () => {
    const command = { toolCall: "exec_command", arguments: { cmd: "echo hi", login: false } };
    const { host, model } = await provide([command, "Ran", "Yes"], { builtinTools: true });
    const message = await chat(host, [typed("Go")], undefined);
    expect(message.parts.find(({ type }) => type === "dynamic-tool")).toMatchObject({
      toolName: "codex_command",
      providerExecuted: true,
      output: { status: "completed", exitCode: 0 },
    });
    await chat(host, [typed("Go"), message, typed("Sure?")], undefined);
    expect(model.requests[2].lastUserText).toBe("Sure?");
  });

  test("after stopWhen, the next message frees the key and brings the result along", async () => {
    const { host, model } = await provide([ask("a"), "Next"]);
    const tools = lookup(() => "R-one");
    const first = await ai.generateText({ model: host("alpha"), prompt: "Q-one", tools });
    expect(first.finishReason).toBe("tool-calls");
    const messages = [user("Q-one"), ...first.response.messages, user("Q-two")];
    expect((await ai.generateText({ model: host("alpha"), messages, tools })).text).toBe("Next");
    expect(["Q-one", "R-one", "Q-two"].map((text) => copies(model, text))).toEqual([1, 1, 1]);
    expect(await statuses(host)).toEqual(["interrupted", "completed"]);
  });

  test("a turn whose results never come is interrupted, and late ones start another", async () => {
    const { host, model } = await provide([ask("a"), "Late"], { toolResultMs: 0 });
    const tools = lookup(async () => {
      await host.adapter.activeTurn("alpha")?.result().catch(String);
      return "R-one";
    });
    expect((await ai.generateText({ model: host("alpha"), prompt: "Go", tools, stopWhen })).text).toBe("Late");
    expect(model.requests[1].lastUserText).toContain("R-one");
    expect(await statuses(host)).toEqual(["interrupted", "completed"]);
  });

  test("an abort while a tool runs interrupts the turn", async () => {
    const { host } = await provide([ask("a")]);
    const stop = new AbortController();
    const tools = lookup(() => stop.abort());
    const result = ai.generateText({ model: host("alpha"), prompt: "Go", tools, stopWhen, abortSignal: stop.signal });
    await expect(result).rejects.toMatchObject({ name: "AbortError" });
    await host.adapter.activeTurn("alpha")?.result().catch(String);
    expect(await statuses(host)).toEqual(["interrupted"]);
  });

  test("the adapter's stop button ends the steps", async () => {
    const { host, model } = await provide([ask("a")]);
    const tools = lookup(() => host.adapter.interrupt("alpha"));
    const result = await ai.generateText({ model: host("alpha"), prompt: "Go", tools, stopWhen });
    expect(result).toMatchObject({ finishReason: "other", rawFinishReason: "interrupted" });
    expect(model.requests).toHaveLength(1);
  });

  test("a newer call takes the place of an abandoned stream", async () => {
    const { host } = await provide([["Half", { stall: true }], "Next"]);
    const abandoned = ai.streamText({ model: host("alpha"), prompt: "Go", onError() {} });
    for await (const _ of abandoned.textStream) break;
    expect((await ai.generateText({ model: host("alpha"), prompt: "Again" })).text).toBe("Next");
    expect(await abandoned.finishReason).toBe("error");
  });

  test.each(["generateText", "streamText"])("%s does not retry a turn that failed after a tool", async (method) => {
    const { host, model } = await provide(({ lastToolOutput }) => (lastToolOutput ? outage : ask("a")));
    const execute = vi.fn(() => "ok");
    const errors = [];
    const onError = ({ error }) => void errors.push(error);
    const options = { model: host("alpha"), prompt: "Go", tools: lookup(execute), stopWhen, maxRetries: 3, onError };
    try {
      await (await ai[method](options)).text;
    } catch (error) {
      errors.push(error);
    }
    expect(errors[0]).toMatchObject({ kind: "Server", retryable: false });
    expect(execute).toHaveBeenCalledOnce();
    expect(model.requests.filter(({ lastToolOutput }) => !lastToolOutput)).toHaveLength(1);
  });

  test("a new key is given earlier messages, and is not given them again after a restart", async () => {
    const path = join(scratch(), "store.sqlite");
    const { host, model, reopen } = await provide([ask("a"), "A-two"], { store: sqliteStore(path) });
    const messages = [user("Q-one"), assistant("A-one"), user("Q-two")];
    const tools = lookup(() => "R-one");
    const first = await ai.generateText({ model: host("alpha"), messages, tools });
    await host.close();
    const restarted = await reopen({ store: sqliteStore(path) });
    await ai.generateText({ model: restarted("alpha"), messages: [...messages, ...first.response.messages], tools });
    expect(["Q-one", "A-one", "Q-two", "R-one"].map((text) => copies(model, text))).toEqual([1, 1, 1, 1]);
  });

  test("new tools and a new system prompt apply, beside the key's own, and the history stays", async () => {
    const own = { name: "own", description: "", inputSchema: { type: "object" }, execute: () => "" };
    const conversation = () => ({ developerInstructions: "S-key", tools: [own] });
    const { host, model } = await provide(() => "Fine", { conversation, builtinTools: false });
    await ai.generateText({ model: host("alpha"), system: "S-one", prompt: "Q-one" });
    await ai.generateText({ model: host("alpha"), system: "S-two", prompt: "Q-two", tools: lookup() });
    await host.adapter.run("alpha", "Directly");
    expect(["S-key", "S-one", "S-two", "Q-one"].map((text) => copies(model, text))).toEqual([1, 0, 1, 1]);
    expect(toolsIn(model.requests[2]).toSorted()).toEqual(["lookup", "own"]);
  });

  test("a system prompt that changes between steps applies, with a warning", async () => {
    const { host, model } = await provide([ask("a"), "Done"]);
    const prepareStep = ({ stepNumber }) => ({ system: `S-${stepNumber}` });
    const tools = lookup(() => "R-one");
    const { steps } = await ai.generateText({ model: host("alpha"), prompt: "Go", tools, stopWhen, prepareStep });
    expect(steps[1].warnings).toMatchObject([{ type: "compatibility" }]);
    expect(["S-1", "R-one"].map((text) => copies(model, text))).toEqual([1, 1]);
  });

  test("structured output leaves out commentary, and a misfit is the AI SDK's own error", async () => {
    const reply = [{ text: "Thinking", phase: "commentary" }, '{"risk":"low"}'];
    const { host, model } = await provide([reply, reply, '{"risk":1}', "[1]"]);
    const output = ai.Output.object({ schema: z.object({ risk: z.string() }) });
    const options = { model: host("alpha"), prompt: "Assess", output };
    expect((await ai.generateText(options)).output).toEqual({ risk: "low" });
    expect(await ai.streamText(options).output).toEqual({ risk: "low" });
    expect(model.requests[0].body.text.format.schema.required).toEqual(["risk"]);
    await expect(ai.generateText(options)).rejects.toSatisfy(ai.NoObjectGeneratedError.isInstance);
    expect((await ai.generateText({ ...options, output: ai.Output.json() })).output).toEqual([1]);
    expect(model.requests[3].lastUserText).toContain("JSON");
  });

  test("images are sent, and sampling settings come back as warnings", async () => {
    const { host, model } = await provide([ask("a")]);
    const content = [{ type: "file", data: Buffer.from(PNG, "base64"), mediaType: "image/png" }];
    const settings = { temperature: 0, maxOutputTokens: 5, tools: lookup(), toolChoice: "required" };
    const { warnings } = await ai.generateText({ model: host("alpha"), messages: [user(content)], ...settings });
    const features = warnings.filter(({ type }) => type === "unsupported").map(({ feature }) => feature);
    expect(features).toEqual(["maxOutputTokens", "temperature", "toolChoice"]);
    expect(copies(model, "input_image")).toBe(1);
  });
});

test("ai 7's reasoning setting is the turn's effort", async () => {
  const { host, model } = await provide(["Hi"]);
  await ai7.generateText({ model: host("alpha"), prompt: "Go", reasoning: "high" });
  expect(effortOf(model.requests[0])).toBe("high");
});

test("cancelling a model's stream interrupts its turn", async () => {
  const { host, model } = await provide([{ stall: true }]);
  const { stream } = await host("alpha").doStream({ prompt: [user([{ type: "text", text: "Go" }])] });
  await model.nextRequest();
  await stream.cancel();
  expect(await statuses(host)).toEqual(["interrupted"]);
});

test("a turn that fails with calls open reports it, and the same results can be sent again", async () => {
  const handed = gate();
  const { host, model } = await provide((_, index) =>
    index === 0 ? [ask("a"), { waitFor: handed.opened }, ask("a")] : "Done",
  );
  const options = { model: host("alpha"), tools: lookup(() => "R-one") };
  const messages = [user("Go"), ...(await ai7.generateText({ ...options, prompt: "Go" })).response.messages];
  const turn = host.adapter.activeTurn("alpha");
  handed.open();
  await turn.result().catch(String);
  await expect(ai7.generateText({ ...options, messages })).rejects.toMatchObject({ kind: "Protocol" });
  expect((await ai7.generateText({ ...options, messages })).text).toBe("Done");
  expect(model.requests.at(-1).lastUserText).toContain("R-one");
});

test("results that are posted twice do not disturb the turn that took them", async () => {
  const { host } = await provide([ask("a"), ask("b"), "Done"]);
  const options = { model: host("alpha"), tools: lookup(({ id }) => id) };
  const messages = [user("Go"), ...(await ai6.generateText({ ...options, prompt: "Go" })).response.messages];
  const { response } = await ai6.generateText({ ...options, messages });
  await expect(ai6.generateText({ ...options, messages })).rejects.toMatchObject({ kind: "Busy" });
  expect((await ai6.generateText({ ...options, messages: [...messages, ...response.messages] })).text).toBe("Done");
});

test("a result with an image ends the steps too, once the stop button is pressed", async () => {
  const { host } = await provide([ask("a")]);
  const toModelOutput = () => ({ type: "content", value: [{ type: "image-data", data: PNG, mediaType: "image/png" }] });
  const tools = lookup(() => host.adapter.interrupt("alpha"), { toModelOutput });
  const result = await ai6.generateText({ model: host("alpha"), prompt: "Go", tools, stopWhen: ai6.stepCountIs(9) });
  expect(result.rawFinishReason).toBe("interrupted");
  expect(await host.adapter.inbox("alpha").size()).toBe(0);
});

test.each(["directly", "with other results"])("a conversation closed with calls open starts afresh %s", async (how) => {
  const { host, model } = await provide([ask("a"), "Fresh"]);
  const options = { model: host("alpha"), tools: lookup(() => "R-one") };
  const { response } = await ai7.generateText({ ...options, system: "S-one", prompt: "Go" });
  await host.adapter.interrupt("alpha");
  await host.adapter.closeConversation("alpha");
  const messages = [user("Go"), ...JSON.parse(JSON.stringify(response.messages).replaceAll("call-a", "call-z"))];
  const result = await (how === "directly"
    ? host.adapter.run("alpha", "Hi")
    : ai7.generateText({ ...options, messages }));
  expect(result.text).toBe("Fresh");
  expect(copies(model, "S-one")).toBe(0);
});

test("a vv-agent server answers, with the usage of its turn", async () => {
  const fake = await fakeVvAgent({}, { onTurn: (turn) => turn.complete("Hi", { inputTokens: 3, outputTokens: 2 }) });
  onTestFinished(() => fake.close());
  const host = await createCodexHost(fake.options);
  onTestFinished(() => host.close());
  const result = await ai7.generateText({ model: host("alpha"), prompt: "Go" });
  expect(result).toMatchObject({ text: "Hi", usage: { totalTokens: 5 } });
  await ai7.generateText({ model: host("alpha"), messages: [user("Go"), assistant("Hi"), user("More")] });
  expect(JSON.stringify(fake.paramsOf("turn/start")[1])).not.toContain("Go");
});

test("bad options, keys, settings and prompts are refused by name", async () => {
  const { host } = await provide([]);
  await expect(createCodexHost({ toolResultMs: -1 })).rejects.toThrow("toolResultMs");
  await expect(createCodexHost({ conversation: 1 })).rejects.toThrow("conversation");
  expect(() => host("")).toThrow("a key must be");
  expect(() => host("alpha", { temperature: 1 })).toThrow("temperature");
  const messages = [user("Go"), assistant("Well")];
  await expect(ai7.generateText({ model: host("alpha"), messages })).rejects.toThrow("End the messages with");
});
