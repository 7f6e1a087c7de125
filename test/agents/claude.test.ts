import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { Adapter, memoryStore, Shim } from "../../src/index.js";
import { eventsOf, timesSeen, workTool } from "../../src/testkit/promises/trial.js";
import { deferred } from "../../src/waiting.js";
import { open, startCodex } from "../support/open.js";
import { untilGone } from "../support/processes.js";
import { scratch } from "../support/scratch.js";
import { CLAUDE, HAS_AGENTS } from "./installed.js";
import { childrenWith, onClaude, signalChild } from "./on-claude.js";

const NUMBER = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };
const fileOf = (env, threadId) => join(env.CLAUDE_CONFIG_DIR, "projects/codex-host", `${threadId}.jsonl`);

test.each([
  [{ config: { a: 1 } }, /`config`/],
  [{ serviceTier: "flex" }, /`serviceTier`/],
  [{ connect: "unix:///nowhere" }, /`connect`/],
  [{ inheritConfig: true }, /`inheritConfig`/],
  [{ reasoningEffort: "minimal" }, /`reasoningEffort` "minimal"/],
  [{ tools: workTool({ name: "Bash" }).tools }, /"Bash" is reserved/],
  [{}, /was not found. Install it with `npm install @anthropic-ai/],
])("Adapter.open refuses %o by name", async (options, message) => {
  await expect(Adapter.open({ dialect: "claude", executable: "/nowhere/claude", ...options })).rejects.toThrow(message);
});

test("a program that is not the agent, or an old agent, fails the turn and says so", async () => {
  const answer = `require("readline").createInterface({ input: process.stdin }).on("line", (line) => console.log(
    JSON.stringify({ type: "control_response", response: { request_id: JSON.parse(line).request_id, response: {} } })));`;
  const folder = scratch({ "exits.cjs": "console.error('no such flag'); process.exit(2)", "old.cjs": answer });
  const on = (name) =>
    open({ dialect: "claude", executable: join(folder, name), env: { HOME: folder, ANTHROPIC_API_KEY: "made-up" } });
  const error = await (await on("exits.cjs")).run("a", "go").catch((thrown) => thrown);
  expect([error.kind, error.message, error.diagnostics]).toEqual([
    "Unavailable",
    expect.stringMatching(/exited with code 2/),
    "no such flag\n",
  ]);
  await expect((await on("old.cjs")).run("a", "go")).rejects.toMatchObject({ code: "serverTooOld" });
});

describe.runIf(HAS_AGENTS)("on Claude's agent", () => {
  test("a child's death fails its own turn only, and what it had not written is put back", async () => {
    const { tools, calls } = workTool({ execute: () => new Promise(() => {}) });
    const other = deferred();
    const { adapter, model, env } = await onClaude(
      ({ lastUserText }) =>
        ({ ACCEPTED: { toolCall: "work" }, other: [{ waitFor: other.promise }, "unharmed"] })[lastUserText] ?? "ok",
      { tools, timeouts: { graceMs: 50 } },
    );
    const { threadId } = await adapter.run("a", "EARLIER");
    const beside = await adapter.startTurn("b", "other");
    const turn = await adapter.startTurn("a", "ACCEPTED");
    await vi.waitUntil(() => calls.length, 20_000);
    await turn.steer("STEERED");
    await signalChild(adapter, "a");
    await expect(turn.result()).rejects.toMatchObject({ kind: "Unavailable", retryable: false });
    other.resolve();
    expect((await beside.result()).text).toBe("unharmed");

    // As if the kill had come before the agent wrote anything of the turn, and in the middle of a line.
    const lines = readFileSync(fileOf(env, threadId), "utf8").split("\n");
    const start = lines.findLastIndex((line) => line.includes('"mark":"turn"'));
    const kept = lines.filter((line, index) => index < start || line.startsWith('{"type":"codex-host"'));
    writeFileSync(fileOf(env, threadId), `${kept.join("\n")}\n{"parentUuid":"to`);
    await adapter.run("a", "more");
    const seen = ["EARLIER", "ACCEPTED", "STEERED", "it may have run"].map((text) => timesSeen(model, text));
    expect([...seen, calls.length]).toEqual([1, 1, 1, 1, 1]);
    const { turns } = await adapter.history("a");
    expect(turns.map(({ status, items }) => [status, ...items.map((item) => item.text ?? item.name)])).toEqual([
      ["completed", "EARLIER", "ok"],
      ["failed", "ACCEPTED", "work", "STEERED"],
      ["completed", "more", "ok"],
    ]);
  });

  test("a kill as the first turn is accepted loses nothing, and nor does one between turns", async () => {
    const { adapter, model } = await onClaude(({ lastUserText }) =>
      lastUserText === "FIRST" ? { stall: true } : "ok",
    );
    const turn = await adapter.startTurn("a", "FIRST");
    await signalChild(adapter, "a");
    await expect(turn.result()).rejects.toMatchObject({ kind: "Unavailable", retryable: true });
    await adapter.run("a", "SECOND");
    await signalChild(adapter, "a");
    await vi.waitUntil(() => adapter.stats().loadedThreads === 0, 10_000);
    await adapter.run("a", "more");
    expect([timesSeen(model, "FIRST"), timesSeen(model, "SECOND")]).toEqual([1, 1]);
  });

  test("a child that stops answering is killed, and one that waits for its model is not", async () => {
    const script = [[{ delayMs: 2500 }, "slow"], { stall: true }, "ok"];
    const { adapter, model } = await onClaude(script, { timeouts: { livenessMs: 1000 } });
    expect((await adapter.run("a", "go")).text).toBe("slow");
    const turn = await adapter.startTurn("a", "again");
    await vi.waitUntil(() => model.requests.length === 2, 20_000);
    await signalChild(adapter, "a", "SIGSTOP");
    await expect(turn.result()).rejects.toMatchObject({ code: "unresponsive" });
    expect((await adapter.run("a", "more")).text).toBe("ok");
  });

  test("an interrupt, however early, loses neither the input nor a steer", async () => {
    const { adapter, model } = await onClaude(({ lastUserText }) => (lastUserText === "end" ? "ok" : { stall: true }));
    for (const round of [1, 2, 3]) {
      const turn = await adapter.startTurn("a", `INPUT_${round}`);
      if (round === 3) await model.nextRequest(({ lastUserText }) => lastUserText === "INPUT_3");
      if (round > 1) await turn.steer(`STEER_${round}`);
      await turn.interrupt();
      expect((await turn.result()).status).toBe("interrupted");
    }
    await adapter.run("a", "end");
    const seen = ["INPUT_1", "INPUT_2", "INPUT_3", "STEER_2", "STEER_3"].map((text) => timesSeen(model, text));
    expect(seen).toEqual([1, 1, 1, 1, 1]);
  });

  test("a turn's model and effort hold for it alone, and new instructions and tools from the next turn on", async () => {
    const settings = { developerInstructions: "OLD_RULE" };
    const { adapter, model } = await onClaude(() => "ok", { conversation: () => settings });
    await adapter.run("a", "EARLIER", { model: "sonnet", reasoningEffort: "high" });
    await adapter.run("a", "two");
    Object.assign(settings, { developerInstructions: "NEW_RULE" });
    await adapter.run("a", "three");
    Object.assign(settings, { tools: workTool().tools });
    await adapter.run("a", "four");
    const [first, second, , last] = model.requests;
    expect([first.body.model, first.body.output_config.effort]).toEqual([expect.stringContaining("sonnet"), "high"]);
    expect([second.body.model, second.body.output_config.effort]).toEqual([expect.stringContaining("opus"), "medium"]);
    expect(["EARLIER", "OLD_RULE", "NEW_RULE"].map((text) => timesSeen(model, text))).toEqual([1, 0, 1]);
    expect(last.toolNames).toEqual(["read_result", "work"]);
    expect((await adapter.history("a")).turns).toHaveLength(4);
  });

  test("beforeStop checks an answer that has a schema, and history shows its reason as a note", async () => {
    const { adapter } = await onClaude(['{"n":1}', '{"n":2}'], {
      beforeStop: ({ output }) => (output.n === 1 ? { continue: "Too few" } : undefined),
    });
    expect((await adapter.run("a", "go", { outputSchema: NUMBER })).output).toEqual({ n: 2 });
    const [{ items }] = (await adapter.history("a")).turns;
    expect(items.map(({ type, text }) => `${type} ${text}`)).toEqual([
      "message go",
      'message {"n":1}',
      "note Too few",
      'message {"n":2}',
    ]);
  });

  test("a steer during beforeStop has the work checked again, and an interrupt ends the check", async () => {
    const checked = [];
    const beforeStop = ({ text }) => (checked.push(text) === 2 ? undefined : new Promise(() => {}));
    const { adapter } = await onClaude(["one", "two", "three"], { beforeStop });
    const steered = await adapter.startTurn("a", "go");
    await vi.waitUntil(() => checked.length === 1, 20_000);
    await steered.steer("also");
    expect((await steered.result()).text).toBe("one\n\ntwo");
    const stopped = await adapter.startTurn("a", "more");
    await vi.waitUntil(() => checked.length === 3, 20_000);
    await stopped.interrupt();
    expect((await adapter.history("a")).turns.map(({ status }) => status)).toEqual(["completed", "interrupted"]);
  });

  test("calls of one response run side by side, and a long result is read in parts", async () => {
    let running = 0;
    const { tools } = workTool({
      async execute({ n }) {
        running++;
        await vi.waitUntil(() => running === 2, 10_000);
        return n === 1 ? `${"é".repeat(100_000)}NEEDLE${"x".repeat(100_000)}` : "y".repeat(39_000);
      },
    });
    const calls = [1, 2].map((n) => ({ toolCall: "work", arguments: { n }, callId: `call_${n}` }));
    const search = { toolCall: "read_result", arguments: { callId: "call_1", search: "NEEDLE" } };
    const { adapter, model } = await onClaude([calls, search, "done"], { tools });
    await adapter.run("a", "go");
    expect(model.requests[1].toolOutputs.call_1).toMatch(/^é+.*read_result.*x$/s);
    expect(model.requests[1].toolOutputs.call_2).toBe("y".repeat(39_000));
    expect(model.requests[2].lastToolOutput).toContain("NEEDLE");
  });

  test("the Shim launches a box for a call, and its recorded boxes reach the model once", async () => {
    const tools = [{ name: "work", description: "Does a job.", inputSchema: { type: "object" } }];
    const { adapter, model } = await onClaude([["On it", { toolCall: "work" }], "Started", "Thanks"], { tools });
    const codec = { toolCallBox: ({ name }) => name, boxText: (box) => `BOX_${box}` };
    const shim = new Shim(adapter, "a", { codec, launch() {} });
    expect((await shim.infer("go")).items.map((item) => item.text ?? item.box)).toEqual(["On it", "work", "Started"]);
    await shim.recordBoxes(["work"]);
    await shim.infer("and?");
    expect([timesSeen(model, "BOX_work"), await shim.pendingBoxCount()]).toEqual([1, 0]);
  });

  test("a decision that comes after a restart reaches the model, and the call then runs once", async () => {
    const { tools, calls } = workTool({ needsApproval: true });
    const call = { toolCall: "work", arguments: { n: 1 } };
    const options = { tools, store: memoryStore(), onApproval: () => "defer" };
    const { adapter, reopen } = await onClaude([call, call, "done"], options);
    await adapter.startTurn("a", "go");
    const { id } = await vi.waitUntil(async () => (await adapter.pendingApprovals())[0], 20_000);
    await adapter.close();
    let woken;
    const next = await reopen({ onTurn: (turn) => (woken = turn) });
    await next.decide(id, "accept");
    expect((await (await vi.waitUntil(() => woken, 20_000)).result()).text).toBe("done");
    expect(calls).toHaveLength(1);
    expect((await next.history("a")).turns[1].items[0].type).toBe("note");
  });

  test("a message that a retry cuts off is withdrawn", async () => {
    const added = { raw: { type: "response.output_text.delta", delta: "Half" } };
    const { adapter } = await onClaude([[added, { delayMs: 100 }, { cut: true }], "Whole"]);
    const events = await eventsOf(await adapter.startTurn("a", "go"));
    expect(events.map(({ type }) => type)).toContain("withdrawn");
    expect(events.at(-1).result.text).toBe("Whole");
  });

  test("the provider's faults have our codes", async () => {
    let reply;
    const { adapter } = await onClaude(() => reply, { env: { CLAUDE_CODE_MAX_RETRIES: "0" } });
    const codes = [];
    for (const [httpError, type, message] of [
      [401, "authentication_error", "invalid x-api-key"],
      [404, "not_found_error", "model: none"],
      [429, "rate_limit_error", "slow down"],
      [500, "api_error", "oops"],
      [529, "overloaded_error", "Overloaded"],
      [400, "invalid_request_error", "prompt is too long: 2000000 tokens > 1000000 maximum"],
    ]) {
      reply = { httpError, body: { type: "error", error: { type, message } } };
      const { kind, code, retryable } = await adapter.run("a", "go").catch((error) => error);
      codes.push(`${kind} ${code} ${retryable}`);
    }
    expect(codes).toEqual([
      "Server unauthorized false",
      "Server modelNotFound false",
      "Server rateLimitExceeded true",
      "Server internalServerError true",
      "Server serverOverloaded true",
      "Server contextWindowExceeded false",
    ]);
  });

  test("a key's provider gets its own API key and never the adapter's, and with no key nothing starts", async () => {
    const settings = {};
    const { adapter, model, reopen, env } = await onClaude(() => "ok", { conversation: (key) => settings[key] });
    Object.assign(settings, {
      a: { provider: { baseUrl: model.url, apiKey: "own" } },
      b: { provider: { baseUrl: model.url } },
    });
    for (const key of ["a", "b", "c"]) await adapter.run(key, "go");
    expect(model.requests.map(({ headers }) => headers["x-api-key"])).toEqual(["own", "none", env.ANTHROPIC_API_KEY]);
    const keyless = await reopen({ env: { ...env, ANTHROPIC_API_KEY: "" } });
    await expect(keyless.run("d", "go")).rejects.toMatchObject({ code: "unauthorized" });
  });

  test("an export grows at its end, a rewind reaches the first turn, and deleting leaves no word behind", async () => {
    const { adapter, model, env } = await onClaude(() => "ok");
    const textOf = async () => JSON.parse((await adapter.exportConversation("a")).data).threads[0];
    const { turnId, threadId } = await adapter.run("a", "SECRET_ONE");
    const first = await textOf();
    await adapter.restart();
    await adapter.run("a", "SECRET_TWO");
    expect((await textOf()).slice(0, first.length)).toBe(first);
    await adapter.rewind("a", turnId);
    await adapter.restart();
    await adapter.run("a", "SECRET_THREE");
    expect([timesSeen(model, "SECRET_"), (await adapter.history("a")).turns.length]).toEqual([1, 1]);
    const pids = childrenWith(threadId);
    await adapter.deleteConversation("a");
    await untilGone(...pids);
    const files = readdirSync(env.HOME, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
    const paths = files.map((entry) => join(entry.parentPath ?? entry.path, entry.name));
    expect(paths.filter((path) => readFileSync(path, "utf8").includes("SECRET_"))).toEqual([]);
  });

  test("a compacted thread is resumed, forked and imported with its summary", async () => {
    const { adapter, model } = await onClaude(({ isCompaction }) => (isCompaction ? "THE_SUMMARY" : "ok"));
    for (const text of ["FORGOTTEN", "two", "three"]) await adapter.run("a", text);
    await adapter.compact("a");
    await adapter.fork("a", "b");
    await adapter.importConversation("c", await adapter.exportConversation("a"));
    await adapter.restart();
    for (const key of ["a", "b", "c"]) {
      await adapter.run(key, "more");
      expect([timesSeen(model, "THE_SUMMARY"), timesSeen(model, "FORGOTTEN")]).toEqual([1, 0]);
    }
    expect((await adapter.history("c")).turns[0].items[0].text).toBe("FORGOTTEN");
  });

  test("a key moves to it from codex and back, and both know what was said", async () => {
    const [codex, claude] = [await startCodex(() => "by codex"), await onClaude(() => "by claude")];
    let server;
    const adapter = await open({ ...codex.options, conversation: () => ({ server }) });
    await adapter.run("a", "ON_CODEX");
    server = { id: "fallback", dialect: "claude", executable: CLAUDE, env: claude.env };
    expect((await adapter.run("a", "ON_CLAUDE")).text).toBe("by claude");
    server = undefined;
    await adapter.run("a", "back");
    expect([timesSeen(claude.model, "ON_CODEX"), timesSeen(codex.model, "ON_CLAUDE")]).toEqual([1, 1]);
    expect((await adapter.history("a")).turns).toHaveLength(3);
  });

  test("models lists what the agent offers", async () => {
    const { adapter } = await onClaude([]);
    expect(await adapter.models()).toContainEqual(expect.objectContaining({ id: "default", isDefault: true }));
  });
});
