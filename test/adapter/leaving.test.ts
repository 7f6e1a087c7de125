import { expect, test } from "vitest";
import { onCodex, onFake } from "../support/open.js";
import { answersTo } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

test("leaving the loop sends one interrupt and refuses the open calls, with no turn/started", async () => {
  const { fake, start, roundTrip } = await onFake({ tools: [lookup] });
  const { turn, server } = await start();
  const calls = [server.callTool("lookup"), server.callTool("lookup")];
  for await (const event of turn) if (event.type === "toolCall") break;

  expect(await Promise.all(calls)).toMatchObject([{ result: { success: false } }, { result: { success: false } }]);
  expect((await turn.result()).status).toBe("interrupted");
  await roundTrip();
  expect(fake.paramsOf("turn/interrupt")).toEqual([{ threadId: "thread-1", turnId: "turn-1" }]);
  expect([answersTo(fake, 0).length, answersTo(fake, 1).length]).toEqual([1, 1]);
});

test("a turn that is left at once stops on the real binary, and its key goes on", async () => {
  const { adapter } = await onCodex(({ lastUserText }) => (lastUserText === "again" ? "back" : { stall: true }), {
    timeouts: { interruptMs: 600_000 },
  });
  for (const key of ["alpha", "beta", "gamma"]) {
    const turn = await adapter.startTurn(key, "go");
    await turn[Symbol.asyncIterator]().return();
    expect((await turn.result()).status).toBe("interrupted");
    expect((await adapter.run(key, "again")).text).toBe("back");
  }
});

test("an interrupt that is refused for coming before turn/started is sent again", async () => {
  let count = 0;
  function tooEarly(request, fake) {
    if (count++ > 0) return request.proceed();
    request.refuse(-32600, "no active turn to interrupt");
    fake.notify("turn/started", { threadId: request.params.threadId, turn: { id: request.params.turnId } });
  }
  const { fake, start } = await onFake({ timeouts: { interruptMs: 600_000 } }, { "turn/interrupt": tooEarly });
  const { turn } = await start();
  await turn[Symbol.asyncDispose]();
  expect((await turn.result()).status).toBe("interrupted");
  expect(fake.paramsOf("turn/interrupt")).toHaveLength(2);
});

test("a key can start its next turn straight after a loop was left at a tool call", async () => {
  const { adapter } = await onCodex(
    ({ lastUserText }) => (lastUserText === "again" ? "back" : { toolCall: "lookup" }),
    {
      tools: [lookup],
    },
  );
  for await (const event of await adapter.startTurn("alpha", "go")) if (event.type === "toolCall") break;
  expect((await adapter.run("alpha", "again")).text).toBe("back");
});

test("return works while next is waiting", async () => {
  const { fake, start } = await onFake();
  const { turn } = await start();
  const events = turn[Symbol.asyncIterator]();
  const waiting = events.next();
  await events.return();
  expect((await waiting).done).toBe(true);
  expect((await fake.next("turn/interrupt")).params.turnId).toBe(turn.id);
});

test("leaving a turn that has already ended sends no interrupt", async () => {
  const { fake, start, roundTrip } = await onFake();
  const { turn, server } = await start();
  server.text("all of it");
  server.complete();
  await roundTrip();
  for await (const _ of turn) break;
  await turn.interrupt();
  await roundTrip();
  expect(fake.paramsOf("turn/interrupt")).toEqual([]);
});

test("an aborted signal interrupts the turn and rejects with Interrupted", async () => {
  const { fake, start } = await onFake();
  const controller = new AbortController();
  const { turn } = await start("alpha", "go", { signal: controller.signal });
  controller.abort();
  await expect(turn.result()).rejects.toMatchObject({ kind: "Interrupted" });
  expect((await fake.next("turn/interrupt")).params.turnId).toBe(turn.id);
});
