// What a turn leaves behind when its host or its server dies under it.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { openMortal } from "../support/mortal.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";

const DENIED = `await tools.exec_command({ cmd: "echo x >> log; echo x > .git/no", login: false });`;
const FOR_EVER = "await new Promise((resolve) => setTimeout(resolve, 1e6));";

/** A store so slow that the write of a turn's id is still on its way when the host dies. */
function withoutTurnIds(store) {
  const namesTurn = ({ op, kind, value }) => op === "put" && kind === "turn" && value.includes('"turnId"');
  return {
    async open() {
      const session = await store.open();
      return { ...session, write: async (changes) => changes.some(namesTurn) || session.write(changes) };
    },
  };
}

test.for([true, false])(
  "a command that was denied at once counts as run if its host dies before the cell ends, with the turn's id stored: %s",
  async (isNamed) => {
    const cwd = scratch({ ".git/config": "" });
    const codex = await startCodex(({ lastUserText }) => (lastUserText === "go" ? { cell: DENIED + FOR_EVER } : "ok"));
    const options = { ...codex.options, cwd, sandbox: "workspace-write", store: memoryStore() };
    const { adapter, die } = await openMortal(isNamed ? options : { ...options, store: withoutTurnIds(options.store) });
    adapter.run("alpha", "go", { idempotencyKey: "once" }).catch(() => {});
    await vi.waitUntil(() => existsSync(join(cwd, "log")), 20_000);
    await die();

    const next = await open(options);
    const repeat = next
      .startTurn("alpha", "go", { idempotencyKey: "once" })
      .then(async (turn) => turn.interrupt().then(() => turn.result()));
    await expect(repeat).rejects.toMatchObject({ code: "cutOff" });
    expect((await next.history("alpha")).turns[0].items).toMatchObject([{ role: "user" }, { type: "command" }]);
    expect(readFileSync(join(cwd, "log"), "utf8")).toBe("x\n");
  },
);

test("so does one whose cell then throws, or whose response is cut short", async () => {
  const cwd = scratch({ ".git/config": "" });
  const refused = { raw: { type: "response.failed", response: { error: { code: "invalid_prompt", message: "No" } } } };
  const { adapter } = await onCodex(
    ({ lastUserText, lastToolOutput }) => {
      if (lastUserText === "cut") return [{ cell: DENIED }, refused];
      return lastToolOutput === undefined ? { cell: `${DENIED} throw new Error("oops");` } : refused;
    },
    { cwd, sandbox: "workspace-write" },
  );
  for (const key of ["throws", "cut"]) {
    const run = () => adapter.run(key, key, { idempotencyKey: "once" });
    await expect(run()).rejects.toThrow("No");
    await expect.soft(run()).rejects.toThrow("not run again");
  }
});
