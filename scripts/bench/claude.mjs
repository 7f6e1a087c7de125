// `npm run bench:claude`: a later turn, and the memory of each key, on Claude's real agent with a scripted model.
// Each client has a home and a model of its own, streams its text, and gives the agent no tools.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";
import { parseArgs } from "node:util";
import { Adapter } from "codex-host";
import { offlineClaude } from "codex-host/testkit";
import { ANTHROPIC, CLAUDE } from "../installed-agents.mjs";
import { childMemory } from "./children.mjs";
import { interleave, quantile, spread, timed } from "./measure.mjs";

const { query } = await import(new URL("claude-agent-sdk/sdk.mjs", ANTHROPIC).href);
const { values } = parseArgs({
  options: { rounds: { type: "string", default: "100" }, keys: { type: "string", default: "8" } },
});
const [rounds, keys] = [Number(values.rounds), Number(values.keys)];

const HELLO = { type: "user", message: { role: "user", content: "hello" }, parent_tool_use_id: null };
const FLAGS =
  "--input-format stream-json --output-format stream-json --verbose --include-partial-messages --permission-mode default --setting-sources= --strict-mcp-config --tools=";
// The adapter turns these off, which saves the agent work. So that this is not counted for it, the others do too.
const OFF = "NONESSENTIAL_TRAFFIC AUTO_MEMORY CLAUDE_MDS GIT_INSTRUCTIONS BACKGROUND_TASKS CRON"
  .split(" ")
  .map((name) => [`CLAUDE_CODE_DISABLE_${name}`, "1"]);
const environment = ({ env }) => ({ PATH: process.env.PATH, ...Object.fromEntries(OFF), ...env });

/** A conversation over a stream of the agent's messages. */
function conversation(send, messages, close) {
  async function turn() {
    send({ ...HELLO, client_composed: true });
    for (;;) {
      const { value } = await messages.next();
      const { type, result } = typeof value === "string" ? JSON.parse(value) : value;
      if (type === "result") return result;
    }
  }
  return { turn, close };
}

/** Each gives a function that opens one more conversation. */
const clients = {
  "Bare client": (options) => () => {
    const child = spawn(CLAUDE, FLAGS.split(" "), { cwd: options.env.HOME, env: environment(options) });
    const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    const send = (message) => child.stdin.write(`${JSON.stringify(message)}\n`);
    return conversation(send, lines, () => once(child.stdin.end() && child, "exit"));
  },
  "`@anthropic-ai/claude-agent-sdk`": (options) => () => {
    const prompt = new PassThrough({ objectMode: true });
    const messages = query({
      prompt,
      options: {
        ...{ pathToClaudeCodeExecutable: CLAUDE, cwd: options.env.HOME, env: environment(options) },
        ...{ tools: [], settingSources: [], permissionMode: "default", includePartialMessages: true },
      },
    });
    const close = async () => {
      prompt.end();
      for await (const _ of messages);
    };
    return conversation((message) => prompt.write(message), messages, close);
  },
  async "codex-host"(options) {
    const adapter = await Adapter.open(options);
    let count = 0;
    return () => {
      const key = `key ${count++}`;
      return { turn: async () => (await adapter.run(key, "hello")).text, close: () => adapter.closeConversation(key) };
    };
  },
};

async function checked({ turn }) {
  if ((await turn()) !== "Hello there") throw new Error("a turn did not give the scripted answer");
}

const contenders = [];
for (const [name, make] of Object.entries(clients)) {
  const claude = await offlineClaude(() => ({ text: ["Hello", " there"] }), { executable: CLAUDE, record: false });
  const open = await make(claude.options);
  const loaded = [];
  const sizes = [];
  for (let count = 0; count <= keys; count++) {
    loaded.push(open());
    await checked(loaded.at(-1));
    sizes.push(childMemory());
  }
  for (const each of loaded) await each.close();
  contenders.push({ name, claude, open, megabytes: (sizes.at(-1) - sizes[0]) / keys });
}

// Two children of one client differ by several percent, so each is replaced every 20 turns.
const samples = Object.fromEntries(contenders.map(({ name }) => [name, []]));
for (let left = rounds; left > 0; left -= 20) {
  const running = contenders.map(({ name, open }) => [name, open()]);
  const turns = running.map(([name, each]) => [name, () => timed(() => checked(each))]);
  const batch = await interleave(Math.min(left, 20), Object.fromEntries(turns));
  for (const [name, each] of running) {
    samples[name].push(...batch[name]);
    await each.close();
  }
}

console.log("| Client | A later turn, ms | To the bare client | Each further key, MB |\n|---|---|---|---|");
for (const { name, claude, megabytes } of contenders) {
  const ratio = quantile(samples[name]) / quantile(samples["Bare client"]);
  console.log(`| ${name} | ${spread(samples[name])} | ${ratio.toFixed(2)} | ${megabytes.toFixed(0)} |`);
  await claude.close();
}
process.exit(0);
