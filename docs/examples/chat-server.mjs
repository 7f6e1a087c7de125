// A chat server with one conversation per user. Run `node chat-server.mjs` and open the address that it prints.
import { appendFile } from "node:fs/promises";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { Adapter, AdapterError, defineTool } from "codex-host";
import { sqliteStore } from "codex-host/sqlite";
import { z } from "zod";

// NOT AUTHENTICATION: anyone who can connect can claim any name, and then read, approve and spend as that user.
// Take the id from a verified session or token before you let anyone else reach this server.
const keyOf = (request) => `user:${z.string().min(1).max(64).parse(request.headers["x-user"])}`;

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

const approvals = new Map();
const adapter = await Adapter.open({
  store: sqliteStore("chat.sqlite"),
  builtinTools: false, // With a shell, one user's agent could read the others' histories.
  tools: [saveNote],
  onApproval: (request, { signal }) =>
    new Promise((decide) => {
      approvals.set(request.id, { request, decide });
      signal.addEventListener("abort", () => decide("decline"));
    }).finally(() => approvals.delete(request.id)),
});

const Message = z.object({ id: z.string().min(1).max(100), text: z.string().min(1) });
const Answer = z.object({ id: z.string(), decision: z.enum(["accept", "decline"]) });

const routes = {
  async "POST /messages"(key, body, response) {
    const { id, text } = Message.parse(body);
    // A client that lost the stream sends the same id again. A turn that had finished is not run twice.
    const turn = await adapter.startTurn(key, text, { idempotencyKey: id, signal: AbortSignal.timeout(600_000) });
    response.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-store" }).flushHeaders();
    // Leaving the loop would stop the turn, so it reads on when the client has gone.
    for await (const event of turn) {
      if (["text", "approval", "decision", "done"].includes(event.type)) response.write(frame(event));
    }
    response.end();
  },
  "POST /approvals"(key, body, response) {
    const { id, decision } = Answer.parse(body);
    const approval = approvals.get(id);
    if (approval?.request.key !== key) return reply(response, 404, { message: "You have no such approval waiting" });
    approval.decide(decision);
    reply(response, 200, {});
  },
  async "POST /stop"(key, _body, response) {
    await adapter.interrupt(key);
    reply(response, 200, {});
  },
  async "GET /conversation"(key, _body, response) {
    const { turns } = await adapter.history(key, { order: "newest" });
    reply(response, 200, {
      messages: turns.toReversed().flatMap((turn) => turn.items.filter((item) => item.type === "message")),
      approvals: [...approvals.values()].map(({ request }) => request).filter((request) => request.key === key),
    });
  },
};

const server = createServer(async (request, response) => {
  try {
    // A web page can point its own name at 127.0.0.1, but it cannot change the Host that the browser sends.
    if (!/^(127\.0\.0\.1|localhost)(:\d+)?$/.test(request.headers.host)) {
      return reply(response, 403, { message: "Use 127.0.0.1 or localhost" });
    }
    if (request.url === "/") return response.writeHead(200, { "content-type": "text/html; charset=utf-8" }).end(PAGE);
    const route = routes[`${request.method} ${request.url}`];
    if (!route) return reply(response, 404, { message: "No such route" });
    const posted = request.method === "POST";
    if (posted && !(request.headers["content-length"] <= 100_000)) {
      return reply(response, 413, { message: "Send a Content-Length of at most 100,000" });
    }
    await route(keyOf(request), posted ? await json(request) : undefined, response);
  } catch (error) {
    const [status, message] = explain(error);
    if (response.headersSent) response.end(frame({ type: "error", message }));
    else reply(response, status, { message });
  }
});
server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${server.address().port}`);
});
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, async () => {
    server.close();
    await adapter.close({ drainMs: 10_000 });
    server.closeAllConnections();
  });
}

function explain(error) {
  if (error instanceof z.ZodError) return [400, `Check the X-User header and the body: ${z.prettifyError(error)}`];
  if (error instanceof SyntaxError) return [400, "The body must be JSON"];
  if (error instanceof AdapterError && error.kind === "Busy") return [409, "Wait for the answer, or stop it"];
  // The full message is for you: it may name paths and accounts.
  console.error(error);
  return [500, `That failed (${error.code ?? error.kind ?? error.name}). The server's log says why`];
}

function frame(event) {
  return `data: ${JSON.stringify(event)}\n\n`;
}

function reply(response, status, body) {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

// The model's words reach the page only through textContent and append(), never as HTML.
const PAGE = String.raw`<!doctype html>
<title>Chat</title>
<main style="white-space: pre-wrap"></main>
<form><input aria-label="Message" required> <button>Send</button> <button type="button" id="halt">Stop</button></form>
<script type="module">
const $ = (selector) => document.querySelector(selector);
const add = (parent, tag, textContent) => parent.appendChild(Object.assign(document.createElement(tag), { textContent }));
const say = (text) => add($("main"), "p", text);
const headers = { "x-user": (localStorage.user ??= crypto.randomUUID()) };
const post = (path, body = {}) => fetch(path, { method: "POST", headers, body: JSON.stringify(body) });

function ask({ id, name, arguments: args }) {
  const line = Object.assign(say("Allow " + name + " " + JSON.stringify(args) + "? "), { id });
  for (const decision of ["accept", "decline"]) {
    add(line, "button", decision).onclick = () => post("/approvals", { id, decision }).then(() => line.remove());
  }
}

async function send(message, line = say("")) {
  sessionStorage.unanswered = JSON.stringify(message);
  line.textContent = "assistant: ";
  try {
    const response = await post("/messages", message);
    if (response.ok) await read(response.body.pipeThrough(new TextDecoderStream()).getReader(), line);
    else line.append((await response.json()).message);
    delete sessionStorage.unanswered;
  } catch {
    line.append(" [reconnecting]");
    setTimeout(() => send(message, line), 2000);
  }
}

async function read(reader, line) {
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const event of frames.map((frame) => JSON.parse(frame.slice("data: ".length)))) {
      if (event.type === "text") line.append(event.delta);
      if (event.type === "approval") ask(event.request);
      if (event.type === "decision") document.getElementById(event.requestId)?.remove();
      if (event.type === "error") line.append(event.message);
    }
  }
}

$("#halt").onclick = () => post("/stop");
$("form").onsubmit = (event) => {
  event.preventDefault();
  say("user: " + $("input").value);
  send({ id: crypto.randomUUID(), text: $("input").value });
  $("form").reset();
};

const { messages, approvals } = await (await fetch("/conversation", { headers })).json();
for (const { role, text } of messages) say(role + ": " + text);
approvals.forEach(ask);
if (sessionStorage.unanswered) send(JSON.parse(sessionStorage.unanswered));
</script>`;
