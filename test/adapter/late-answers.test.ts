import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { writing } from "../support/mortal.js";
import { onCodex } from "../support/open.js";

const asking = { toolCall: "request_user_input_async", arguments: { questions: [{ title: "Colour?" }] } };

test("an answer outlasts a failing store, and one that is too long stays in the inbox's list", async () => {
  const session = await memoryStore().open();
  const failed = gate();
  let failures = 2;
  async function write(changes) {
    if (!writing("put", "inbox")(changes) || failures-- <= 0) return session.write(changes);
    failed.open();
    throw new Error("the disk is full");
  }
  const answers = { alpha: gate(), beta: gate() };
  const script = ({ lastUserText, lastToolOutput }) => (lastUserText === "go" && !lastToolOutput ? asking : "ok");
  const options = {
    builtinTools: true,
    onUserInput: ({ key }) => answers[key].opened,
    store: { open: async () => ({ ...session, write }) },
    limits: { maxInputBytes: 1000 },
  };
  const { adapter, model } = await onCodex(script, options, { stock: true });
  await adapter.run("alpha", "go");
  answers.alpha.open({ q1: "blue" });
  await failed.opened;
  await expect.poll(() => adapter.inbox("alpha").size().catch(String), { timeout: 5000 }).toBe(1);
  await adapter.run("alpha", "and?");
  expect(model.requests.at(-1).lastUserText).toContain("My answer: blue");

  await adapter.run("beta", "go");
  answers.beta.open({ q1: "long".repeat(500) });
  const refused = [{ refused: expect.stringContaining("maxInputBytes") }];
  await expect.poll(() => adapter.inbox("beta").list(), { timeout: 5000 }).toMatchObject(refused);
  expect((await adapter.run("beta", "and?")).warnings).toMatchObject([{ code: "entrySetAside" }]);
  expect(await adapter.inbox("beta").list()).toMatchObject(refused);
});
