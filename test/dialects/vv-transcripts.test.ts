import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { expect, onTestFinished, test } from "vitest";
import { gate } from "../support/gate.js";
import { deltasOf } from "../support/outcomes.js";
import { onVv, startVv, transcript } from "./vv.js";

const spent = (calls) => ({
  inputTokens: 10 * calls,
  outputTokens: 2 * calls,
  cachedInputTokens: 0,
  cacheStatus: "provider_reported",
});
const runId = expect.stringMatching(/^run_/);
const done = (calls) => ({ status: "completed", text: "done", runId, usage: spent(calls) });
const finish = ["task_finish running", 'task_finish completed {"message":"done"}'];
const denied = { streamed: "Hello", tools: ['echo declined {"text":"hi"}', ...finish], outcome: done(2) };

/** What a host should see of each recorded turn. */
const SEEN = {
  turn_1: { streamed: "Hello", tools: finish, outcome: done(1) },
  turn_2: {
    streamed: "Hello",
    tools: ['echo running {"text":"hi"}', 'echo completed {"text":"hi"}', ...finish],
    outcome: done(2),
  },
  turn_3: denied,
  turn_5: {
    streamed: "",
    tools: [],
    outcome: { kind: "Server", message: "LLM call failed in cycle 1: scripted failure" },
  },
  turn_6: {
    streamed: "Which one?",
    tools: ["ask_user running", expect.stringMatching(/^ask_user completed/)],
    outcome: { status: "completed", completionReason: "wait_user", text: "Which one?", runId, usage: spent(1) },
  },
  turn_7: { streamed: "Hello", tools: [], outcome: { status: "interrupted", text: "Hello", runId, usage: spent(1) } },
};

test.each(["0.7.2", "0.11.0"])("the turns recorded from server %s reach the host as they happened", async (version) => {
  const said = transcript(version).flatMap(({ dir, msg }) => (dir === "recv" ? msg : []));
  const result =
    (id) =>
    ({ reply }) =>
      reply(said.find((message) => message.id === id).result);
  const starts = said.filter((message) => message.result?.status === "running");
  const waiting = [...starts];
  const decisions = [];
  async function play({ reply }, fake) {
    const start = waiting.shift();
    reply(start.result);
    for (const { id, method, params, result } of said.slice(said.indexOf(start))) {
      if (result?.cancelled) {
        const interrupt = await fake.next("turn/interrupt");
        await fake.write(`${JSON.stringify({ jsonrpc: "2.0", id: interrupt.id, result })}\n`);
      } else if (method && id) decisions.push((await fake.request(method, params, id)).result.decision);
      else if (method) fake.notify(method, params);
      if (method === "turn/completed") return;
    }
  }
  const { adapter } = await onVv(
    { onApproval: ({ turnId }) => (turnId === "turn_2" ? "accept" : "decline") },
    { initialize: result(0), "thread/start": result(2), "turn/start": play, "turn/interrupt": () => {} },
  );

  expect(starts.length).toBeGreaterThan(2);
  for (const { turnId } of starts.map((start) => start.result)) {
    const turn = await adapter.startTurn("alpha", "hello");
    const events = [];
    const reading = (async () => {
      for await (const event of turn) events.push(event);
    })();
    if (turnId === "turn_7") await turn.interrupt();
    const outcome = await reading.then(() => turn.result()).catch((error) => error);
    const tools = events
      .flatMap(({ item }) => item ?? [])
      .map((item) => `${item.name} ${item.status} ${JSON.stringify(item.arguments) ?? ""}`.trim());
    expect({ streamed: deltasOf(events).join(""), tools, outcome }).toMatchObject(SEEN[turnId]);
    if (turnId === "turn_2" || turnId === "turn_3")
      expect(decisions.pop()).toBe(turnId === "turn_2" ? "allow" : "deny");
  }
});

/** A bare client, which keeps all that it hears. With `onApproval`, it leaves approvals open. */
function connect(fake, onApproval = undefined) {
  const child = spawn(fake.options.executable, fake.options.args);
  onTestFinished(() => void child.kill());
  const heard = [];
  const waiting = new Map();
  const send = (message) => child.stdin.write(`${JSON.stringify(message)}\n`);
  createInterface(child.stdout).on("line", (line) => {
    const message = JSON.parse(line);
    heard.push(message);
    if (message.method !== "approval/request") return waiting.get(message.id)?.(message);
    if (onApproval) return onApproval();
    send({ jsonrpc: "2.0", id: message.id, result: { decision: message.params.toolName } });
  });
  const call = (message) => new Promise((resolve) => waiting.set(message.id, resolve) && send(message));
  return { heard, call };
}

/** The path and type of each member, such as `params.payload.text string`. */
function shapeOf(value, path = "") {
  if (value === null || typeof value !== "object") return [`${path} ${value === null ? "null" : typeof value}`];
  if (path === ".params.delta" || path.endsWith(".arguments")) return [`${path} object`];
  return Object.entries(value).flatMap(([name, member]) => shapeOf(member, `${path}.${name}`));
}

test.each([
  ["0.7.2", "snake_case"],
  ["0.11.0", "camelCase"],
])(
  "sent what server %s was sent, the fake answers alike and notifies in the same shapes",
  async (version, usageSpelling) => {
    const plays = [
      async (turn) => {
        turn.text("Hel", "lo");
        for (const decision of ["allow", "deny"]) await turn.runTool(decision, { text: "hi" }, { approval: true });
        turn.complete();
      },
      (turn) => turn.ask("Which one?"),
      (turn) => (usageSpelling === "camelCase" ? turn.fail("no") : turn.complete("done")),
    ];
    const fake = await startVv({}, { usageSpelling });
    const { heard, call } = connect(fake);
    const lines = transcript(version);
    let running;
    for (const { dir, msg } of lines) {
      if (dir !== "send" || msg.id === undefined || !msg.method) continue;
      const recorded = lines.find((line) => line.dir === "recv" && line.msg.id === msg.id).msg;
      const params =
        msg.params.expectedTurnId === "turn_7" ? { ...msg.params, expectedTurnId: running.turnId } : msg.params;
      const answer = await call({ ...msg, params });
      expect([msg.method, answer.error?.code]).toEqual([msg.method, recorded.error?.code]);
      expect(shapeOf(answer.result).sort()).toEqual(shapeOf(recorded.result).sort());
      if (recorded.result?.status !== "running") continue;
      running = await fake.nextTurn();
      if (recorded.result.turnId === "turn_7") running.text("Hello");
      else await (plays.shift() ?? ((turn) => turn.complete()))(running);
    }

    const kindOf = ({ method, params }) => [method, params.type].join(" ");
    const real = ["0.7.2", "0.11.0"]
      .flatMap(transcript)
      .flatMap(({ dir, msg }) => (dir === "recv" && msg.method ? msg : []));
    const faked = heard.filter(({ method }) => method);
    expect(new Set(faked.map(kindOf)).size).toBeGreaterThan(14);
    for (const message of faked) {
      const alike = real.filter((other) => kindOf(other) === kindOf(message)).map((other) => shapeOf(other));
      const always = alike[0].filter((member) => alike.every((shape) => shape.includes(member)));
      expect(alike.flat()).toEqual(expect.arrayContaining(shapeOf(message)));
      expect(shapeOf(message)).toEqual(expect.arrayContaining(always));
    }
  },
);

test("interrupted during an approval, the fake ends its turn in the words of server 0.11.0", async () => {
  const lines = transcript("0.11.0-interrupted-approval");
  const sentAt = lines.findIndex(({ msg }) => msg.method === "turn/interrupt");
  const fake = await startVv();
  const asked = gate();
  const { heard, call } = connect(fake, asked.open);
  for (const [id, method] of ["initialize", "thread/start", "turn/start"].entries())
    await call({ jsonrpc: "2.0", id, method, params: { threadId: "thread_1" } });
  void (await fake.nextTurn()).runTool("write_file", {}, { approval: true });
  await asked.opened;
  const roundTrip = () => call({ jsonrpc: "2.0", id: 9, method: "model/list" });
  await roundTrip();
  heard.length = 0;
  await call(lines[sentAt].msg);
  await roundTrip();
  const plain = (messages) => JSON.parse(JSON.stringify(messages).replace(/approval_[\w-]+/g, "approval"));
  const recorded = lines.slice(sentAt).flatMap(({ dir, msg }) => (dir === "recv" ? msg : []));
  expect(plain(heard.slice(0, -1))).toEqual(plain(recorded));
});

test("the fake refuses unknown envelope members, and requests before the handshake", async () => {
  const { call } = connect(await startVv());
  const request = { jsonrpc: "2.0", id: 1, method: "model/list" };
  expect((await call(request)).error.code).toBe(-32010);
  expect((await call({ ...request, trace: "a" })).error.code).toBe(-32600);
  expect((await call({ id: 1, result: {} })).error.code).toBe(-32600);
});
