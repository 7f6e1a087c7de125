import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { losable, openMortal } from "../support/mortal.js";
import { open, startCodex } from "../support/open.js";

test("an entry whose owner dies before it can start its turn starts one in another process", async () => {
  const codex = await startCodex(({ lastUserText }) => (lastUserText === "hold" ? { stall: true } : lastUserText));
  const options = { ...codex.options, store: memoryStore() };
  const woken = gate();
  await open({ ...options, onTurn: (turn) => woken.open(turn.result()) });
  const session = await options.store.open();
  let isKilled = false;
  // A host that is killed tells nobody.
  const store = { open: async () => ({ ...session, notify: async (topic) => isKilled || session.notify(topic) }) };
  const { adapter, die } = await openMortal({ ...options, store, limits: { maxConcurrentTurns: 1 } });
  await adapter.startTurn("busy", "hold");
  await adapter.inbox("alpha").add("wake up", { deliver: "wake" });
  isKilled = true;
  await die();
  expect((await woken.opened).text).toBe("wake up");
});

test("so does one whose owner had been taken for dead before, in an outage of the store", async () => {
  const codex = await startCodex(({ lastUserText }) => (lastUserText === "hold" ? { stall: true } : lastUserText));
  const options = { ...codex.options, store: memoryStore() };
  const [first, woken] = [gate(), gate()];
  await open({ ...options, onTurn: (turn) => woken.open(turn.result()) });
  const session = await options.store.open();
  let isKilled = false;
  const notify = async (topic) => isKilled || session.notify(topic);
  const { store, lose } = losable({ ...session, notify });
  const onTurn = (turn) => first.open(turn.result());
  const { adapter, die } = await openMortal({ ...options, store, onTurn, limits: { maxConcurrentTurns: 1 } });
  await adapter.inbox("first").add("before", { deliver: "wake" });
  await first.opened;
  const [row] = await session.list("waker");
  lose();
  await expect.poll(() => session.list("waker")).not.toContainEqual(row);
  await adapter.startTurn("busy", "hold");
  await adapter.inbox("alpha").add("wake up", { deliver: "wake" });
  isKilled = true;
  await die();
  expect((await woken.opened).text).toBe("wake up");
});
