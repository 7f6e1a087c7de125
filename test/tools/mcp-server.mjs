// An MCP server on stdio that lists two tools to a page. With the argument "endless", the pages go in a circle.
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const seen = { calls: [], cancelled: 0 };
const handlers = {
  reply: ({ result }) => result,
  add: ({ a, b }) => ({ content: [{ type: "text", text: `{"sum": ${a + b}}` }], structuredContent: { sum: a + b } }),
  "files.read": () => ({ content: [{ type: "text", text: "dotted" }] }),
  async wait(_, { signal, sendNotification, _meta: { progressToken } }) {
    const cancelled = new Promise((resolve) => signal.addEventListener("abort", () => resolve(seen.cancelled++)));
    for (const step of [
      { progress: 1, total: 2 },
      { progress: 2, message: "nearly" },
    ])
      await sendNotification({ method: "notifications/progress", params: { progressToken, ...step } });
    await cancelled;
    return { content: [] };
  },
  die: () => process.exit(1),
  refuse() {
    throw Object.assign(new Error("busy"), { code: -32000 });
  },
  seen: () => ({ content: [], structuredContent: seen }),
};
const tools = Object.keys(handlers).map((name) => ({
  name,
  description: `The ${name} tool`,
  inputSchema: { type: "object", ...(name === "add" && { required: ["a", "b"] }) },
}));
tools.push({ name: "task", inputSchema: { type: "object" }, execution: { taskSupport: "required" } });

const server = new Server({ name: "test", version: "1" }, { capabilities: { tools: {} } });
server.setRequestHandler(ListToolsRequestSchema, ({ params }) => {
  const next = Number(params?.cursor ?? 0) + 2;
  const last = process.argv[2] === "endless" ? "0" : undefined;
  return { tools: tools.slice(next - 2, next), nextCursor: next < tools.length ? String(next) : last };
});
server.setRequestHandler(CallToolRequestSchema, ({ params }, extra) => {
  if (params.name !== "seen") seen.calls.push(params.name);
  return handlers[params.name](params.arguments, extra);
});
await server.connect(new StdioServerTransport());
