// A chat server. Run `node chat-server.mjs` and open the address that it prints. Its page is in ./chat.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { appendFile, readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { resolve } from "node:path";
import { json } from "node:stream/consumers";
import { parseArgs } from "node:util";
import { Adapter, AdapterError, defineTool } from "codex-host";
import { sqliteStore } from "codex-host/sqlite";
import { z } from "zod";
import { isLoggedIn, startScripted } from "./chat/scripted.mjs";

// NOT AUTHENTICATION: anyone who can connect can claim any name, and then read, approve and spend as that user.
// Take the id from a verified session or token before you let anyone else reach this server.
const userOf = (request) => z.string().min(1).max(64).parse(request.headers["x-user"]);

// Each user has the conversation "main", and as many others as they name. A name has no colon.
const keyOf = (user, name) => (name === "main" ? `user:${user}` : `chat:${name}:${user}`);
function ownerOf(key) {
  const [, name = "main", user] = /^(?:user|chat:([^:]+)):(.*)$/s.exec(key);
  return { name, user };
}
const folderOf = (user) => resolve("chat-workspaces", createHash("sha256").update(user).digest("hex").slice(0, 32));

const flags = readFlags();
const scripted = flags.scripted || !(await isLoggedIn()) ? await startScripted("chat-scripted") : undefined;
// A shell is safe to share only under `isolation`, which needs Linux.
const hasShell = process.platform === "linux" && !flags["no-shell"];

const saveNote = defineTool({
  name: "save_note",
  description: "Saves a note for the user",
  inputSchema: z.object({ note: z.string() }),
  needsApproval: true,
  async execute({ note }, { key }) {
    await appendFile("notes.ndjson", `${JSON.stringify({ key, note })}\n`, { mode: 0o600 });
    return "Saved";
  },
});

const adapter = await Adapter.open({
  // A store's conversations are in one Codex home, so the scripted model has its own of both.
  store: sqliteStore(scripted ? "chat-scripted/chat.sqlite" : "chat.sqlite"),
  env: scripted?.env,
  tools: [saveNote],
  ...(hasShell
    ? { isolation: true, sandbox: "workspace-write", approvalPolicy: "untrusted" }
    : { builtinTools: false }),
  conversation(key) {
    const cwd = folderOf(ownerOf(key).user);
    mkdirSync(cwd, { recursive: true, mode: 0o700 });
    return { cwd };
  },
  // A turn may wait days for a person, so its work is bounded and not its time.
  budget: { modelCalls: 100 },
  // The request waits in the store, also through a restart, until POST /approvals decides it.
  onApproval: () => "defer",
});

const Name = z.string().regex(/^[\w-]{1,64}$/, "A conversation's name is up to 64 letters, digits, _ and -");
const Message = z.object({ id: z.string().min(1).max(100), text: z.string().min(1) });
const Answer = z.object({ id: z.string(), decision: z.enum(["accept", "decline"]) });
const titles = new Map();

const routes = {
  async "POST /messages"({ key, body }, response) {
    const { id, text } = Message.parse(body);
    // A client that lost the stream sends the same id again. A turn that had finished is not run twice.
    const turn = await adapter.startTurn(key, text, { idempotencyKey: id });
    startStream(response);
    // Leaving the loop would stop the turn, so it reads on when the client has gone.
    for await (const event of turn) {
      if (["text", "approval", "decision", "done"].includes(event.type)) response.write(frame(event));
    }
    response.end();
  },

  // All that the page shows comes from here, so the tab that asked, a second tab and a reload are one case.
  async "GET /events"({ user, key, signal }, response) {
    // Watch first and read the history second. What falls in between then comes twice, and the page knows it by its id.
    const entries = adapter.watch(key, { signal });
    const send = (data) => response.write(frame(data)) || once(response, "drain", { signal });
    const sendState = async () => send({ type: "state", folder: folderOf(user), ...(await stateOf(key)) });
    startStream(response);
    await sendState();
    let current;
    for await (const { event, turnId, messageId, phase, withdrawn } of entries) {
      // What the user said is no event, so each turn begins with the history.
      if (turnId !== current || event.type === "gap") await sendState();
      current = turnId;
      if (withdrawn) await send({ type: "withdrawn", turnId, messageId: withdrawn });
      if (event.type === "done" || event.type === "failed") {
        const ending = event.error ? { status: "failed", message: explain(event.error)[1] } : event.result;
        const { status, message } = ending;
        await send({ type: "end", turnId, status, message, approvals: await adapter.pendingApprovals(key) });
      } else if (["text", "item", "output", "approval", "decision"].includes(event.type)) {
        await send({ ...event, turnId, messageId, phase });
      }
    }
    response.end();
  },

  async "POST /approvals"({ key, body }, response) {
    const { id, decision } = Answer.parse(body);
    const isTheirs = (await adapter.pendingApprovals(key)).some((request) => request.id === id);
    if (isTheirs && (await adapter.decide(id, decision))) reply(response, 200, {});
    else reply(response, 404, { message: "You have no such approval waiting" });
  },

  async "POST /stop"({ key }, response) {
    await adapter.interrupt(key);
    reply(response, 200, {});
  },

  async "GET /conversation"({ key }, response) {
    const { turns, approvals } = await stateOf(key);
    const messages = turns.flatMap((turn) => turn.items.filter((item) => item.type === "message"));
    reply(response, 200, { messages, approvals });
  },

  async "GET /conversations"({ user }, response) {
    const waiting = new Set((await adapter.pendingApprovals()).map(({ key }) => key));
    const own = (await adapter.conversations()).filter(({ key }) => ownerOf(key).user === user);
    const describe = async ({ key, busy, updatedAt }) => {
      return { name: ownerOf(key).name, title: await titleOf(key), updatedAt, busy, waiting: waiting.has(key) };
    };
    reply(response, 200, { scripted: !!scripted, conversations: await Promise.all(own.map(describe)) });
  },
};

const files = {
  "/": ["index.html", "text/html"],
  "/page.css": ["page.css", "text/css"],
  "/page.js": ["page.js", "text/javascript"],
  "/view.js": ["view.js", "text/javascript"],
};

const server = createServer(async (request, response) => {
  const gone = new AbortController();
  response.on("close", () => gone.abort());
  try {
    // A web page can point its own name at 127.0.0.1, but it cannot change the Host that the browser sends.
    if (!/^(127\.0\.0\.1|localhost)(:\d+)?$/.test(request.headers.host)) {
      return reply(response, 403, { message: "Use 127.0.0.1 or localhost" });
    }
    const [path, query] = request.url.split("?");
    if (files[path]) return await serveFile(response, ...files[path]);
    const route = routes[`${request.method} ${path}`];
    if (!route) return reply(response, 404, { message: "No such route" });
    const posted = request.method === "POST";
    if (posted && !(request.headers["content-length"] <= 100_000)) {
      return reply(response, 413, { message: "Send a Content-Length of at most 100,000" });
    }
    const user = userOf(request);
    const key = keyOf(user, Name.parse(new URLSearchParams(query).get("conversation") ?? "main"));
    await route({ user, key, body: posted ? await json(request) : undefined, signal: gone.signal }, response);
  } catch (error) {
    if (error.name === "AbortError" && gone.signal.aborted) return;
    const [status, message] = explain(error);
    if (response.headersSent) response.end(frame({ type: "error", message }));
    else reply(response, status, { message });
  }
});
server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  if (scripted) console.error("The model is scripted. For a real one, run `npx codex login` and leave out --scripted.");
  console.log(`http://127.0.0.1:${server.address().port}`);
});
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, async () => {
    server.close();
    await adapter.close({ drainMs: 10_000 });
    await scripted?.close();
    server.closeAllConnections();
  });
}

function readFlags() {
  try {
    return parseArgs({ options: { scripted: { type: "boolean" }, "no-shell": { type: "boolean" } } }).values;
  } catch (error) {
    console.error(`${error.message}\nUsage: node chat-server.mjs [--scripted] [--no-shell]`);
    process.exit(2);
  }
}

async function stateOf(key) {
  const { turns } = await adapter.history(key, { order: "newest" });
  return { turns: turns.toReversed(), approvals: await adapter.pendingApprovals(key) };
}

/** The start of a conversation's first message. */
async function titleOf(key) {
  if (!titles.get(key)) {
    const { turns } = await adapter.history(key, { limit: 1 });
    titles.set(key, turns[0]?.items.find((item) => item.role === "user")?.text.slice(0, 80));
  }
  return titles.get(key);
}

function explain(error) {
  if (error instanceof z.ZodError) return [400, `Check X-User, the query and the body: ${z.prettifyError(error)}`];
  if (error instanceof SyntaxError) return [400, "The body must be JSON"];
  if (error instanceof AdapterError && error.kind === "Busy") return [409, "Wait for the answer, or stop it"];
  // The full message is for you: it may name paths and accounts.
  console.error(error);
  if (error.code === "noSandbox") return [500, "This system has no sandbox. Start the server with --no-shell"];
  return [500, `That failed (${error.code ?? error.kind ?? error.name}). The server's log says why`];
}

async function serveFile(response, name, type) {
  const content = await readFile(new URL(`chat/${name}`, import.meta.url));
  // No script runs but the page's own, and no other site can frame the Approve button.
  const policy = "default-src 'self'; img-src data:; frame-ancestors 'none'";
  response.writeHead(200, { "content-type": `${type}; charset=utf-8`, "content-security-policy": policy }).end(content);
}

function startStream(response) {
  response.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-store" }).flushHeaders();
}

function frame(event) {
  return `data: ${JSON.stringify(event)}\n\n`;
}

function reply(response, status, body) {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}
