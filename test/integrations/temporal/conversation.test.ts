import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { DefaultLogger, Runtime, Worker } from "@temporalio/worker";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { memoryStore } from "../../../src/index.js";
import { startWorker, temporalConversation } from "../../../src/integrations/temporal/index.js";
import { gate } from "../../support/gate.js";
import { failureOf } from "../../support/outcomes.js";
import { eventually, HAS_SERVERS, notesIn, saidIn, startFleet, textOf, upTo } from "./fleet.js";

test.each([
  [{ taskQueue: "", adapter: { store: memoryStore() } }, "`taskQueue`"],
  [{ taskQueue: "q", adapter: {} }, "the store that the fleet shares"],
  [{ taskQueue: "q", adapter: { store: memoryStore(), onTurn() {} } }, "turns come from workflows"],
  [{ taskQueue: "q", adapter: { store: memoryStore(), connect: { url: "unix:///unused" } } }, "Leave `connect` out"],
  [{ taskQueue: "q", adapter: { store: memoryStore() }, failoverMs: 5 }, "`failoverMs`"],
])("startWorker names a bad option (%#)", async (options, named) => {
  const error = await failureOf(startWorker(options));
  expect(error).toMatchObject({ kind: "InvalidArgument", message: expect.stringContaining(named) });
});

test("a handle refuses bad input before anything is sent", async () => {
  const client = { workflow: { getHandle: () => ({}), signalWithStart: () => expect.unreachable("sent") } };
  expect(() => temporalConversation({}, "q", "alpha")).toThrow("needs a Client");
  expect(() => temporalConversation(client, "q", "")).toThrow("a key must be");
  const chat = temporalConversation(client, "q", "alpha");
  expect(() => temporalConversation(client, "q", "alpha", { store: "postgres://" })).toThrow("the workers' store");
  expect(() => chat.watch()).toThrow("the workers' `store`");
  expect(() => chat.watch({ after: 5 })).toThrow("`after`");
  const calls = [
    chat.send(5),
    chat.send("go", { outputSchema: z.object({}) }),
    chat.send("go", { context: () => {} }),
    chat.steer([]),
    chat.decide("id", "yes"),
  ];
  for (const call of calls.map(failureOf)) expect(await call).toMatchObject({ kind: "InvalidArgument" });
  expect(await failureOf(chat.send("x".repeat(1_000_001)))).toMatchObject({ kind: "LimitExceeded" });
});

test("the workflow replays a history that the first release made", { timeout: 120_000 }, async () => {
  const lines = readFileSync(new URL("../../../fixtures/workflow-history-1.ndjson", import.meta.url), "utf8");
  const events = lines
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  const workflowsPath = fileURLToPath(new URL("../../../src/integrations/temporal/workflow.ts", import.meta.url));
  Runtime.install({ logger: new DefaultLogger("ERROR") });
  await expect(Worker.runReplayHistory({ workflowsPath }, { events })).resolves.toBeUndefined();
});

describe.skipIf(!HAS_SERVERS)("a key's workflow", { timeout: 180_000 }, () => {
  test("runs turns in order and once each, with their options, and goes on after one that fails", async () => {
    const { on, model, launches, addWorker } = await startFleet(({ lastUserText: text, lastToolOutput }) => {
      if (text === "fail") return { httpError: 400 };
      if (text === "pay" && !lastToolOutput) return { toolCall: "pay" };
      return text === "count" ? '{"n":3}' : `re: ${text}`;
    });
    const chat = on("any\0key \ud800".repeat(200));
    expect(await chat.status()).toEqual({ pending: [], approvals: [] });
    await chat.interrupt();
    await chat.send("one", { id: "1" });
    await chat.send("one again", { id: "1" });
    await chat.send("fail", { id: "2" });
    await chat.send("pay", { id: "3", context: { user: "ann" } });
    await addWorker();

    const outputSchema = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };
    expect(await chat.run("count", { outputSchema })).toMatchObject({ status: "completed", output: { n: 3 } });
    expect(await chat.run("one again", { id: "1" })).toMatchObject({ text: "re: one" });
    expect(await failureOf(chat.result("2"))).toMatchObject({ name: "AdapterError", kind: "Server" });
    expect(await failureOf(chat.result("never sent"))).toMatchObject({ code: "unknownMessage" });
    expect(saidIn(model.requests.at(-1))).toEqual(["one", "fail", "pay", "count"]);
    expect(launches).toMatchObject([{ name: "pay", context: { user: "ann" } }]);
  });

  test("takes steers, interrupts, approval answers and cancellation", async () => {
    const held = gate();
    const { on, client, model, launches, addWorker } = await startFleet(({ lastUserText, lastToolOutput }) => {
      if (lastUserText === "slow") return [{ waitFor: held.opened }, "slow answer"];
      if (lastUserText === "endless") return { stall: true };
      if (lastUserText === "deploy") return lastToolOutput ?? { toolCall: "deploy" };
      return `re: ${lastUserText}`;
    });
    const worker = await addWorker();
    const asked = (text) => model.nextRequest(({ lastUserText }) => lastUserText === text);

    const steered = on("steered");
    const slow = await steered.send("slow");
    await asked("slow");
    await steered.steer("in French");
    await asked("in French");
    held.open();
    expect(await steered.result(slow)).toMatchObject({ text: "re: in French" });
    await steered.steer("between turns");
    expect(await steered.run("next")).toMatchObject({ text: "re: between turns\nnext" });

    const stopped = on("stopped");
    const [running, queued] = [await stopped.send("endless"), await stopped.send("dropped")];
    await asked("endless");
    const waiting = stopped.result(running, { signal: AbortSignal.abort() });
    expect(await failureOf(waiting)).toMatchObject({ kind: "Interrupted" });
    await stopped.interrupt();
    const after = await stopped.send("after");
    expect(await stopped.result(running)).toMatchObject({ status: "interrupted" });
    expect(await failureOf(stopped.result(queued))).toMatchObject({ kind: "Interrupted" });
    await stopped.result(after);
    expect(saidIn(model.requests.at(-1))).toEqual(["endless", "after"]);

    const guarded = on("guarded");
    for (const decision of ["decline", "accept"]) {
      const id = await guarded.send("deploy");
      const request = await eventually(async () => (await guarded.status()).approvals[0]);
      expect(request).toMatchObject({ type: "tool", name: "deploy", key: "guarded" });
      expect(launches).toEqual([]);
      await guarded.decide(request.id, decision);
      expect((await guarded.result(id)).text === "deploy done").toBe(decision === "accept");
      expect(await failureOf(guarded.decide(request.id, "accept"))).toMatchObject({ kind: "InvalidArgument" });
    }

    await guarded.send("deploy", { id: "elsewhere" });
    const { id: requestId } = await eventually(async () => (await guarded.status()).approvals[0]);
    await eventually(async () => (await worker.order("pendingApprovals"))[0].length > 0);
    await worker.order("decide", requestId);
    expect(await guarded.result("elsewhere")).toMatchObject({ text: "deploy done" });
    await guarded.send("deploy", { id: "stopped" });
    await eventually(async () => (await guarded.status()).approvals[0]);
    await guarded.interrupt();
    expect(await guarded.result("stopped")).toMatchObject({ status: "interrupted" });
    expect(await guarded.status()).toMatchObject({ pending: [], approvals: [] });
    expect((await worker.order("pendingApprovals"))[0]).toEqual([]);

    const cancelled = on("cancelled");
    const [cut, behind] = [await cancelled.send("endless"), await cancelled.send("dropped")];
    await asked("endless");
    const handle = client.workflow.getHandle(cancelled.workflowId);
    await handle.cancel();
    expect((await failureOf(handle.result())).cause.name).toBe("CancelledFailure");
    expect(await cancelled.result(cut)).toMatchObject({ status: "interrupted" });
    expect(await failureOf(cancelled.result(behind))).toMatchObject({ kind: "Interrupted" });
    await cancelled.run("again");
    expect(saidIn(model.requests.at(-1))).toEqual(["endless", "again"]);
  });

  test("is watched through the store, which also carries a result that is too large for Temporal", async () => {
    const held = gate();
    const large = "0123456789".repeat(250_000);
    const { on, client, taskQueue, sql, addWorker } = await startFleet(({ lastUserText }) => {
      if (lastUserText === "fail") return { httpError: 400 };
      if (lastUserText === "large") return large;
      return [{ text: "Looking. ", phase: "commentary" }, { waitFor: held.opened }, { text: "Found.", phase: "final" }];
    });
    const worker = await addWorker();
    const chat = on("alpha");
    const [begun, early] = [upTo("text", chat.watch()), upTo("done", chat.watch())];
    const id = await chat.send("look");
    const seen = await begun;
    const late = chat.watch();
    const resumed = upTo("done", chat.watch({ after: seen.at(-1).id }));
    await chat.send("fail");
    held.open();
    const whole = await early;
    expect(textOf(whole)).toBe("Looking. Found.");
    expect(whole.at(-1).event.result).toEqual(await chat.result(id));
    expect([...seen, ...(await resumed)]).toEqual(whole);
    const both = await upTo("failed", late);
    expect(both.slice(0, whole.length)).toEqual(whole);
    expect(both.at(-1).event.error).toMatchObject({ name: "AdapterError", kind: "Server" });

    expect((await chat.run("large", { id: "large" })).text === large).toBe(true);
    expect(await failureOf(temporalConversation(client, taskQueue, "alpha").result("large"))).toMatchObject({
      code: "resultInStore",
    });
    const payloads = JSON.stringify(await client.workflow.getHandle(chat.workflowId).fetchHistory());
    const decoded = [...payloads.matchAll(/"data":"([^"]*)"/g)].map(([, data]) => atob(data)).join();
    expect(decoded).toContain("Found.");
    expect(decoded).not.toMatch(/Looking|0123456789/);

    await worker.order("deleteConversation", "alpha");
    // A row lists the machine's copy of the history until that is deleted too.
    await expect
      .poll(() => sql("SELECT FROM codex_host_records WHERE kind <> 'feed'"), { timeout: 20_000 })
      .toEqual([]);
    expect(await failureOf(chat.result("large"))).toMatchObject({ code: "unknownMessage" });
  });

  test("continues as new with its queue, stays on its worker, and keeps the history out of its own", async () => {
    const { on, client, model, addWorker } = await startFleet(
      ({ lastUserText }) => [
        { text: "only in the thread", phase: "commentary" },
        { text: `re: ${lastUserText}`, phase: "final" },
      ],
      { maxHistoryEvents: 20 },
    );
    const chat = on("alpha");
    const texts = Array.from({ length: 12 }, (_, n) => `message ${n}`);
    for (const text of texts.slice(0, 6)) await chat.send(text, { id: text });
    const handle = client.workflow.getHandle(chat.workflowId);
    const first = client.workflow.getHandle(chat.workflowId, (await handle.describe()).runId);
    await Promise.all([addWorker(), addWorker()]);
    await chat.result(texts[0]);
    const { worker } = await chat.status();
    for (const text of texts.slice(6)) await chat.send(text, { id: text });

    const results = await Promise.all(texts.map((text) => chat.result(text)));
    expect(results.map(({ text }) => text)).toEqual(texts.map((text) => `re: ${text}`));
    expect(model.requests.map(({ lastUserText }) => lastUserText)).toEqual(texts);
    expect((await first.describe()).status.name).toBe("CONTINUED_AS_NEW");
    expect(await chat.status()).toEqual({ pending: [], approvals: [], worker });
    const payloads = JSON.stringify(await first.fetchHistory());
    const decoded = [...payloads.matchAll(/"data":"([^"]*)"/g)].map(([, data]) => atob(data)).join();
    expect(decoded).toContain("re: message 0");
    expect(decoded).not.toContain("only in the thread");

    // A new workflow knows nothing of the old one's worker, and any worker will do.
    for (const text of ["a", "b", "c"]) {
      await handle.terminate();
      await chat.run(text);
      expect(saidIn(model.requests.at(-1))).toEqual([...texts, ..."abc".slice(0, "abc".indexOf(text) + 1)]);
    }
  });

  test("refuses small messages past the same limit, also when they are sent all at once", async () => {
    const { on, addWorker } = await startFleet(() => ({ stall: true }), { failoverMs: 600_000 });
    await addWorker();
    const sent = await Promise.allSettled(Array.from({ length: 72 }, () => on("full").send("x".repeat(15_000))));
    const accepted = sent.flatMap(({ value }) => value ?? []);
    expect(sent.flatMap(({ reason }) => reason?.kind ?? [])).toEqual(Array(5).fill("LimitExceeded"));
    expect((await on("full").status()).pending).toEqual(accepted);
  });

  test("refuses large input past its limit, follows a turn that a job wakes, and rewinds", async () => {
    const held = gate();
    const { on, model, addWorker } = await startFleet(
      (request) => {
        const { lastUserText, lastToolOutput } = request;
        if (lastUserText === "endless") return { stall: true };
        if (lastUserText !== "start") return [{ waitFor: held.opened }, `${lastUserText.length} characters`];
        if (notesIn(request).includes("job done")) return "the job has ended";
        return lastToolOutput === undefined ? { toolCall: "job" } : "started";
      },
      // No heartbeat comes within this test, so none can carry its interrupt.
      { failoverMs: 600_000 },
    );
    const worker = await addWorker();
    const full = on("full");
    const ids = [await full.send("first"), await full.send("x".repeat(950_000))];
    const refused = await failureOf(full.send("y".repeat(950_000)));
    expect(refused).toMatchObject({ kind: "LimitExceeded", message: expect.stringContaining("1000000 bytes") });
    held.open();
    expect(await full.result(ids[1])).toMatchObject({ text: "950000 characters" });

    const chat = on("woken");
    const { turnId } = await chat.run("start");
    await worker.order("finishJob");
    const woken = await eventually(async () => (await worker.order("history", "woken"))[0].turns[1]?.id);
    expect(await eventually(() => chat.result(woken).catch(() => {}))).toMatchObject({ text: "the job has ended" });

    await worker.order("rewind", ["woken", turnId]);
    const id = await chat.send("endless");
    const request = await model.nextRequest(({ lastUserText }) => lastUserText.endsWith("endless"));
    expect(saidIn(request).join()).not.toContain("start");
    await chat.interrupt();
    expect(await chat.result(id)).toMatchObject({ status: "interrupted" });
  });
});
