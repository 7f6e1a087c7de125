import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { open, startCodex } from "../support/open.js";

test("prepare loads a key's thread without a model call, and is harmless twice, in a turn and before a restart", async () => {
  const go = gate();
  const { options, model } = await startCodex([[{ waitFor: go.opened }, "first"], "second", "third"]);
  const store = memoryStore();
  const adapter = await open({ ...options, store });
  await Promise.all(["alpha", "alpha", "unused"].map((key) => adapter.prepare(key)));
  const [{ threadId }] = await adapter.conversations();
  expect([adapter.stats().loadedThreads, model.requests.length]).toEqual([2, 0]);

  const turn = await adapter.startTurn("alpha", "hello");
  await adapter.prepare("alpha");
  go.open();
  expect(await turn.result()).toMatchObject({ text: "first", threadId });
  await adapter.close();

  const next = await open({ ...options, store });
  const [, result] = await Promise.all([next.prepare("alpha"), next.run("alpha", "again")]);
  expect(result).toMatchObject({ text: "second", threadId });
  expect((await next.run("unused", "hello")).text).toBe("third");
});
