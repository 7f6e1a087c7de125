import { readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { writing } from "../support/mortal.js";
import { open } from "../support/open.js";
import { scratch } from "../support/scratch.js";

const executable = fileURLToPath(new URL("least-acp-agent.mjs", import.meta.url));

/** `landing` is called before each write, which waits for it. */
async function start(landing = (_changes): unknown => undefined, options = {}) {
  const home = scratch();
  const session = await memoryStore().open();
  async function write(changes) {
    await landing(changes);
    await session.write(changes);
  }
  const adapter = await open({
    ...{ dialect: "acp", executable, sandbox: "danger-full-access", ...options },
    env: { HOME: home, CODEX_HOST_ACP_HOME: home },
    store: { open: async () => ({ ...session, write }) },
  });
  return { adapter, session, threads: join(home, "threads") };
}
const work = (execute) => ({ tools: [{ name: "work", description: "", inputSchema: { type: "object" }, execute }] });

test("a turn's input is in the store by the time that startTurn resolves", async () => {
  const { adapter, session } = await start((changes) => writing("put", "past")(changes) && new Promise(setImmediate));
  const turn = await adapter.startTurn("a", "QUESTION");
  expect(JSON.stringify(await session.list("past", "a"))).toContain("QUESTION");
  await turn.result();
});

test("a new session is told results whole while they fit, and the turn has a warning once they do not", async () => {
  const { adapter } = await start(
    undefined,
    work(() => `${"x".repeat(2500)}END`),
  );
  await adapter.run("a", "die").catch(() => {});
  const whole = await adapter.run("a", "tell");
  expect([whole.text.includes("END"), whole.warnings]).toEqual([true, undefined]);
  await adapter.run("a", `${"y".repeat(250_000)} die`).catch(() => {});
  expect((await adapter.run("a", "go")).warnings).toMatchObject([{ code: "recapShortened" }]);
});

test("a delete reaches the thread that a new session could not delete", async () => {
  const restored = gate();
  let breaks = false;
  let isBroken = false;
  const { adapter, threads } = await start(
    (changes) => {
      if (!breaks || !writing("put", "inbox")(changes)) return;
      [breaks, isBroken] = [false, true];
      renameSync(threads, `${threads}-away`);
      writeFileSync(threads, "");
    },
    {
      ...work(() => "done"),
      logger: {
        warn() {
          if (!isBroken) return;
          isBroken = false;
          rmSync(threads);
          renameSync(`${threads}-away`, threads);
          restored.open();
        },
      },
    },
  );
  await adapter.run("a", "die").catch(() => {});
  breaks = true;
  await Promise.all([adapter.run("a", "go"), restored.opened]);
  await adapter.deleteConversation("a");
  expect(readdirSync(threads)).toEqual([]);
});
