// The floor: it splits lines, parses them and looks up the turn. It checks nothing and survives nothing.
import { spawn } from "node:child_process";
import { once } from "node:events";

export async function open({ executable, args = ["app-server"], env, cwd, lean, hidden }) {
  const child = spawn(executable, args, { env, cwd, stdio: ["pipe", "pipe", "ignore"] });
  const [replies, threads, turns] = [new Map(), new Map(), new Map()];
  let nextId = 0;
  let pieces = [];
  const send = (message) => child.stdin.write(`${JSON.stringify(message)}\n`);
  const request = (method, params) =>
    new Promise((resolve) => {
      replies.set(nextId, resolve);
      send({ id: nextId++, method, params });
    });

  function receive({ id, method, params, result }) {
    if (method === "item/agentMessage/delta") turns.get(params.threadId).onText(params.delta);
    else if (method === "turn/completed") turns.get(params.threadId).resolve();
    else if (method === "item/tool/call") {
      send({
        id,
        result: { success: true, contentItems: [{ type: "inputText", text: String(params.arguments.n + 1) }] },
      });
    } else if (method === undefined) {
      replies.get(id)(result);
      replies.delete(id);
    }
  }
  child.stdout.setEncoding("utf8").on("data", (chunk) => {
    const lines = chunk.split("\n");
    pieces.push(lines[0]);
    if (lines.length === 1) return;
    lines[0] = pieces.join("");
    pieces = [lines.pop()];
    for (const line of lines) receive(JSON.parse(line));
  });

  await request("initialize", { clientInfo: { name: "floor", version: "0" }, capabilities: { experimentalApi: true } });
  send({ method: "initialized" });
  const profile = { extends: ":read-only", filesystem: { [hidden]: "deny" } };
  const settings = {
    approvalPolicy: "never",
    ...(hidden ? { permissions: "hiding", config: { "permissions.hiding": profile } } : { sandbox: "read-only" }),
    ...(lean && { environments: [], config: lean }),
  };
  return {
    async turn(key, text, onText) {
      if (!threads.has(key)) threads.set(key, (await request("thread/start", settings)).thread.id);
      const threadId = threads.get(key);
      await new Promise((resolve) => {
        turns.set(threadId, { onText, resolve });
        void request("turn/start", { threadId, input: [{ type: "text", text }] });
      });
    },
    close: () => once(child, "exit", child.stdin.end()),
  };
}
