// The least that an agent on the Agent Client Protocol may be: it loads no session, and has MCP only on stdio.
// It obeys the word at the end of a prompt. To "tell", it answers with all that its session was told.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const tell = (update) => send({ method: "session/update", params: { sessionId: "s", update } });
const heard = [];
let server;

async function work() {
  const env = Object.fromEntries(server.env.map(({ name, value }) => [name, value]));
  const relay = spawn(server.command, server.args, { env });
  relay.stdin.write(`${JSON.stringify({ id: 1, method: "tools/call", params: { name: "work", arguments: {} } })}\n`);
  const [line] = await once(createInterface({ input: relay.stdout }), "line");
  relay.stdin.end();
  heard.push(JSON.parse(line).result.content[0].text);
}

const methods = {
  initialize: () => ({ protocolVersion: 1 }),
  "session/new"({ mcpServers }) {
    [server] = mcpServers;
    return { sessionId: "s" };
  },
  async "session/prompt"({ prompt }) {
    heard.push(...prompt.map(({ text }) => text));
    const word = heard.at(-1).split(/\s/).at(-1);
    if (word === "call" || word === "die") tell({ sessionUpdate: "tool_call", toolCallId: "c1", title: "host_work" });
    if (["call", "die", "untold"].includes(word)) await work();
    if (word === "die") process.exit(1);
    if (word === "hang") await new Promise(() => {});
    tell({
      sessionUpdate: "agent_message_chunk",
      content: { type: "text", text: word === "tell" ? heard.join("|") : String(process.pid) },
    });
    return { stopReason: "end_turn" };
  },
};

createInterface({ input: process.stdin })
  .on("close", () => process.exit())
  .on("line", async (line) => {
    const { id, method, params } = JSON.parse(line);
    if (id === undefined) return;
    send(methods[method] ? { id, result: await methods[method](params) } : { id, error: { code: -32601 } });
  });
