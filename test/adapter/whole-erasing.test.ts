import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { openMortal, writing } from "../support/mortal.js";
import { open, startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";

test("a host that dies in a close or a delete leaves the checkpoints with their conversation, or neither", async () => {
  const codex = await startCodex(() => "ok");
  const options = { ...codex.options, store: memoryStore(), cwd: scratch({ "a.txt": "one" }), checkpoints: true };
  const folder = join(codex.options.env.CODEX_HOME, "codex-host", "checkpoints");
  for (const method of ["closeConversation", "deleteConversation"]) {
    const { adapter, died } = await openMortal(options, writing("trim", "conversation"));
    expect(
      method === "closeConversation" ? (await adapter.run("alpha", "go")).changes : await adapter.changes("alpha"),
    ).toEqual([]);
    await Promise.all([adapter[method]("alpha").catch(() => {}), died]);
    expect(readdirSync(folder)).toHaveLength(1);
  }
  // This one dies just after the write that erases the key, as far as its folders can tell.
  const session = await options.store.open();
  const kept = join(folder, readdirSync(folder)[0]);
  let wasThere;
  async function write(changes) {
    await session.write(changes);
    if (!writing("trim", "conversation")(changes)) return;
    wasThere ??= existsSync(kept);
    await session.close();
    throw new Error("the host is dead");
  }
  const last = await open({ ...options, store: { open: async () => ({ ...session, write }) } });
  await expect(last.deleteConversation("alpha")).rejects.toMatchObject({ kind: "Store" });
  await last.close();
  await open(options);
  await expect.poll(() => [wasThere, readdirSync(folder)]).toEqual([true, []]);
});
