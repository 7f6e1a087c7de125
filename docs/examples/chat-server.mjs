// A chat server. Run `node chat-server.mjs` and open the address that it prints. Its page is in ./chat.
// It keeps nothing in memory, so any number of these processes can serve one address.
import { createHash } from "node:crypto";
import { mkdirSync } from "node:fs";
import { appendFile, readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { resolve } from "node:path";
import { json } from "node:stream/consumers";
import { parseArgs } from "node:util";
import { Adapter, defineTool } from "codex-host";
import { sqliteStore } from "codex-host/sqlite";
import { WebSocketServer } from "ws";
import { z } from "zod";
import { isLoggedIn, startScripted } from "./chat/scripted.mjs";

// NOT AUTHENTICATION: anyone who can connect can claim any name, and then read, approve and spend as that user.
// Take the id from a verified session or token before you let anyone else reach this server.
const userOf = ({ headers }) => /(?:^|; )user=([^;]{1,64})(?:;|$)/.exec(headers.cookie)?.[1];

// Each user has the conversation "main", and as many others as they name. A name has no colon.
const keyOf = (user, name) => (name === "main" ? `user:${user}` : `chat:${name}:${user}`);
function ownerOf(key) {
  const [, name = "main", user] = /^(?:user|chat:([^:]+)):(.*)$/s.exec(key);
  return { name, user };
}
const folderOf = (user) => resolve("chat-workspaces", createHash("sha256").update(user).digest("hex").slice(0, 32));

const flags = readFlags();
const isScripted = flags.scripted || (flags.dialect === "codex" && !(await isLoggedIn()));
const scripted = isScripted ? await startScripted("chat-scripted") : undefined;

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

// A `cwd` for each key gives the agent a shell that is isolated in that folder, which needs Linux.
const shell = {
  sandbox: "workspace-write",
  approvalPolicy: "untrusted",
  conversation(key) {
    const cwd = folderOf(ownerOf(key).user);
    mkdirSync(cwd, { recursive: true, mode: 0o700 });
    return { cwd };
  },
};

const adapter = await Adapter.open({
  dialect: flags.dialect,
  // A store's conversations are in one Codex home, so the scripted model has its own of both.
  store: sqliteStore(scripted ? "chat-scripted/chat.sqlite" : "chat.sqlite"),
  env: scripted?.env,
  tools: [saveNote],
  ...(process.platform === "linux" && !flags["no-shell"] && shell),
  // A turn may wait days for a person, so its work is bounded and not its time.
  budget: { modelCalls: 100 },
  // The request waits in the store, also through a restart, until POST /approvals decides it.
  onApproval: () => "defer",
});

const Name = z.string().regex(/^[\w-]{1,64}$/, "A conversation's name is up to 64 letters, digits, _ and -");
const Message = z.object({ id: z.string().min(1).max(100), text: z.string().trim().min(1) });
const Answer = z.object({ id: z.string(), decision: z.enum(["accept", "decline"]) });

const routes = {
  async "POST /messages"({ key }, body) {
    const { id, text } = Message.parse(body);
    // A page that got no reply sends the same id again, and the turn does not run twice.
    const turn = await adapter.startTurn(key, text, { idempotencyKey: id });
    // The turn's answer, or its failure, reaches the page through /events.
    turn.result().catch(console.error);
    return { turnId: turn.id };
  },

  async "POST /approvals"({ key }, body) {
    const { id, decision } = Answer.parse(body);
    const isTheirs = (await adapter.pendingApprovals(key)).some((request) => request.id === id);
    if (!isTheirs || !(await adapter.decide(id, decision))) refuse(404, "That request no longer waits");
  },

  "POST /stop": ({ key }) => adapter.interrupt(key),

  "GET /history": ({ key, query }) => historyOf(key, query.get("cursor") ?? undefined),

  async "GET /conversations"({ user }) {
    const waiting = new Set((await adapter.pendingApprovals()).map(({ key }) => key));
    const own = (await adapter.conversations()).filter(({ key }) => ownerOf(key).user === user);
    own.sort((a, b) => b.updatedAt - a.updatedAt);
    const summary = async ({ key, title, busy }) => {
      return { name: ownerOf(key).name, title: title ?? (await giveTitle(key)), busy, waiting: waiting.has(key) };
    };
    return { scripted: isScripted, conversations: await Promise.all(own.map(summary)) };
  },
};

/** All that the page shows comes from here, so the tab that asked, a second tab and a reload are one case. */
async function sendEvents({ user, key }, send, signal) {
  // Watch first and read the history second. What falls in between then comes twice, and the page knows it by its id.
  const entries = adapter.watch(key, { signal });
  const sendState = async () => {
    const page = await historyOf(key);
    await send({ type: "state", ...page, approvals: await adapter.pendingApprovals(key), folder: folderOf(user) });
  };
  await sendState();
  let current;
  for await (const { event, turnId } of entries) {
    const isEnd = event.type === "done" || event.type === "failed";
    // Only the history has what the user said, and the work that they declined.
    if (turnId !== current || isEnd || event.type === "gap" || event.decision === "decline") await sendState();
    current = turnId;
    if (event.type === "done") await send({ type: "end", turnId, status: event.result.status });
    if (event.type === "failed")
      await send({ type: "end", turnId, status: "failed", message: explain(event.error)[1] });
    if (/^(text|withdrawn|item|output|approval|decision)$/.test(event.type)) await send({ ...event, turnId });
  }
}

const files = {
  "/": ["index.html", "text/html"],
  "/page.css": ["page.css", "text/css"],
  "/page.js": ["page.js", "text/javascript"],
  "/view.js": ["view.js", "text/javascript"],
};

const server = createServer(async (request, response) => {
  const reply = (status, body = {}) =>
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  try {
    const [path] = request.url.split("?");
    if (files[path]) return await serveFile(response, ...files[path]);
    const route = routes[`${request.method} ${path}`] ?? refuse(404, "No such route");
    const caller = callerOf(request);
    if (request.method === "GET") return reply(200, await route(caller));
    if (!(request.headers["content-length"] <= 100_000)) refuse(413, "That is too long. Send at most 100 kB");
    reply(200, await route(caller, await json(request)));
  } catch (error) {
    const [status, message] = explain(error);
    reply(status, { message });
  }
});

// A browser allows six open HTTP requests to one host, so with a stream in each tab the sixth would block them all.
const sockets = new WebSocketServer({ server, path: "/events", maxPayload: 1024 });
sockets.on("connection", async (socket, request) => {
  const gone = new AbortController();
  socket.on("close", () => gone.abort()).on("error", console.error);
  const send = (data) => new Promise((sent) => socket.send(JSON.stringify(data), sent));
  try {
    await sendEvents(callerOf(request), send, gone.signal);
  } catch (error) {
    await send({ type: "error", message: explain(error)[1] });
  }
  socket.close();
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
  const [flag, dialect] = [{ type: "boolean" }, { type: "string", default: "codex" }];
  try {
    const { values } = parseArgs({ options: { dialect, scripted: flag, "no-shell": flag } });
    if (values.scripted && values.dialect !== "codex") throw new Error("The scripted model works only with codex");
    return values;
  } catch (error) {
    console.error(`${error.message}\nUsage: node chat-server.mjs [--dialect NAME] [--scripted] [--no-shell]`);
    process.exit(2);
  }
}

/** Who asks, and about which conversation. */
function callerOf(request) {
  const { host, origin = `http://${host}` } = request.headers;
  // Another site can point its own name at 127.0.0.1, or post to it, but the browser then says so in these headers.
  const isOurs = /^(127\.0\.0\.1|localhost)(:\d+)?$/.test(host) && origin === `http://${host}`;
  if (!isOurs) refuse(403, "Use the page at 127.0.0.1 or localhost");
  const user = userOf(request) ?? refuse(401, "Send the cookie `user`");
  const query = new URLSearchParams(request.url.split("?")[1]);
  return { user, query, key: keyOf(user, Name.parse(query.get("conversation") ?? "main")) };
}

/** The latest turns or, with a cursor, those before them. */
async function historyOf(key, cursor) {
  const { turns, nextCursor } = await adapter.history(key, { order: "newest", cursor });
  return { turns: turns.toReversed(), earlier: nextCursor };
}

/** Names a conversation after the start of its first message. */
async function giveTitle(key) {
  const { turns } = await adapter.history(key, { limit: 1 });
  const title = turns[0]?.items.find((item) => item.role === "user")?.text.slice(0, 80);
  if (title) await adapter.describe(key, { title });
  return title;
}

function refuse(status, message) {
  throw Object.assign(new Error(message), { refusal: [status, message] });
}

function explain(error) {
  if (error.refusal) return error.refusal;
  if (error instanceof z.ZodError) return [400, z.prettifyError(error)];
  if (error instanceof SyntaxError) return [400, "The body must be JSON"];
  if (error.kind === "Busy") return [409, "Wait for the answer, or stop it"];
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
