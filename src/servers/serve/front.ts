// Where hosts connect. Each host gets a connection of its own to the server, and its messages pass unchanged.

import { createHash, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { lstatSync, mkdirSync, rmSync } from "node:fs";
import { createServer, type IncomingMessage, type Server } from "node:http";
import { type AddressInfo, connect } from "node:net";
import { dirname } from "node:path";
import type { Duplex } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import type { HookRouter, Peer } from "../../dialects/codex/serve/router.js";
import { AdapterError, messageOf } from "../../errors.js";
import { dial, send } from "../../rpc/socket.js";
import { ignore } from "../../waiting.js";
import type { Child } from "./child.js";
import type { Place } from "./options.js";

const DIAL_MS = 30_000;
const MAX_MESSAGE_BYTES = 2 ** 30;
/** With more than this waiting for one side, the other is not read. */
const BACKLOG_BYTES = 2 ** 24;
/** A host whose machine has gone sends no goodbye, and its connection would keep its threads loaded. */
const KEEP_ALIVE_MS = 10_000;

/** Starts listening. `child` gives the server once there is one. */
export async function openFront(
  place: Place,
  token: string | undefined,
  child: () => Promise<Child>,
): Promise<{ url: string; close(): void }> {
  const sockets = new WebSocketServer({ noServer: true, maxPayload: MAX_MESSAGE_BYTES });
  const server = createServer({ keepAlive: true, keepAliveInitialDelay: KEEP_ALIVE_MS }, (_, response) =>
    response.writeHead(426).end(),
  );
  server.on("upgrade", async (request: IncomingMessage, socket: Duplex, head: Buffer) => {
    const refuse = (status: string): void => void socket.end(`HTTP/1.1 ${status}\r\n\r\n`, () => socket.destroy());
    socket.on("error", ignore);
    if (token !== undefined && !isSame(request.headers.authorization ?? "", `Bearer ${token}`))
      return refuse("401 Unauthorized");
    try {
      const { url, router } = await child();
      const far = await dial({ url }, DIAL_MS, MAX_MESSAGE_BYTES);
      if (socket.destroyed) return far.terminate();
      socket.once("close", () => far.terminate());
      sockets.handleUpgrade(request, socket, head, (near) => join(near, far, router));
    } catch {
      refuse("503 Service Unavailable");
    }
  });
  await listen(server, place).catch((cause) => {
    const where = "path" in place ? place.path : `${place.host}:${place.port}`;
    const message = `cannot listen on ${where}: ${messageOf(cause)}. Stop what uses it, or choose another address`;
    throw new AdapterError("Unavailable", message, { cause, code: "listenFailed", retryable: false });
  });
  const { address, port, family } = server.address() as AddressInfo;
  return {
    url: "path" in place ? `unix://${place.path}` : `ws://${family === "IPv6" ? `[${address}]` : address}:${port}`,
    close() {
      server.close().closeAllConnections();
      for (const socket of sockets.clients) socket.terminate();
    },
  };
}

function join(near: WebSocket, far: WebSocket, router: HookRouter): void {
  const peer: Peer = { send: (message) => near.send(JSON.stringify(message)) };
  near.on("message", (data: Buffer) => router.takes(peer, data) || pass(data, near, far));
  far.on("message", (data: Buffer) => {
    router.sees(peer, data);
    pass(data, far, near);
  });
  near.on("error", ignore).once("close", () => router.leave(peer));
  far.once("close", () => near.terminate());
}

function pass(data: Buffer, from: WebSocket, to: WebSocket): void {
  const isBehind = to.bufferedAmount > BACKLOG_BYTES;
  if (isBehind) from.pause();
  send(to, data, isBehind ? () => from.resume() : undefined);
}

async function listen(server: Server, place: Place): Promise<void> {
  if (!("path" in place)) return void (await once(server.listen(place), "listening"));
  mkdirSync(dirname(place.path), { recursive: true, mode: 0o700 });
  await removeIfStale(place.path);
  // The socket is made within `listen`, so there is no moment at which another user could connect.
  const mask = process.umask(0o177);
  try {
    server.listen({ ...place, exclusive: true });
  } finally {
    process.umask(mask);
  }
  await once(server, "listening");
}

/** A `serve` that was killed leaves its socket behind. */
async function removeIfStale(path: string): Promise<void> {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found) return;
  if (!found.isSocket()) throw new Error("something that is not a socket has that name");
  const probe = connect(path);
  const refusal = await once(probe, "connect").then(ignore, (error) => error.code);
  probe.destroy();
  if (refusal !== "ECONNREFUSED") throw new Error("another server listens there");
  rmSync(path);
}

function isSame(given: string, wanted: string): boolean {
  const digest = (text: string): Buffer => createHash("sha256").update(text).digest();
  return timingSafeEqual(digest(given), digest(wanted));
}
