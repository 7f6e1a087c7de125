import { expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { onCodex } from "../support/open.js";

test("a delete names a thread that the first release closed, if a remembered turn still does", async () => {
  const [store, warn] = [memoryStore(), vi.fn()];
  // That release stored neither closed threads nor the hash of a turn's input.
  const asReleased = (change) =>
    change.kind === "closed" ? [] : { ...change, value: change.value?.replace(/,"inputHash":"[^"]*"/, "") };
  const open = async () => {
    const session = await store.open();
    return { ...session, write: (changes) => session.write(changes.flatMap(asReleased)) };
  };
  const { adapter } = await onCodex(() => "ok", { store: { open }, logger: { warn } });
  const { threadId } = await adapter.run("alpha", "one", { idempotencyKey: "1" });
  await adapter.closeConversation("alpha");
  await adapter.run("alpha", "two", { idempotencyKey: "2" });
  await adapter.deleteConversation("alpha");
  expect(warn.mock.calls.filter(([{ code }]) => code === "threadLeft")).toMatchObject([
    [{ threadId }, expect.stringContaining("attach")],
  ]);

  await adapter.attach("old", threadId);
  await adapter.deleteConversation("old");
  await expect(adapter.attach("old", threadId)).rejects.toMatchObject({ code: "threadMissing" });
});
