import { expect, test, vi } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { lookup } from "../support/tools.js";

/** An idle key on whose thread the server has just started a turn. */
async function withOwnTurn(options = {}) {
  const setup = await onFake(options);
  const { turn, server } = await setup.start();
  server.complete();
  await turn.result();
  const own = setup.fake.turn(server.threadId, "own");
  own.notify("turn/started", { turn: { id: "own" } });
  await setup.roundTrip();
  return { ...setup, own };
}

test("a turn that the real server starts for a goal goes to onTurn, and keeps the key busy", async () => {
  const [handed, finish] = [gate(), gate()];
  const { adapter } = await onCodex(
    [
      { toolCall: "create_goal", arguments: { objective: "Tidy up" } },
      "started",
      [{ waitFor: finish.opened }, { toolCall: "update_goal", arguments: { status: "complete" } }],
      "tidied",
      "next",
    ],
    { onTurn: handed.open, builtinTools: true, config: { "features.defer_goal_tools": false } },
  );
  expect((await adapter.run("alpha", "go")).text).toBe("started");
  const turn = await handed.opened;
  expect(adapter.activeTurn("alpha")).toBe(turn);
  await expect(adapter.run("alpha", "now")).rejects.toMatchObject({ kind: "Busy" });
  const queued = adapter.run("alpha", "later", { whenBusy: "queue" });
  finish.open();
  expect((await turn.result()).text).toBe("tidied");
  expect((await queued).text).toBe("next");
});

test.each([
  ["no onTurn", undefined],
  ["an onTurn that throws", () => Promise.reject(new Error("no"))],
])("with %s, the server's turn has its tool calls answered as failed, and frees the key", async (_, onTurn) => {
  const { own, start } = await withOwnTurn({ tools: [lookup], onTurn });
  expect((await own.callTool("lookup")).result.success).toBe(false);
  own.complete();
  expect((await start("alpha", "next", { whenBusy: "queue" })).server.input).toEqual(["next"]);
});

test("the stop button reaches a turn that the server started", async () => {
  const onTurn = vi.fn();
  const { adapter } = await withOwnTurn({ onTurn });
  await adapter.interrupt("alpha");
  expect(await onTurn.mock.calls[0][0].result()).toMatchObject({ status: "interrupted", turnId: "own" });
});

test("a turn that the server starts in the same breath as it ends ours is kept apart from it", async () => {
  const handed = gate();
  const { adapter, fake, start } = await onFake({ onTurn: handed.open });
  const { turn, server } = await start();
  const { threadId } = server;
  const messages = [
    { method: "turn/completed", params: { threadId, turn: { id: turn.id, status: "completed" } } },
    { method: "turn/started", params: { threadId, turn: { id: "own" } } },
    { method: "item/agentMessage/delta", params: { threadId, turnId: "own", delta: "more" } },
  ];
  await fake.write(messages.map((message) => `${JSON.stringify(message)}\n`).join(""));
  expect((await turn.result()).text).toBe("");
  expect(adapter.activeTurn("alpha").id).toBe("own");
  fake.turn(threadId, "own").complete();
  expect((await (await handed.opened).result()).text).toBe("more");
});
