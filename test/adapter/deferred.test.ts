import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { killChild } from "../support/child.js";
import { deferring, pending } from "../support/deferring.js";
import { gate } from "../support/gate.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { nextEvent } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";

/** A model that appends to a file until it is refused, or has done so `times` times since the user last spoke. */
async function setUp({ again = "echo x >> log", times = 1 } = {}) {
  const cwd = scratch();
  let left = 0;
  let heard = "";
  const codex = await startCodex(({ lastUserText, lastToolOutput }) => {
    // A note of ours comes as a tool's output does.
    const isNote = lastToolOutput?.includes("<approval_decision>");
    if (isNote || lastToolOutput === undefined) {
      heard = lastToolOutput ?? lastUserText;
      left = /declined|nothing/.test(heard) ? 0 : isNote ? times : 1;
    }
    return left-- > 0 ? shell(heard.includes("<approval_decision>") ? again : "echo x >> log") : `done after: ${heard}`;
  });
  const store = memoryStore();
  const asked = [];
  const woken = gate();
  const start = () =>
    open({
      ...{ ...codex.options, cwd, store, sandbox: "workspace-write", approvalPolicy: "untrusted" },
      onApproval: (request) => asked.push(request) && "defer",
      onTurn: (turn) => woken.open({ turn }),
    });
  const adapter = await start();
  const turn = await adapter.startTurn("alpha", "go");
  const events = turn[Symbol.asyncIterator]();
  const { request } = await nextEvent(events, "approval");
  expect(await adapter.pendingApprovals("alpha")).toEqual([request]);
  const log = () => (existsSync(join(cwd, "log")) ? readFileSync(join(cwd, "log"), "utf8") : "");
  return { adapter, start, turn, events, request, asked, log, codex, woken: woken.opened.then(({ turn }) => turn) };
}

test("of many deciders on two adapters exactly one wins, and the turn goes on", async () => {
  const { adapter, start, events, request, log } = await setUp();
  const other = await start();
  expect(await other.pendingApprovals()).toEqual([request]);
  expect(await other.pendingApprovals("beta")).toEqual([]);
  const won = await Promise.all([other, other, adapter, other].map((it) => it.decide(request.id, "accept")));
  expect(won.filter(Boolean)).toHaveLength(1);
  expect(await nextEvent(events, "decision")).toMatchObject({ requestId: request.id, decision: "accept" });
  await nextEvent(events, "done");
  expect([log(), await other.pendingApprovals(), await other.decide(request.id, "decline")]).toEqual([
    "x\n",
    [],
    false,
  ]);
});

test("a decline from another adapter reaches the model with its reason", async () => {
  const { start, events, request, log, codex } = await setUp();
  const other = await start();
  await expect(other.decide(request.id, "yes")).rejects.toMatchObject({ kind: "InvalidArgument" });
  expect(await other.decide(request.id, { decision: "decline", reason: "not now" })).toBe(true);
  await nextEvent(events, "done");
  expect([log(), JSON.stringify(codex.model.requests.at(-1).body.input).includes("not now")]).toEqual(["", true]);
});

test.for(["the child died", "the host closed"])("after %s it is pending, and accepting runs it once", async (how) => {
  const { adapter, start, turn, request, asked, log, woken } = await setUp({ times: 2 });
  await (how === "the child died" ? killChild(adapter) : adapter.close());
  await expect(turn.result()).rejects.toThrow();
  const next = how === "the child died" ? adapter : await start();
  expect(await next.pendingApprovals()).toEqual([request]);
  expect(await next.decide(request.id, "accept")).toBe(true);
  expect(await next.decide(request.id, "accept")).toBe(false);

  // The second time that the model wants the same, it must ask.
  const second = await nextEvent((await woken)[Symbol.asyncIterator](), "approval");
  expect([log(), asked.length, second.request.id === request.id]).toEqual(["x\n", 2, false]);
});

test("a changed action asks anew, and the grant ends with the turn that was told", async () => {
  const { adapter, request, log, woken, turn } = await setUp({ again: "echo y >> log" });
  await killChild(adapter);
  await turn.result().catch(() => {});
  await adapter.decide(request.id, "accept");
  const events = (await woken)[Symbol.asyncIterator]();
  await adapter.decide((await nextEvent(events, "approval")).request.id, "decline");
  await nextEvent(events, "done");
  await nextEvent((await adapter.startTurn("alpha", "go"))[Symbol.asyncIterator](), "approval");
  expect(log()).toBe("");
});

test("a retry that asks for the same gets the same request, and not a second one", async () => {
  const { adapter, start, request, log } = await setUp();
  await adapter.close();
  const next = await start();
  const events = (await next.startTurn("alpha", "go"))[Symbol.asyncIterator]();
  expect((await nextEvent(events, "approval")).request.id).toBe(request.id);
  expect(await next.pendingApprovals()).toHaveLength(1);
  await next.decide(request.id, "accept");
  await nextEvent(events, "done");
  expect([log(), await next.inbox("alpha").size()]).toEqual(["x\n", 0]);
});

test("a late decline is told to the model, in the next turn if it may wake none", async () => {
  const { adapter, start, request, codex } = await setUp();
  await adapter.close();
  const next = await start();
  await next.decide(request.id, { decision: "decline", reason: "too late" }, { wake: false });
  expect(codex.model.requests).toHaveLength(1);
  await next.run("alpha", "nothing more");
  expect(JSON.stringify(codex.model.requests[1].body.input)).toMatch(/echo x >> log.*declined: too late/s);
  const said = (await next.history("alpha")).turns.flatMap(({ items }) => items.filter(({ role }) => role === "user"));
  expect(said.map(({ text }) => text)).toEqual(["go", "nothing more"]);
});

test.for([
  ["stopping its turn", false, (adapter) => adapter.activeTurn("alpha").interrupt()],
  ["the stop button, after a restart", true, (adapter) => adapter.interrupt("alpha")],
  ["closing the conversation", true, (adapter) => adapter.closeConversation("alpha")],
  ["deleting it", true, (adapter) => adapter.deleteConversation("alpha")],
])("%s withdraws it", async ([, restarts, withdraw]) => {
  const { adapter, start, request } = await setUp();
  if (restarts) await adapter.close();
  const next = restarts ? await start() : adapter;
  await withdraw(next);
  expect([await next.pendingApprovals(), await next.decide(request.id, "accept")]).toEqual([[], false]);
});

test("an isolated key's request outlives its child too", async () => {
  const { adapter } = await onCodex([shell("touch made")], { cwd: scratch(), isolation: true, ...deferring });
  const result = adapter.run("alpha", "go").catch(() => {});
  const request = await pending(adapter);
  await killChild(adapter);
  await result;
  expect(await adapter.pendingApprovals()).toEqual([request]);
});

test("a job's request outlives its turn", async () => {
  const [end, allowed] = [gate(), gate()];
  const execute = async (_, call) => allowed.open(await call.requestPermission("pay"));
  const tools = [{ name: "work", description: "Works", inputSchema: { type: "object" }, background: true, execute }];
  const script = [{ toolCall: "work", arguments: {} }, [{ waitFor: end.opened }, "done"]];
  const { adapter } = await onCodex(script, { ...deferring, tools });
  const result = adapter.run("alpha", "go");
  const { id } = await pending(adapter);
  end.open();
  await result;
  expect([await adapter.decide(id, "accept"), await allowed.opened]).toEqual([true, true]);
});

test("an adapter that waits to repeat the turn can decide for it", async () => {
  const codex = await startCodex([shell("touch a"), shell("touch b"), "done"]);
  const options = { ...codex.options, cwd: scratch(), store: memoryStore(), ...deferring };
  const [owner, other] = [await open(options), await open(options)];
  void owner.run("alpha", "go", { idempotencyKey: "once" });
  await pending(owner);
  const repeat = other.run("alpha", "go", { idempotencyKey: "once" });
  for (let round = 0; round < 2; round++) expect(await other.decide((await pending(other)).id, "accept")).toBe(true);
  expect((await repeat).text).toBe("done");
});

test("a request that was deferred is kept, though the host closes the moment it hears of it", async () => {
  const codex = await startCodex(() => shell("echo x >> log"));
  const options = { ...codex.options, ...deferring, cwd: scratch(), store: memoryStore() };
  const adapter = await open(options);
  const watching = adapter.watch("alpha");
  adapter.run("alpha", "go").catch(() => {});
  let request;
  for await (const { event } of watching) {
    if (event.type !== "approval") continue;
    request = event.request;
    await adapter.close();
  }
  expect(await (await open(options)).pendingApprovals()).toEqual([request]);
});
