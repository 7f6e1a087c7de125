import { expect, test } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

const queue = { whenBusy: "queue" };

test("queued turns run in order, and one that fails does not hold up the rest", async () => {
  const { adapter, model } = await onCodex(({ lastUserText }) => (lastUserText === "b" ? { httpError: 400 } : "ok"));
  const outcomes = await Promise.allSettled(["a", "b", "c", "d"].map((text) => adapter.run("alpha", text, queue)));
  expect(outcomes.map(({ status }) => status)).toEqual(["fulfilled", "rejected", "fulfilled", "fulfilled"]);
  expect(model.requests.map(({ lastUserText }) => lastUserText)).toEqual(["a", "b", "c", "d"]);
});

test("a turn aborted while it waits is rejected at once, gives up its place and is never sent", async () => {
  const { adapter, fake, start } = await onFake({ limits: { maxQueuedTurns: 1 } });
  const { server } = await start();
  const controller = new AbortController();
  const dropped = failureOf(adapter.run("alpha", "dropped", { ...queue, signal: controller.signal }));
  await expect(adapter.run("alpha", "over", queue)).rejects.toMatchObject({ kind: "LimitExceeded", retryable: true });
  controller.abort("changed my mind");
  expect(await dropped).toMatchObject({ kind: "Interrupted", cause: "changed my mind" });

  const kept = start("alpha", "kept", queue);
  server.complete();
  expect((await kept).server.input).toEqual(["kept"]);
  expect(fake.paramsOf("turn/interrupt")).toEqual([]);
});

test("a signal that is already aborted starts nothing", async () => {
  const { adapter, fake, roundTrip } = await onFake();
  await expect(adapter.run("alpha", "go", { signal: AbortSignal.abort() })).rejects.toMatchObject({
    kind: "Interrupted",
  });
  await roundTrip();
  expect(fake.paramsOf("thread/start")).toEqual([]);
});

test("interrupting a key stops its turn, drops its queue and its jobs, and spares other keys", async () => {
  const running = gate();
  const finish = gate();
  const execute = (_, { signal }) =>
    new Promise((resolve) => {
      running.open(signal);
      signal.addEventListener("abort", () => resolve("<late>"));
    });
  const { adapter, model } = await onCodex(
    ({ lastUserText, lastToolOutput }) => {
      if (lastUserText === "go") return lastToolOutput ? { stall: true } : { toolCall: "lookup" };
      return [{ waitFor: finish.opened }, "ok"];
    },
    { tools: [{ ...lookup, execute, background: true, wake: true }] },
  );
  const turn = await adapter.startTurn("alpha", "go");
  const queued = failureOf(adapter.run("alpha", "<queued>", queue));
  const other = await adapter.startTurn("beta", "other");
  const signal = await running.opened;

  await adapter.interrupt("alpha");
  expect((await turn.result()).status).toBe("interrupted");
  expect((await queued).kind).toBe("Interrupted");
  expect(signal.aborted).toBe(true);
  finish.open();
  expect((await other.result()).status).toBe("completed");
  await adapter.run("alpha", "again");
  expect(JSON.stringify(model.requests.at(-1).body.input)).not.toMatch(/<late>|<queued>/);
});

test("interrupting a key catches a turn that is still being prepared, and is harmless on an idle key", async () => {
  const { adapter, fake, start } = await onFake();
  await adapter.interrupt("alpha");
  const early = failureOf(adapter.run("alpha", "early"));
  await adapter.interrupt("alpha");
  expect((await early).kind).toBe("Interrupted");
  expect((await start("alpha", "later")).server.input).toEqual(["later"]);
  expect(fake.paramsOf("turn/start")).toHaveLength(1);
});

test("under maxConcurrentTurns, a key with a long queue takes turns with the others", async () => {
  const { adapter, model } = await onCodex(() => "ok", { limits: { maxConcurrentTurns: 1 } });
  await Promise.all(["a1", "a2", "a3", "b1", "b2", "c1"].map((text) => adapter.run(text[0], text, queue)));
  expect(model.requests.map(({ lastUserText }) => lastUserText)).toEqual(["a1", "b1", "c1", "a2", "b2", "a3"]);
});

test("a place under maxConcurrentTurns is freed by a failure, and not taken by a turn that gave up", async () => {
  const { adapter, fake, start, roundTrip } = await onFake({ limits: { maxConcurrentTurns: 2 } });
  const first = await start("a");
  await start("b");
  const controller = new AbortController();
  const gaveUp = failureOf(adapter.run("c", "c", { signal: controller.signal }));
  await roundTrip();
  const waiting = start("d", "d");
  await roundTrip();
  expect(fake.paramsOf("thread/start")).toHaveLength(2);
  controller.abort();
  expect((await gaveUp).kind).toBe("Interrupted");
  first.server.complete("failed");
  expect((await waiting).server.input).toEqual(["d"]);
});
