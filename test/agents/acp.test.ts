import { readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { Trial, workTool } from "../../src/testkit/promises/trial.js";
import { open } from "../support/open.js";

const executable = fileURLToPath(new URL("least-acp-agent.mjs", import.meta.url));

async function start(options = {}) {
  const trial = new Trial(undefined);
  onTestFinished(() => trial.close());
  const home = trial.folder();
  const env = { HOME: home, CODEX_HOST_ACP_HOME: home };
  const adapter = await open({ dialect: "acp", executable, env, sandbox: "danger-full-access", ...options });
  return { adapter, threads: () => readdirSync(join(home, "threads")) };
}

const times = (text, part) => text.split(part).length - 1;
const pidIn = ({ text }) => Number.parseInt(text, 10);

test.each([
  [/`builtinTools: false`.*set `sandbox: "danger-full-access"`/, { sandbox: undefined }],
  [/`sandbox` "read-only".*set `sandbox: "danger-full-access"`/, { sandbox: undefined, cwd: "." }],
  [/"untrusted"/, { approvalPolicy: "untrusted" }],
  [/`afterTool`/, { afterTool() {} }],
  [/`developerInstructions`/, { developerInstructions: "x" }],
  [/`isolation`/, { dialect: "gemini", sandbox: undefined, isolation: true }],
  [/`network`/, { dialect: "gemini", sandbox: undefined, network: { allow: ["example.com"] } }],
  [/`inheritConfig`/, { dialect: "opencode", inheritConfig: true }],
  [/`provider`/, { dialect: "opencode", provider: { baseUrl: "http://127.0.0.1:1" } }],
])("the adapter refuses to open, with %s", async (message, options) => {
  await expect(start(options)).rejects.toMatchObject({ kind: "Unsupported", message: expect.stringMatching(message) });
});

test("an agent that dies, and loads no session, is told its inputs, steers and calls again, each once", async () => {
  let turn;
  async function execute() {
    if (calls.length === 1) await turn.steer("STEERED");
    return "WORKED";
  }
  const { tools, calls } = workTool({ execute });
  const { adapter, threads } = await start({ tools });
  turn = await adapter.startTurn("a", "FIRST call");
  await turn.result();
  await adapter.inbox("a").add("ENTRY");
  await expect(adapter.run("a", "SECOND die")).rejects.toMatchObject({ kind: "Unavailable" });
  const { text } = await adapter.run("a", "tell");
  expect(["FIRST", "STEERED", "ENTRY", "SECOND", "WORKED"].map((part) => times(text, part))).toEqual([1, 1, 1, 1, 2]);
  expect(calls).toHaveLength(2);
  expect((await adapter.history("a")).turns.map(({ status }) => status)).toEqual(["completed", "failed", "completed"]);
  expect(threads()).toHaveLength(1);
  await adapter.deleteConversation("a");
  expect(threads()).toEqual([]);
});

test("a call that the agent has not told of does not run, and an image that it cannot take is refused", async () => {
  const { tools, calls } = workTool();
  const { adapter } = await start({ tools, timeouts: { graceMs: 50 } });
  await expect(adapter.run("a", [{ type: "image", url: "data:image/png;base64,AAAA" }])).rejects.toThrow(/image input/);
  await expect(adapter.run("a", "untold")).rejects.toMatchObject({ kind: "Protocol" });
  expect(calls).toEqual([]);
});

test("a key waits for a child while maxServers are at work, and one that ignores an interrupt is ended", async () => {
  const { adapter } = await start({ limits: { maxServers: 1 }, timeouts: { closeMs: 250 } });
  const first = pidIn(await adapter.run("a", "OF_A"));
  const hanging = await adapter.startTurn("b", "hang");
  expect(() => process.kill(first, 0)).toThrow("ESRCH");
  await hanging.steer("UNSENT");
  let isWaiting = true;
  const waiting = adapter.run("a", "tell").finally(() => {
    isWaiting = false;
  });
  await hanging.interrupt();
  expect([(await hanging.result()).status, isWaiting]).toEqual(["interrupted", true]);
  expect(times((await waiting).text, "OF_A")).toBe(1);
  expect(times((await adapter.run("b", "tell")).text, "UNSENT")).toBe(1);
});

test("an entry moves from the inbox to the history in one write, so that no crash leaves it in both", async () => {
  const [inner, writes] = [memoryStore(), []];
  async function open() {
    const session = await inner.open();
    return { ...session, write: (changes, ...more) => writes.push(changes) && session.write(changes, ...more) };
  }
  const { adapter } = await start({ store: { open } });
  await adapter.inbox("a").add("ENTRY");
  await adapter.run("a", "go");
  const first = writes.find((changes) => changes.some((it) => it.kind === "past" && /ENTRY/.test(JSON.stringify(it))));
  expect(first.map(({ kind }) => kind)).toContain("inbox");
  expect((await adapter.history("a")).turns[0].items.slice(0, 2).map(({ text }) => text)).toEqual(["ENTRY", "go"]);
});

test("a call that the host answers itself, as the Shim does, is told again with its result", async () => {
  const { adapter } = await start({ tools: [{ name: "work", description: "Does a job.", inputSchema: {} }] });
  const turn = await adapter.startTurn("a", "call");
  for await (const event of turn)
    if (event.type === "toolCall") await turn.respond(event.call.callId, { success: true, output: "ANSWERED" });
  await adapter.restart();
  expect((await adapter.run("a", "tell")).text).toMatch(/"name":"work".*ANSWERED/);
});
