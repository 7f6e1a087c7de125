import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { nextEvent } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { shell, spawn } from "../support/steps.js";
import { lookup } from "../support/tools.js";

const stallsOnGo = ({ lastUserText }) => (lastUserText === "go" ? { stall: true } : `heard ${lastUserText}`);
const copiesOf = (text, request) => request.userTexts.join("\n").split(text).length - 1;

test("a steer reaches the model within the running turn", async () => {
  const { adapter, model } = await onCodex(stallsOnGo);
  const turn = await adapter.startTurn("alpha", "go");
  await model.nextRequest();
  await turn.steer("left");
  expect(await turn.result()).toMatchObject({ status: "completed", text: "heard left", turnId: turn.id });
  expect(await adapter.inbox("alpha").size()).toBe(0);
});

test("steers sent the moment the turn is accepted arrive in order", async () => {
  const { adapter, model } = await onCodex((request) => (request.lastUserText === "two" ? "done" : { stall: true }));
  const turn = await adapter.startTurn("alpha", "go");
  await Promise.all([turn.steer("one"), turn.steer("two")]);
  await turn.result();
  expect(model.requests.at(-1).userTexts.slice(-3)).toEqual(["go", "one", "two"]);
});

test("a steer that races the turn's end is heard once, or rejected and never heard", async () => {
  const { adapter, model } = await onCodex(() => "ok");
  for (const [round, moment] of ["text", "usage", "done", "text", "usage", "text", "usage"].entries()) {
    const turn = await adapter.startTurn("alpha", "go");
    let verdict: Promise<string>;
    for await (const { type } of turn)
      if (type === moment) verdict ??= turn.steer(`<${round}>`).catch((error) => error.code);
    const code = await verdict;
    await adapter.run("alpha", "next");
    expect([code, copiesOf(`<${round}>`, model.requests.at(-1))]).toEqual(code ? ["turnEnded", 0] : [undefined, 1]);
  }
});

test("a steer that an interrupt cuts off goes with the next turn", async () => {
  const { adapter, model } = await onCodex(
    ({ lastUserText }) => (lastUserText === "go" ? { toolCall: "lookup" } : "ok"),
    { tools: [lookup], config: { "features.instant_interrupt": false } },
  );
  const turn = await adapter.startTurn("alpha", "go");
  await nextEvent(turn[Symbol.asyncIterator](), "toolCall");
  await turn.steer("<left>");
  await turn.interrupt();
  await adapter.run("alpha", "next");
  expect(copiesOf("<left>", model.requests.at(-1))).toBe(1);
});

test("a steer that the server refuses as too late is rejected and not kept", async () => {
  const { adapter, start } = await onFake({}, { "turn/steer": ({ refuse }) => refuse(-32600, "no active turn") });
  const { turn } = await start();
  await expect(turn.steer("left")).rejects.toMatchObject({ kind: "Server", code: "turnEnded" });
  expect(await adapter.inbox("alpha").size()).toBe(0);
});

test("a steer whose reply never comes is rejected, and the turn goes on", async () => {
  const { adapter, start } = await onFake({ timeouts: { requestMs: 1000 } }, { "turn/steer"() {} });
  const { turn, server } = await start();
  await expect(turn.steer("left")).rejects.toMatchObject({ kind: "Timeout" });
  server.complete();
  expect((await turn.result()).status).toBe("completed");
  expect(await adapter.inbox("alpha").size()).toBe(0);
});

test("an empty steer is refused before it is sent", async () => {
  const { start } = await onFake();
  const { turn } = await start();
  await expect(turn.steer([])).rejects.toMatchObject({ kind: "InvalidArgument" });
});

test("an interrupt the moment the turn is accepted stops it, and one after its end is harmless", async () => {
  const { adapter } = await onCodex(stallsOnGo);
  for (let round = 0; round < 4; round++) {
    const turn = await adapter.startTurn("alpha", "go");
    await turn.interrupt();
    expect((await turn.result()).status).toBe("interrupted");
    await turn.interrupt();
  }
  const last = await adapter.startTurn("alpha", "again");
  await last.result();
  await last.interrupt();
  expect(await last.result()).toMatchObject({ status: "completed", text: "heard again" });
});

test("an interrupt that crosses the turn's end succeeds, and the answer stands", async () => {
  const crossing = ({ params, refuse }, fake) => {
    refuse(-32600, "no active turn to interrupt");
    fake.turn(params.threadId, params.turnId).complete();
  };
  const { start } = await onFake({}, { "turn/interrupt": crossing });
  const { turn } = await start();
  await turn.interrupt();
  expect((await turn.result()).status).toBe("completed");
});

test.skipIf(process.platform === "win32").each(["interrupt", "signal"])(
  "stopping a turn by %s ends the command that it started",
  async (how) => {
    const cwd = scratch({ pid: "" });
    const { adapter } = await onCodex([shell("echo $$ > pid; exec sleep 60")], {
      cwd,
      // A sandbox has process ids of its own.
      sandbox: "danger-full-access",
    });
    const controller = new AbortController();
    const turn = await adapter.startTurn("alpha", "go", { signal: controller.signal });
    const pid = await vi.waitUntil(() => Number(readFileSync(join(cwd, "pid"), "utf8")), 20_000);
    expect(process.kill(pid, 0)).toBe(true);
    if (how === "signal") controller.abort();
    else await turn.interrupt();
    await vi.waitFor(() => expect(() => process.kill(pid, 0)).toThrow(/ESRCH/), 20_000);
  },
);

test.skipIf(process.platform === "win32")("an interrupt stops the turn's sub-agents and their commands", async () => {
  const cwd = scratch({ pid: "" });
  const { adapter, model } = await onCodex(
    ({ lastUserText, lastToolOutput }) => {
      if (lastUserText === "again") return "ok";
      if (lastToolOutput) return { stall: true };
      if (lastUserText === "help") return shell("echo $$ > pid; exec sleep 60", "sleeping");
      return spawn("help");
    },
    { cwd, sandbox: "danger-full-access" },
  );
  await adapter.startTurn("alpha", "go");
  const pid = await vi.waitUntil(() => Number(readFileSync(join(cwd, "pid"), "utf8")), 20_000);
  await adapter.interrupt("alpha");
  await vi.waitFor(() => expect(() => process.kill(pid, 0)).toThrow(/ESRCH/), 10_000);
  await adapter.run("alpha", "again");
  expect(model.requests.filter(({ toolOutputs }) => toolOutputs.sleeping)).toEqual([]);
});

test("activeTurn gives the running turn, and nothing before or after it", async () => {
  const { opened, open } = gate();
  const { adapter } = await onCodex([[{ waitFor: opened }, "ok"]]);
  const starting = adapter.startTurn("alpha", "go");
  expect(adapter.activeTurn("alpha")).toBeUndefined();
  const turn = await starting;
  expect(adapter.activeTurn("alpha")).toBe(turn);
  expect(adapter.activeTurn("beta")).toBeUndefined();
  open();
  await turn.result();
  expect(adapter.activeTurn("alpha")).toBeUndefined();
});
