import { generateText } from "ai";
import { expect, onTestFinished, test, vi } from "vitest";
import { createCodexHost } from "../../src/integrations/ai-sdk/index.js";
import { startCodex } from "../support/open.js";
import { assistant, copies, numbered, provide, user } from "./ai-sdk-support.js";

test("a regenerated turn gives its inbox entries back, ahead of those that still wait", async () => {
  const { host, model } = await provide(numbered);
  const say = (...messages) => generateText({ model: host("alpha"), messages });
  const inbox = host.adapter.inbox("alpha");
  const chat = [user("Q-one"), assistant("A-1."), user("Q-two")];
  await say(chat[0]);
  await inbox.add("N-taken");
  await say(...chat);
  await inbox.add("N-waiting");
  for (const _ of [1, 2]) {
    await say(...chat);
    expect([copies(model, "N-taken"), copies(model, "N-waiting"), await inbox.size()]).toEqual([1, 1, 0]);
    expect(JSON.stringify(model.requests.at(-1).body.input)).toMatch(/N-taken.*N-waiting/);
  }
});

test("a hook that is a method of the options' class still guards the provider's tools", async () => {
  const execute = vi.fn();
  const codex = await startCodex([{ toolCall: "pay" }, "done"]);
  class Options {
    env = codex.options.env;
    tools = [{ name: "pay", description: "", inputSchema: {}, execute }];
    beforeTool() {
      return { decline: "no" };
    }
  }
  const host = await createCodexHost(new Options());
  onTestFinished(() => host.close());
  await generateText({ model: host("alpha"), prompt: "pay" });
  expect([execute.mock.calls.length, codex.model.requests[1].lastToolOutput]).toEqual([
    0,
    expect.stringContaining("denied"),
  ]);
});
