import { on, once } from "node:events";
import { createServer, request } from "node:http";
import { connect } from "node:net";
import { onTestFinished } from "vitest";
import { WebSocket } from "ws";
import { run } from "./examples.js";

/** Starts the chat server. `as` gives a client for one conversation of a user. */
export async function chatServer(codex, cwd, { args = [], port = "0" } = {}) {
  const child = run("chat-server.mjs", codex, cwd, args, { PORT: port });
  const { value: url } = await child.iterable().next();
  if (!url) throw new Error((await child).stderr);
  return { child, url, as: (user, conversation) => client(url, user, conversation) };
}

/** Starts `count` chat servers behind one address. `restart` kills them all, and starts as many at once. */
export async function chatHosts(codex, cwd, count, args = []) {
  const start = (port) => Promise.all(Array.from({ length: count }, () => chatServer(codex, cwd, { args, port })));
  let hosts = await start();
  const url = count === 1 ? hosts[0].url : await roundRobin(() => hosts.map((host) => new URL(host.url).port));
  async function restart() {
    for (const { child } of hosts) child.kill("SIGKILL");
    await Promise.all(hosts.map(({ child }) => child));
    hosts = await start(count === 1 ? new URL(url).port : "0");
  }
  return { url, restart, firstUrl: hosts[0].url };
}

/** A proxy that gives each request to another port than the last of its kind. The first message and socket go apart. */
async function roundRobin(ports) {
  const counts = { "/events": 1 };
  function next({ url }) {
    const [path] = url.split("?");
    counts[path] = (counts[path] ?? 0) + 1;
    return { host: "127.0.0.1", port: ports()[counts[path] % ports().length] };
  }
  const proxy = createServer((asked, response) => {
    const { url: path, method, headers } = asked;
    const passed = request({ ...next(asked), path, method, headers, agent: false }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    asked.pipe(passed).on("error", () => response.destroy());
  });
  proxy.on("upgrade", (asked, socket) => {
    const host = connect(next(asked));
    const headers = Object.entries(asked.headers).map(([name, value]) => `${name}: ${value}\r\n`);
    host.write(`GET ${asked.url} HTTP/1.1\r\n${headers.join("")}\r\n`);
    host.on("error", () => socket.destroy()).pipe(socket);
    socket.on("error", () => host.destroy()).pipe(host);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => proxy.close().closeAllConnections());
  return `http://127.0.0.1:${proxy.address().port}`;
}

/** What the page does, for one conversation of a user. */
export function client(url, user, conversation = "main", more = {}) {
  const headers = { cookie: `user=${user}`, ...more };
  const at = (path) => `${url}${path}?conversation=${conversation}`;
  const get = async (path) => (await fetch(at(path), { headers })).json();
  const post = (path, body) => fetch(at(path), { method: "POST", headers, body: JSON.stringify(body) });

  /** Gives the first event, and a function that reads up to the next event of a type. */
  async function watch() {
    const socket = new WebSocket(at("/events").replace("http", "ws"), { headers });
    onTestFinished(() => socket.terminate());
    const messages = on(socket, "message", { close: ["close"] });
    async function next(type) {
      for (let step = await messages.next(); !step.done; step = await messages.next()) {
        const event = JSON.parse(step.value[0]);
        if (event.type === type) return event;
        if (event.type === "error") throw new Error(event.message);
      }
      throw new Error(`The socket closed with no ${type} event`);
    }
    return { state: await next("state"), next };
  }

  /** Posts a message, and gives the reader of its events. */
  async function send(id, text) {
    const { next } = await watch();
    const response = await post("/messages", { id, text });
    if (!response.ok) throw new Error(await response.text());
    return next;
  }

  const said = async () =>
    (await get("/history")).turns.flatMap(({ items }) => items.flatMap(({ text }) => text ?? []));
  return { post, watch, send, said, list: () => get("/conversations"), state: async () => (await watch()).state };
}
