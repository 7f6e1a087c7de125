import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { answersTo, eventsOf } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { patch, shell, spawn } from "../support/steps.js";

const COMMAND = "item/commandExecution/requestApproval";
const guarded = { approvalPolicy: "untrusted", sandbox: "workspace-write" };

test.each([
  ["accept", true, "completed"],
  ["decline", false, "completed"],
  ["cancel", false, "interrupted"],
])("a command answered with %s: ran is %s, and the turn is %s", async (decision, ran, status) => {
  const cwd = scratch();
  const onApproval = vi.fn(async () => decision);
  const { adapter } = await onCodex([shell("touch made"), "ok"], { ...guarded, cwd, onApproval });
  const turn = await adapter.startTurn("alpha", "go");
  const events = await eventsOf(turn);

  expect(existsSync(join(cwd, "made"))).toBe(ran);
  expect(events.at(-1).result.status).toBe(status);
  const [[request]] = onApproval.mock.calls;
  expect(request).toMatchObject({ type: "command", key: "alpha", turnId: turn.id, cwd });
  expect(request.command).toContain("touch made");
  expect(request.decisions).toContain(decision);
  expect(JSON.parse(JSON.stringify(request))).toStrictEqual(request);
  expect(events.filter(({ type }) => type === "approval" || type === "decision")).toEqual([
    { type: "approval", request },
    { type: "decision", requestId: request.id, decision },
  ]);
});

test.each([
  ["accept", ["new.txt"]],
  ["decline", ["old.txt"]],
])("a file change shows its diff and where the file moves, and %s leaves %j", async (decision, files) => {
  const cwd = scratch({ "old.txt": "one\n" });
  const onApproval = vi.fn(() => decision);
  const move = patch(["*** Update File: old.txt", "*** Move to: new.txt", "@@", "-one", "+two"]);
  const { adapter } = await onCodex([move, "ok"], { ...guarded, cwd, onApproval });
  await adapter.run("alpha", "go");
  expect(readdirSync(cwd).filter((name) => name.endsWith(".txt"))).toEqual(files);
  expect(onApproval.mock.calls[0][0].changes).toEqual([
    {
      path: join(cwd, "old.txt"),
      kind: "update",
      movedTo: join(cwd, "new.txt"),
      diff: expect.stringContaining("+two"),
    },
  ]);
});

test("two threads whose file changes share an id are each asked about their own", async () => {
  const onApproval = vi.fn(() => "decline");
  const { start } = await onFake({ onApproval });
  const turns = { alpha: await start("alpha"), beta: await start("beta") };
  for (const [path, { server }] of Object.entries(turns))
    server.notify("item/started", { item: { type: "fileChange", id: "call_0", changes: [{ path }] } });
  await turns.alpha.server.request("item/fileChange/requestApproval", { itemId: "call_0" });
  expect(onApproval.mock.calls[0][0]).toMatchObject({ key: "alpha", changes: [{ path: "alpha" }] });
});

test.each([
  ["accept", true],
  ["decline", false],
])("a request for permissions answered with %s: the next command may write is %s", async (decision, wrote) => {
  const cwd = scratch();
  const onApproval = vi.fn(() => decision);
  const ask = { toolCall: "request_permissions", arguments: { permissions: { file_system: { write: [cwd] } } } };
  const config = { "features.request_permissions_tool": true };
  const { adapter } = await onCodex([ask, shell("touch made"), "ok"], { cwd, config, onApproval });
  await adapter.run("alpha", "go");
  expect(onApproval.mock.calls[0][0]).toMatchObject({ permissions: { fileSystem: { write: [cwd] } } });
  expect(existsSync(join(cwd, "made"))).toBe(wrote);
});

test("a command's request shows all that accepting it would grant", async () => {
  const onApproval = vi.fn(() => "decline");
  const { server } = await (await onFake({ onApproval })).start();
  const permissions = { network: { enabled: true } };
  const network = { host: "example.test", protocol: "https" };
  await server.request(COMMAND, { additionalPermissions: permissions, networkApprovalContext: network });
  expect(onApproval.mock.calls[0][0]).toMatchObject({ permissions, network });
});

test.each([
  ["accept", "approved"],
  ["acceptForSession", "approved_for_session"],
  ["decline", { denied: { rejection: "declined" } }],
  ["cancel", "abort"],
])("the legacy requests reach the same handler, and %s is spelled their way", async (given, decision) => {
  const onApproval = vi.fn(() => given);
  const { fake, start } = await onFake({ onApproval });
  const conversationId = (await start()).server.threadId;
  const fileChanges = { a: { type: "update", unified_diff: "+x", move_path: "b" } };
  const answers = await Promise.all([
    fake.request("execCommandApproval", { conversationId, command: ["echo", "it's; ok"] }),
    fake.request("applyPatchApproval", { conversationId, fileChanges }),
  ]);
  expect(answers.map(({ result }) => result)).toEqual([{ decision }, { decision }]);
  expect(onApproval.mock.calls.map(([request]) => request)).toMatchObject([
    { type: "command", command: `echo 'it'\\''s; ok'` },
    { type: "fileChange", changes: [{ path: "a", kind: "update", diff: "+x", movedTo: "b" }] },
  ]);
});

test("a standing approval that is not on offer counts once", async () => {
  const { server } = await (await onFake({ onApproval: () => "acceptForSession" })).start();
  expect((await server.request(COMMAND, { availableDecisions: ["accept"] })).result.decision).toBe("accept");
});

test("cancel ends the turn even where the server has no such decision", async () => {
  const { turn, server } = await (await onFake({ onApproval: () => "cancel" })).start();
  const permissions = { network: { enabled: true } };
  const { result } = await server.request("item/permissions/requestApproval", { permissions });
  expect(result.permissions).toEqual({});
  expect((await turn.result()).status).toBe("interrupted");
});

test("a sub-agent's request goes to its parent key, with the parent turn's context", async () => {
  const cwd = scratch();
  const childDone = gate();
  const onApproval = vi.fn(() => "accept");
  const { adapter } = await onCodex(
    ({ lastUserText, lastToolOutput }) => {
      if (lastUserText === "go" && !lastToolOutput) return spawn("help");
      if (lastUserText !== "help") return [{ waitFor: childDone.opened }, "parent"];
      if (!lastToolOutput) return shell("touch made");
      childDone.open();
      return "child";
    },
    { ...guarded, cwd, onApproval },
  );
  const { text, turnId } = await adapter.run("alpha", "go", { context: "ada" });
  expect(text).toBe("parent");
  expect(onApproval.mock.calls).toMatchObject([[{ key: "alpha", turnId }, { context: "ada" }]]);
  expect(existsSync(join(cwd, "made"))).toBe(true);
});

test.each([
  ["throws", () => JSON.parse("{")],
  ["rejects", () => Promise.reject(new Error("no"))],
  ["returns true", () => true],
  ["returns nothing", () => {}],
  ["returns a list", () => ["accept"]],
])("a handler that %s has declined, and the turn goes on", async (_, handler) => {
  const { turn, server } = await (await onFake({ onApproval: handler, onUserInput: handler })).start();
  expect((await server.request(COMMAND)).result).toEqual({ decision: "decline" });
  expect((await server.request("mcpServer/elicitation/request")).result.action).toBe("decline");
  server.complete();
  expect((await turn.result()).status).toBe("completed");
});

test("a person may take a day to decide, and only their own turn waits", async () => {
  const [asked, decided] = [gate(), gate()];
  const onApproval = ({ key }) => {
    asked.open();
    return key === "beta" ? "decline" : decided.opened;
  };
  const { fake, start } = await onFake({ onApproval });
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "performance", "Date"] });
  onTestFinished(() => vi.useRealTimers());
  const slow = await start("alpha");
  const answer = slow.server.request(COMMAND);
  await asked.opened;
  await vi.advanceTimersByTimeAsync(24 * 60 * 60 * 1000);

  expect((await (await start("beta")).server.request(COMMAND)).result.decision).toBe("decline");
  decided.open("accept");
  expect((await answer).result.decision).toBe("accept");
  slow.server.complete();
  expect((await slow.turn.result()).status).toBe("completed");
  expect(fake.paramsOf("turn/interrupt")).toEqual([]);
});

test("an interrupt aborts the handler's signal, and a late accept runs nothing", async () => {
  const cwd = scratch();
  const [asked, decided] = [gate(), gate()];
  const onApproval = (_, { signal }) => {
    asked.open(signal);
    return decided.opened;
  };
  const { adapter } = await onCodex(({ lastUserText }) => (lastUserText === "go" ? shell("touch made") : "ok"), {
    ...guarded,
    cwd,
    onApproval,
  });
  const turn = await adapter.startTurn("alpha", "go");
  const signal = await asked.opened;
  await turn.interrupt();
  expect(signal.aborted).toBe(true);
  decided.open("accept");
  await adapter.run("alpha", "again");
  expect(existsSync(join(cwd, "made"))).toBe(false);
});

test("a request that the server withdraws aborts the handler's signal and gets no answer", async () => {
  const onApproval = vi.fn(() => new Promise(() => {}));
  const { fake, start, roundTrip } = await onFake({ onApproval });
  const { server } = await start();
  server.request(COMMAND, {}, 5);
  server.notify("serverRequest/resolved", { requestId: 5 });
  await roundTrip();
  await roundTrip();
  expect(onApproval.mock.calls[0][1].signal.aborted).toBe(true);
  expect(answersTo(fake, 5)).toEqual([]);
});
