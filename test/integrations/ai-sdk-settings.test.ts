import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { effortOf, toolsIn } from "../support/requests.js";
import { ask, copies, lookup, provide, user, VERSIONS } from "./ai-sdk-support.js";

describe.each(VERSIONS)("%s", (_, ai) => {
  const stopWhen = ai.stepCountIs(9);

  test("a provider registry gives a key's model, and says what there is none of", async () => {
    const { host } = await provide(["Hi", "Again"]);
    const registry = ai.createProviderRegistry({ codex: host });
    expect((await ai.generateText({ model: registry.languageModel("codex:a:b"), prompt: "Go" })).text).toBe("Hi");
    const model = ai.customProvider({ fallbackProvider: host }).languageModel("a:b");
    expect(await ai.streamText({ model, prompt: "Go" }).text).toBe("Again");
    expect((await host.adapter.history("a:b")).turns).toHaveLength(2);
    expect(() => registry.embeddingModel("codex:a")).toThrow("no embedding models");
    expect(() => registry.imageModel("codex:a")).toThrow("no image models");
  });

  test.each([
    ["generateText", "migrate"],
    ["streamText", "migrate"],
    ["streamText", "keep"],
  ])('%s with toolChoice "none" runs no tool of any kind, under %s', async (method, onSettingsChange) => {
    const execute = vi.fn(() => "ran");
    const own = { name: "own", description: "", inputSchema: { type: "object" }, execute };
    const command = { toolCall: "exec_command", arguments: { cmd: "echo ran$((1+1))", login: false } };
    const script = ["Hi", [ask("a"), { toolCall: "own", arguments: {} }, command], "Without", ask("b"), "With"];
    const { host, model } = await provide(script, { tools: [own], builtinTools: true, onSettingsChange });
    const options = { model: host("alpha", { messages: "new" }), prompt: "Go", tools: lookup(execute), stopWhen };
    await ai.generateText(options);
    const result = await ai[method]({ ...options, toolChoice: "none" });
    expect([await result.text, await result.finishReason, await result.warnings]).toEqual(["Without", "stop", []]);
    expect(execute).not.toHaveBeenCalled();
    expect(copies(model, "ran2")).toBe(0);
    if (onSettingsChange === "migrate") expect(toolsIn(model.requests[1])).toEqual([]);
    expect((await ai.generateText(options)).text).toBe("With");
    expect(execute).toHaveBeenCalledOnce();
  });

  test('toolChoice "none" for a later step takes the tools away and keeps their results', async () => {
    const { host, model } = await provide([ask("a"), "Done"]);
    const prepareStep = ({ stepNumber }) => (stepNumber > 0 ? { toolChoice: "none" } : {});
    const options = { model: host("alpha"), prompt: "Go", tools: lookup(() => "R-one"), stopWhen, prepareStep };
    expect((await ai.generateText(options)).text).toBe("Done");
    expect([toolsIn(model.requests[1]), copies(model, "R-one")]).toEqual([[], 1]);
  });

  test.each([4, 0])("%i reasoning tokens are told from the text's", async (count) => {
    const { host } = await provide([
      ["Hi", { usage: { inputTokens: 9, outputTokens: 7, reasoningOutputTokens: count } }],
    ]);
    const { usage } = await ai.generateText({ model: host("alpha"), prompt: "Go" });
    expect(usage.outputTokenDetails).toEqual({ reasoningTokens: count, textTokens: 7 - count });
  });

  test("an output's name and description reach the model, with a schema or without", async () => {
    const { host, model } = await provide(() => '{"risk":"low"}');
    const options = { model: host("alpha"), prompt: "Go" };
    const schema = z.object({ risk: z.string() }).describe("D-own");
    await ai.generateObject({ ...options, schema, schemaName: "Verdict", schemaDescription: "D-given" });
    expect(model.requests[0].body.text.format.schema).toMatchObject({
      title: "Verdict",
      description: "D-given\nD-own",
    });
    await ai.generateText({ ...options, output: ai.Output.json({ name: "Verdict", description: "D-given" }) });
    expect(model.requests[1].lastUserText).toMatch(/JSON.*Verdict.*D-given/s);
  });

  test("providerOptions are applied, warned of or refused", async () => {
    const { host, model } = await provide(["Hi"]);
    const options = {
      model: host("alpha", { reasoningEffort: "low" }),
      messages: [user([{ type: "text", text: "Go", providerOptions: { onPart: { a: 1 } } }])],
      tools: lookup(undefined, { providerOptions: { onTool: { a: 1 } } }),
    };
    const providerOptions = { "codex-host": { reasoningEffort: "high", speed: 1 }, openai: { store: true } };
    const { warnings } = await ai.generateText({ ...options, providerOptions });
    expect(effortOf(model.requests[0])).toBe("high");
    expect(warnings).toEqual(
      ["codex-host.speed", "openai", "onPart", "onTool"].map((name) => ({
        type: "unsupported",
        feature: `providerOptions.${name}`,
      })),
    );
    const bad = ai.generateText({ ...options, providerOptions: { "codex-host": { messages: "some" } } });
    await expect(bad).rejects.toThrow("messages");
  });
});
