import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex } from "../support/open.js";
import { deltasOf, eventsOf, nextEvent } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { onVv } from "./vv.js";

// Both servers play one agent. It echoes its input, except: "fail" fails, "touch" makes a file if allowed,
// "hang" works until it is steered or interrupted, and "wait" works until `released` resolves.
const usage = { inputTokens: 30, outputTokens: 7, cachedInputTokens: 20 };

function codex({ released, ...options }) {
  const script = ({ lastUserText: said, lastToolOutput }) => {
    if (said === "fail") return { httpError: 400, body: { error: { message: "the model is unwell" } } };
    if (said === "hang") return [{ text: "Working", phase: "commentary" }, { stall: true }];
    if (said === "wait") return ["Working", { waitFor: released }];
    if (said === "touch" && lastToolOutput === undefined)
      return { toolCall: "exec_command", arguments: { cmd: "touch made", login: false } };
    return [{ text: ["You said: ", said] }, { usage }];
  };
  return onCodex(script, { approvalPolicy: "untrusted", sandbox: "workspace-write", ...options });
}

async function vvAgent({ released, ...options }, usageSpelling) {
  async function onTurn(turn) {
    let said = turn.input.join("\n");
    if (said === "fail") return turn.fail("the model is unwell");
    if (said === "hang" || said === "wait") turn.text("Working");
    if (said === "wait") return released.then(() => turn.complete());
    if (said === "hang") said = (await host.fake.next("turn/steer")).params.input[0].text;
    if (said === "touch" && (await turn.runTool("touch", { path: "made" }, { approval: true })))
      writeFileSync(join(options.cwd, "made"), "");
    turn.text("You said: ", said);
    turn.complete(`You said: ${said}`, usage);
  }
  const host = await onVv(options, {}, { onTurn, usageSpelling });
  return host;
}

describe.each([
  ["the codex binary", codex],
  ["vv-agent", (options) => vvAgent(options, "camelCase")],
  ["vv-agent up to 0.7.2", (options) => vvAgent(options, "snake_case")],
])("on %s", (_, serve) => {
  const host = async (options = {}) => (await serve({ cwd: scratch(), ...options })).adapter;
  async function working(adapter, input) {
    const turn = await adapter.startTurn("alpha", input);
    await nextEvent(turn[Symbol.asyncIterator](), "text");
    return turn;
  }

  test("a turn streams its text, ends with done, and reports its usage once", async () => {
    const reports = [];
    const adapter = await host({ onUsage: (report) => reports.push(report) });
    const turn = await adapter.startTurn("alpha", "hello");
    const events = await eventsOf(turn);
    expect(deltasOf(events)).toEqual(["You said: ", "hello"]);
    expect(events.at(-1)).toMatchObject({
      type: "done",
      result: { status: "completed", text: "You said: hello", usage },
    });
    expect(reports).toMatchObject([{ key: "alpha", turnId: events.at(-1).result.turnId, usage }]);
  });

  test("a key keeps its thread until it is closed, and keys run side by side", async () => {
    const adapter = await host();
    const [first, other] = await Promise.all([adapter.run("alpha", "a"), adapter.run("beta", "b")]);
    expect([first.text, other.text]).toEqual(["You said: a", "You said: b"]);
    expect(other.threadId).not.toBe(first.threadId);
    expect(await adapter.run("alpha", "again")).toMatchObject({ threadId: first.threadId, usage });
    await adapter.closeConversation("alpha");
    expect((await adapter.run("alpha", "afresh")).threadId).not.toBe(first.threadId);
  });

  test("a busy key refuses a turn, and takes one again after an interrupt", async () => {
    const adapter = await host();
    const turn = await working(adapter, "hang");
    await expect(adapter.run("alpha", "too soon")).rejects.toMatchObject({ kind: "Busy" });
    await turn.interrupt();
    expect(await turn.result()).toMatchObject({ status: "interrupted", text: "Working" });
    expect((await adapter.run("alpha", "next")).text).toBe("You said: next");
  });

  test("a steer changes the running turn's answer, and is refused once the turn is over", async () => {
    const turn = await working(await host(), "hang");
    await turn.steer("turn left");
    expect((await turn.result()).text).toBe("You said: turn left");
    await expect(turn.steer("too late")).rejects.toMatchObject({ code: "turnEnded" });
  });

  test("queued turns run in order, and each caller gets its own answer", async () => {
    const { opened, open } = gate();
    const adapter = await host({ released: opened });
    await working(adapter, "wait");
    const queued = ["one", "two"].map((input) => adapter.run("alpha", input, { whenBusy: "queue" }));
    open();
    expect((await Promise.all(queued)).map(({ text }) => text)).toEqual(["You said: one", "You said: two"]);
  });

  test("a failed turn rejects with the server's reason, and the key goes on", async () => {
    const adapter = await host();
    await expect(adapter.run("alpha", "fail")).rejects.toMatchObject({
      kind: "Server",
      message: expect.stringContaining("the model is unwell"),
    });
    expect((await adapter.run("alpha", "next")).text).toBe("You said: next");
  });

  test.each([
    ["accept", "completed"],
    ["decline", "declined"],
  ])("when the host says %s, the work is %s", async (decision, status) => {
    const cwd = scratch();
    const adapter = await host({ cwd, onApproval: () => decision });
    const events = await eventsOf(await adapter.startTurn("alpha", "touch"));
    expect(events.find(({ type }) => type === "approval").request.key).toBe("alpha");
    expect(events.findLast(({ type }) => type === "item").item.status).toBe(status);
    expect(existsSync(join(cwd, "made"))).toBe(decision === "accept");
  });

  test.each(['"cancel"', "an interrupt"])("%s during an approval ends the turn as interrupted", async (way) => {
    const asked = gate();
    const cwd = scratch();
    const onApproval = () => (way === '"cancel"' ? "cancel" : new Promise(() => asked.open()));
    const adapter = await host({ cwd, onApproval });
    const turn = await adapter.startTurn("alpha", "touch");
    void asked.opened.then(() => turn.interrupt());
    expect((await turn.result()).status).toBe("interrupted");
    expect((await adapter.run("alpha", "next")).text).toBe("You said: next");
    expect((await adapter.history("alpha")).turns.map(({ status }) => status)).toEqual(["interrupted", "completed"]);
    expect(existsSync(join(cwd, "made"))).toBe(false);
  });

  test("history is paged in either order", async () => {
    const adapter = await host();
    for (const input of ["a", "b", "c"]) await adapter.run("alpha", input);
    const said = ({ turns }) => turns.map(({ items }) => items.map(({ role, text }) => `${role} ${text}`).join(", "));
    const first = await adapter.history("alpha", { limit: 2 });
    const last = await adapter.history("alpha", { limit: 2, cursor: first.nextCursor });
    expect(said(first)).toEqual(["user a, assistant You said: a", "user b, assistant You said: b"]);
    expect(said(last)).toEqual(["user c, assistant You said: c"]);
    expect(last.nextCursor).toBeUndefined();
    expect(said(await adapter.history("alpha", { limit: 1, order: "newest" }))).toEqual(said(last));
  });
});
