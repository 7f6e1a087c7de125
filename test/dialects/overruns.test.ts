// A server may go on with an interrupted turn after its caller has been told that it is over.

import { describe, expect, test } from "vitest";
import { locateCodex, thisMachine } from "../../src/process/locate.js";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { failureOf, nextEvent } from "../support/outcomes.js";
import { onVv } from "./vv.js";

const queue = { whenBusy: "queue" };
const textsOf = async (turns) => (await Promise.all(turns)).map(({ text }) => text);

/** A turn on vv-agent whose model answers when `respond` is called. Other turns echo their input. */
async function slowOnVv(timeouts = {}) {
  const response = gate();
  const onTurn = (turn) => (turn.input[0] === "slow" ? turn.awaitModel(response.opened) : turn.complete(turn.input[0]));
  const host = await onVv({ timeouts: { interruptMs: 20, graceMs: 600_000, ...timeouts } }, {}, { onTurn });
  return { ...host, ...(await host.start("alpha", "slow")), respond: response.open };
}

describe("on vv-agent", () => {
  test("queued turns wait for the end of an interrupted model call, and run once each", async () => {
    const { adapter, fake, turn, respond } = await slowOnVv();
    const queued = textsOf(["one", "two"].map((input) => adapter.run("alpha", input, queue)));
    await fake.next("turn/followUp");
    await turn.interrupt();
    expect((await turn.result()).status).toBe("interrupted");
    expect((await adapter.run("beta", "other")).text).toBe("other");
    respond();
    expect(await queued).toEqual(["one", "two"]);
    expect((await adapter.history("alpha")).turns).toHaveLength(3);
  });

  test("a follow-up runs once if the interrupted turn completes after all", async () => {
    const { adapter, fake, turn, server } = await slowOnVv();
    const queued = adapter.run("alpha", "one", queue);
    await fake.next("turn/followUp");
    await turn.interrupt();
    await fake.next("thread/read");
    server.complete("too late to stop");
    expect(await queued).toMatchObject({ text: "one", turnId: "turn_2" });
    expect((await adapter.history("alpha")).turns).toHaveLength(2);
  });

  test("a follow-up that was given up is stopped if the server starts it after all", async () => {
    const { adapter, fake, start } = await onVv({ timeouts: { interruptMs: 20, overrunMs: 20 } });
    const { turn, server } = await start();
    void server.awaitModel(gate().opened);
    const queued = failureOf(adapter.run("alpha", "one", queue));
    await fake.next("turn/followUp");
    await turn.interrupt();
    expect((await queued).code).toBe("turnOverran");
    server.complete();
    await expect.poll(() => fake.paramsOf("turn/interrupt").at(-1).expectedTurnId).toBe("turn_2");
  });

  test("the wait has a bound, after which the key can go on", async () => {
    const { adapter, turn, respond } = await slowOnVv({ overrunMs: 50 });
    await turn.interrupt();
    expect(await failureOf(adapter.run("alpha", "one"))).toMatchObject({
      ...{ kind: "Timeout", code: "turnOverran", retryable: true },
      message: expect.stringContaining("timeouts.overrunMs"),
    });
    respond();
    expect((await adapter.run("alpha", "two")).text).toBe("two");
  });

  test("the stop button ends the wait, and a new conversation has none", async () => {
    const { adapter, fake, turn } = await slowOnVv();
    await turn.interrupt();
    const waiting = failureOf(adapter.run("alpha", "one"));
    await fake.next("thread/read");
    await adapter.interrupt("alpha");
    expect((await waiting).kind).toBe("Interrupted");
    await adapter.closeConversation("alpha");
    expect((await adapter.run("alpha", "afresh")).text).toBe("afresh");
  });

  test("the child's death ends the wait", async () => {
    const { adapter, fake, turn } = await slowOnVv();
    await turn.interrupt();
    const waiting = failureOf(adapter.run("alpha", "one"));
    await fake.next("thread/read");
    await fake.exit(1);
    expect((await waiting).code).toBe("threadMissing");
  });

  test("a key that has been unloaded meanwhile waits too", async () => {
    const { adapter, fake, turn, respond } = await slowOnVv({ idleMs: 1 });
    await turn.interrupt();
    await fake.next("thread/unsubscribe");
    const waiting = adapter.run("alpha", "one");
    await fake.next("thread/read");
    respond();
    expect((await waiting).text).toBe("one");
  });
});

// Stands before the real binary, and keeps an interrupt back until the adapter next says something of that thread's turns.
const SLOW_TO_HEED = `
const server = require("node:child_process").spawn(process.argv[1], process.argv.slice(2), { stdio: ["pipe", 1, 2] });
let held = "";
require("node:readline").createInterface(process.stdin).on("line", (line) => {
  const { method } = JSON.parse(line);
  if (method === "turn/interrupt") return void (held = line + "\\n");
  const releases = ["turn/start", "thread/turns/list", "thread/compact/start"].includes(method);
  server.stdin.write(line + "\\n" + (releases ? held : ""));
  if (releases) held = "";
}).on("close", () => server.stdin.end());`;

describe("on codex", () => {
  test("queued turns are not taken into a turn that the real binary has yet to stop", async () => {
    const script = ({ lastUserText }) => (lastUserText === "slow" ? ["Working", { stall: true }] : lastUserText);
    const { adapter } = await onCodex(script, {
      executable: process.execPath,
      args: ["-e", SLOW_TO_HEED, "--", locateCodex(thisMachine(process.env.PATH)), "app-server"],
      timeouts: { interruptMs: 50 },
    });
    const turn = await adapter.startTurn("alpha", "slow");
    await nextEvent(turn[Symbol.asyncIterator](), "text");
    const queued = textsOf(["one", "two"].map((input) => adapter.run("alpha", input, queue)));
    await turn.interrupt();
    expect(await queued).toEqual(["one", "two"]);
    const { turns } = await adapter.history("alpha");
    expect(turns.map(({ status }) => status)).toEqual(["interrupted", "completed", "completed"]);
  });

  /** A server that ignores an interrupt, and lists the turn with each of these statuses and then with the last. */
  async function deaf(timeouts, ...statuses) {
    const list = ({ reply }) =>
      reply({ data: [{ id: "turn-1", items: [], status: statuses.length > 1 ? statuses.shift() : statuses[0] }] });
    const handlers = { "turn/interrupt": () => {}, "thread/turns/list": list };
    const host = await onFake({ timeouts: { interruptMs: 20, graceMs: 10, ...timeouts } }, handlers);
    const { turn, server } = await host.start();
    server.notify("item/completed", { item: { type: "userMessage", id: "input", content: [] } });
    await turn.interrupt();
    return host;
  }

  test("an end that is never announced is found by asking again", async () => {
    const { fake, start } = await deaf({}, "inProgress", "inProgress", "interrupted");
    expect((await start("alpha", "next")).server.input).toEqual(["next"]);
    expect(fake.paramsOf("thread/turns/list")).toHaveLength(3);
  });

  test("an interrupt that was lost is sent again", async () => {
    let count = 0;
    const { start } = await onFake(
      { timeouts: { interruptMs: 20 } },
      {
        "turn/interrupt": (request) => count++ > 0 && request.proceed(),
        "thread/turns/list": ({ reply }) => reply({ data: [{ id: "turn-1", items: [], status: "inProgress" }] }),
      },
    );
    await (await start()).turn.interrupt();
    expect((await start("alpha", "next")).server.input).toEqual(["next"]);
    expect(count).toBe(2);
  });

  test.each([
    ["a turn", (adapter) => adapter.run("alpha", "next")],
    ["a compaction", (adapter) => adapter.compact("alpha")],
    ["a rewind", (adapter) => adapter.rewind("alpha", "turn-1")],
  ])("%s fails if the server never stops", async (_, act) => {
    const { adapter, fake } = await deaf({ overrunMs: 50 }, "inProgress");
    await expect(act(adapter)).rejects.toMatchObject({ kind: "Timeout", code: "turnOverran" });
    expect(fake.paramsOf("turn/start")).toHaveLength(1);
  });
});
