import { readFileSync } from "node:fs";
import { join } from "node:path";
import { inspect, stripVTControlCharacters } from "node:util";
import { describe, expect, test, vi } from "vitest";
import { Adapter, memoryStore } from "../../src/index.js";
import { deferring, pending } from "../support/deferring.js";
import { gate } from "../support/gate.js";
import { listening, serve } from "../support/listening.js";
import { open, startCodex } from "../support/open.js";
import { deltasOf, eventsOf, failureOf, nextEvent } from "../support/outcomes.js";
import { isRunning, pidIn, untilGone } from "../support/processes.js";
import { effortOf } from "../support/requests.js";
import { scratch } from "../support/scratch.js";
import { patch, shell, spawn } from "../support/steps.js";

async function setUp(script, options = {}) {
  const codex = await startCodex(script);
  const server = await listening(codex);
  const [cwd, store, picked] = [scratch(), memoryStore(), gate()];
  const start = (more = {}) =>
    open({ connect: server.connect, cwd, store, onTurn: (turn) => picked.open({ turn }), ...options, ...more });
  const isOver = async (adapter) => (await adapter.history("alpha")).turns.at(-1).status !== "running";
  return { ...server, codex, cwd, store, start, isOver, adapter: await start(), picked: picked.opened };
}

/** One message, whose deltas each wait for a gate where one is given. */
function message(...pieces) {
  const item = { type: "message", role: "assistant", id: "m" };
  const text = pieces.filter((piece) => typeof piece === "string").join("");
  return [
    { raw: { type: "response.output_item.added", item: { ...item, content: [] } } },
    ...pieces.map((delta) =>
      delta.opened ? { waitFor: delta.opened } : { raw: { type: "response.output_text.delta", item_id: "m", delta } },
    ),
    { raw: { type: "response.output_item.done", item: { ...item, content: [{ type: "output_text", text }] } } },
  ];
}

function slowTool() {
  const [started, finish] = [gate(), gate()];
  const execute = vi.fn((_, { signal }) => {
    started.open();
    return new Promise((resolve, reject) => {
      signal.addEventListener("abort", () => reject(signal.reason));
      finish.opened.then(resolve);
    });
  });
  return { started, finish, tool: { name: "work", description: "Works", inputSchema: { type: "object" }, execute } };
}
const working = ({ lastToolOutput }) => lastToolOutput ?? { toolCall: "work", arguments: {} };

test("over WebSocket it needs the token, which is never shown, and the adapter's settings hold", async () => {
  const codex = await startCodex(["hi"]);
  const folder = scratch({ token: "hunter2-hunter2" });
  const auth = ["--ws-auth", "capability-token", "--ws-token-file", join(folder, "token")];
  const { server } = serve(codex, "--listen", "ws://127.0.0.1:0", ...auth);
  const url = await new Promise((resolve) =>
    server.stderr.on("data", (data) => stripVTControlCharacters(String(data)).replace(/ws:\/\/[\d.:]+/, resolve)),
  );
  for (const token of ["hunter3", "hunter2\n"]) {
    const error = await failureOf(Adapter.open({ connect: { url, token } }));
    expect([error.message.includes("connect.token"), inspect(error).includes("hunter")]).toEqual([true, false]);
  }
  const transcript = join(folder, "wire");
  const config = { developer_instructions: "Rhyme" };
  const adapter = await open({
    connect: { url, token: "hunter2-hunter2" },
    reasoningEffort: "high",
    config,
    transcript,
  });
  expect((await adapter.run("alpha", "go")).text).toBe("hi");
  await adapter.close();
  const [request] = codex.model.requests;
  expect([effortOf(request), JSON.stringify(request.body).includes("Rhyme")]).toEqual(["high", true]);
  expect([readFileSync(transcript, "utf8").includes("hunter"), server.exitCode]).toEqual([false, null]);
});

test.for([
  [{ executable: "codex" }, /`executable` needs a child/],
  [{ env: {} }, /`env` needs a child/],
  [{ dialect: "vv-agent" }, /does not offer `connect`/],
  [{ connect: { url: "ws://example.invalid" } }, /connect.insecure/],
  [{ connect: { url: "http://127.0.0.1" } }, /must be/],
  [{}, /cannot connect.*ENOENT/],
])("%o is refused, and the error says why", async ([options, why]) => {
  await expect(Adapter.open({ connect: { url: `unix://${scratch()}/none` }, ...options })).rejects.toThrow(why);
});

test("a restart is refused and so, on a plain server, are isolation and hooks", async () => {
  const { adapter, start } = await setUp([], { conversation: () => ({ isolation: true }) });
  for (const options of [{ isolation: true }, { beforeTool() {} }, { afterTool() {} }, { beforeStop() {} }])
    await expect(start(options)).rejects.toThrow("`codex-host serve --listen URL`");
  await expect(adapter.restart()).rejects.toMatchObject({ code: "needsChild" });
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ code: "needsChild" });
});

describe("a dropped connection is made again", () => {
  test.for(["goes on", "has ended"])("and the text is whole if the turn %s meanwhile", async (fate) => {
    const [cutOff, back] = [gate(), gate()];
    const it = await setUp([[...message("a", cutOff, "b", back, "c"), "d"], "next", "idle key"]);
    const events = (await it.adapter.startTurn("alpha", "go"))[Symbol.asyncIterator]();
    await nextEvent(events, "text");
    it.link.toHost = false;
    cutOff.open();
    it.cut();
    if (fate === "has ended") {
      back.open();
      const direct = await open({ connect: it.direct, store: it.store });
      await vi.waitUntil(() => it.isOver(direct), { timeout: 20_000 });
    }
    it.mend();
    await vi.waitFor(() => it.adapter.models(), { timeout: 20_000 });
    back.open();
    const rest = await eventsOf(events);
    expect(deltasOf(rest)).toEqual(["bc", "d"]);
    expect(rest.at(-1).result).toMatchObject({ status: "completed", text: "d", usage: { inputTokens: 10 } });
    expect((await it.adapter.run("alpha", "more")).text).toBe("next");
  });

  test.for(["is still running", "lost its answer"])("and a call that %s runs once", async (fate) => {
    const { tool, started, finish } = slowTool();
    const it = await setUp(working, { tools: [tool] });
    const events = (await it.adapter.startTurn("alpha", "go"))[Symbol.asyncIterator]();
    await started.opened;
    it.cut();
    if (fate === "lost its answer") {
      finish.open("made");
      await vi.waitUntil(() => it.adapter.stats().openCalls === 0, 30_000);
    }
    it.mend();
    await vi.waitFor(() => it.adapter.models(), { timeout: 20_000 });
    finish.open("made");
    expect((await nextEvent(events, "done")).result.text).toBe("made");
    expect(tool.execute).toHaveBeenCalledTimes(1);
  });

  test("and a turn whose start was never answered is found, and a key that was idle goes on", async () => {
    const it = await setUp(({ lastUserText }) => `to ${lastUserText}`);
    for (const key of ["alpha", "beta"]) await it.adapter.run(key, "first");
    it.link.toHost = false;
    const result = it.adapter.run("alpha", "second");
    await it.codex.model.nextRequest(({ lastUserText }) => lastUserText === "second");
    it.cut();
    it.mend();
    expect((await result).text).toBe("to second");
    expect((await it.adapter.run("beta", "third")).text).toBe("to third");
    expect(it.codex.model.requests).toHaveLength(4);
  });

  test("and a sub-agent's request still arrives", async () => {
    const [back, asked] = [gate(), gate()];
    const script = ({ lastUserText, lastToolOutput }) => {
      if (lastUserText === "help") return lastToolOutput ? "ok" : [{ waitFor: back.opened }, shell("touch made")];
      return lastToolOutput ? [{ waitFor: asked.opened }, "done"] : spawn("help");
    };
    const it = await setUp(script, { approvalPolicy: "untrusted", onApproval: () => asked.open() ?? "decline" });
    const result = it.adapter.run("alpha", "go");
    await vi.waitUntil(() => it.codex.model.requests.length === 3, { timeout: 20_000 });
    it.cut();
    back.open();
    it.mend();
    expect((await result).text).toBe("done");
  });

  test.for(["stays down", "comes back"])(
    "but if the server dies and %s the turn fails, and its approval waits",
    async (fate) => {
      const options = { approvalPolicy: "untrusted", onApproval: () => "defer" };
      const timeouts = { reconnectMs: fate === "stays down" ? 200 : 50_000 };
      const it = await setUp([shell("touch made"), "again"], { ...options, timeouts });
      const turn = await it.adapter.startTurn("alpha", "go");
      const { request } = await nextEvent(turn[Symbol.asyncIterator](), "approval");
      await (fate === "stays down" ? it.kill() : it.restart());
      await expect(turn.result()).rejects.toMatchObject({ kind: "Unavailable" });
      expect(await it.adapter.pendingApprovals()).toEqual([request]);
      if (fate === "comes back") expect((await it.adapter.run("alpha", "more")).text).toBe("again");
    },
  );
});

describe("a new host picks up a turn", () => {
  test.for(["before", "after"])("that ends %s it opens, and a repeat gets its result", async (when) => {
    const rest = gate();
    const it = await setUp([["first", ...message("a", rest, "b")], "next"]);
    const turn = await it.adapter.startTurn("alpha", "go", { idempotencyKey: "once" });
    await nextEvent(turn[Symbol.asyncIterator](), "text");
    await it.adapter.close();
    if (when === "before") rest.open();
    const next = await it.start();
    const repeat = next.run("alpha", "go", { idempotencyKey: "once" });
    const picked = (await it.picked).turn;
    rest.open();
    expect([picked.id, deltasOf(await eventsOf(picked)).join("")]).toEqual([turn.id, "firstab"]);
    expect([(await repeat).text, next.recovered().turns]).toEqual(["ab", []]);
    expect((await next.run("alpha", "more")).text).toBe("next");
  });

  test("when the old one closes beside it, and does not run its call again", async () => {
    const { tool, started } = slowTool();
    const it = await setUp(working, { tools: [tool] });
    it.adapter.run("alpha", "go").catch(() => {});
    await started.opened;
    const next = await it.start();
    await it.adapter.close();
    expect((await (await it.picked).turn.result()).text).toContain("may have run");
    expect(tool.execute).toHaveBeenCalledTimes(1);
    expect(await next.journal("alpha")).toMatchObject([{ name: "work", status: "unknown" }]);
  });

  test("and asks its open approval again, under the same id", async () => {
    const asked = [];
    const onApproval = (request) => asked.push(request) && "defer";
    const options = { sandbox: "workspace-write", approvalPolicy: "untrusted", onApproval };
    const it = await setUp([patch(["*** Add File: a.txt", "+a"]), "done"], options);
    await nextEvent((await it.adapter.startTurn("alpha", "go"))[Symbol.asyncIterator](), "approval");
    await it.adapter.pendingApprovals();
    await it.adapter.close();
    const next = await it.start();
    const events = (await it.picked).turn[Symbol.asyncIterator]();
    expect((await nextEvent(events, "approval")).request).toEqual(asked[0]);
    expect(await next.decide(asked[0].id, "accept")).toBe(true);
    await nextEvent(events, "done");
    expect([readFileSync(join(it.cwd, "a.txt"), "utf8"), it.codex.model.requests.length]).toEqual(["a\n", 2]);
  });

  test("though its settings fail at first, and its tools have changed", async () => {
    const { tool, started } = slowTool();
    const it = await setUp(working, { tools: [tool] });
    it.adapter.run("alpha", "go").catch(() => {});
    await started.opened;
    await it.adapter.close();
    const conversation = vi.fn().mockRejectedValueOnce(new Error("not up yet"));
    await it.start({ conversation, tools: [{ ...tool, description: "Works better" }] });
    expect((await (await it.picked).turn.result()).text).toContain("may have run");
  });

  test("and is busy with it from the start", async () => {
    const it = await setUp([shell("touch made")], deferring);
    it.adapter.run("alpha", "go").catch(() => {});
    await pending(it.adapter);
    await it.adapter.close();
    await expect((await it.start()).closeConversation("alpha")).rejects.toMatchObject({ kind: "Busy" });
  });

  test("and can stop it at once", async () => {
    const it = await setUp([["a", { stall: true }]]);
    await nextEvent((await it.adapter.startTurn("alpha", "go"))[Symbol.asyncIterator](), "text");
    await it.adapter.close();
    await (await it.start()).interrupt("alpha");
    expect((await (await it.picked).turn.result()).status).toBe("interrupted");
  });

  test("unless the server has died too", async () => {
    const it = await setUp([["a", { stall: true }], "next"]);
    const turn = await it.adapter.startTurn("alpha", "go");
    await nextEvent(turn[Symbol.asyncIterator](), "text");
    await it.adapter.close();
    await it.restart();
    const next = await it.start();
    expect((await next.run("alpha", "more")).text).toBe("next");
    expect(next.recovered().turns).toMatchObject([{ key: "alpha", turnId: turn.id }]);
  });
});

describe("a turn that ends here while the server is out of reach", () => {
  const timeouts = { reconnectMs: 300, interruptMs: 50 };

  test.for(["failed", "was interrupted"])(
    "is stopped there afterwards if it %s, and no call runs again",
    async (fate) => {
      const { tool, started, finish } = slowTool();
      const script = (request) => (request.lastUserText === "more" ? "next" : working(request));
      const it = await setUp(script, { tools: [tool], timeouts });
      const turn = await it.adapter.startTurn("alpha", "go");
      const result = turn.result().catch((error) => error);
      await started.opened;
      it.cut();
      finish.open("made");
      if (fate === "failed") expect(await result).toMatchObject({ code: "connectionLost", retryable: false });
      else await turn.interrupt();
      await vi.waitUntil(() => it.adapter.stats().crashes > 0, { timeout: 20_000 });
      it.mend();
      const direct = await open({
        connect: it.direct,
        store: { open: () => it.store.open().then((s) => ({ ...s, claim: async () => false })) },
      });
      await vi.waitUntil(() => it.isOver(direct), { timeout: 20_000 });
      expect((await it.adapter.run("alpha", "more")).text).toBe("next");
      expect([tool.execute.mock.calls.length, it.codex.model.requests.length]).toEqual([1, 2]);
    },
  );

  test("keeps a decision that was made meanwhile", async () => {
    const dropped = gate();
    const logger = { debug() {}, info() {}, error() {}, warn: (_, said) => /dropped/.test(said) && dropped.open() };
    const it = await setUp([shell("touch made"), "told"], { ...deferring, logger });
    it.adapter.run("alpha", "go").catch(() => {});
    const { id } = await pending(it.adapter);
    await it.kill();
    await dropped.opened;
    expect(await it.adapter.decide(id, "accept")).toBe(true);
    await it.restart();
    expect((await (await it.picked).turn.result()).text).toBe("told");
  });
});

test("a drop ends a command that has outlived its turn, which could no longer be stopped", async () => {
  const cmd = "echo $$ > pid; exec sleep 600";
  const script = [{ toolCall: "exec_command", arguments: { cmd, login: false, yield_time_ms: 250 } }, "done"];
  const it = await setUp(script, { sandbox: "danger-full-access" });
  await it.adapter.run("alpha", "go");
  const pid = await pidIn(it.cwd, "pid");
  expect(isRunning(pid)).toBe(true);
  it.cut();
  it.mend();
  await untilGone(pid);
});

test("drops while nothing runs are no crash loop", async () => {
  const it = await setUp(["hi"], { limits: { maxRestarts: 1 } });
  for (let drops = 1; drops <= 3; drops++) {
    await it.adapter.models();
    it.cut();
    await vi.waitUntil(() => it.adapter.stats().crashes === drops, 30_000);
    it.mend();
  }
  expect((await it.adapter.run("alpha", "go")).text).toBe("hi");
});
