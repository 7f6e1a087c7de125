// A server that someone else started, over WebSocket. Each line is one message there.

import { connect, isIPv4 } from "node:net";
import { PassThrough, Writable } from "node:stream";
import type { WebSocket } from "ws";
import { AdapterError } from "../errors.js";
import { deferred, ignore, within } from "../waiting.js";
import type { Address, Transport } from "./transport.js";

const NEWLINE = Buffer.from("\n");
const UNIX = "unix://";
/** The server takes no frame over 16 MiB. */
const FRAME_BYTES = 8 * 1024 * 1024;
/** The server closes the socket, which every key shares, on a message over this size. */
const MESSAGE_BYTES = 64 * 1024 * 1024;

/** Refuses an address that is not one, or is not safe. The error never quotes it, as it may hold a secret. */
export function checkAddress({ url, insecure }: Address): void {
  if (url.startsWith(`${UNIX}/`)) return;
  const { protocol, hostname = "", username, password } = URL.canParse(url) ? new URL(url) : ({} as Partial<URL>);
  const isLoopback =
    hostname === "localhost" || hostname === "[::1]" || (isIPv4(hostname) && hostname.startsWith("127."));
  const refuse = (why: string): AdapterError => new AdapterError("InvalidArgument", `\`connect.url\` ${why}`);
  if (protocol !== "ws:" && protocol !== "wss:") throw refuse('must be "unix:///absolute/path", "ws://…" or "wss://…"');
  if (username || password) throw refuse("must not hold credentials. Put the token in `connect.token`");
  if (protocol === "ws:" && !isLoopback && !insecure)
    throw refuse(
      "is ws:// beyond loopback, which anyone on the way can read. Use wss:// or a tunnel, or set `connect.insecure`",
    );
}

/** Connects. Ending the transport leaves the server and its turns running. */
export async function openSocket(address: Address, handshakeMs: number, maxLineBytes: number): Promise<Transport> {
  const stdout = new PassThrough();
  const gone = deferred<AdapterError>();
  let socket: WebSocket | undefined;
  let onDrop = ignore;
  let stopped = false;

  const stdin = new Writable({
    decodeStrings: false,
    write(lines: string, _encoding, done) {
      const messages = lines.split("\n").slice(0, -1);
      // What is written while there is no connection is lost, as is what was on its way when it dropped.
      if (!socket) return done();
      for (const [index, message] of messages.entries())
        send(socket, Buffer.from(message), index === messages.length - 1 ? () => done() : undefined);
    },
  });

  const redial = async (): Promise<void> => {
    // A line that is too long is the reader's to refuse, which keeps the connection.
    const opened = await dial(address, handshakeMs, Math.min(4 * maxLineBytes, 2 ** 31 - 1));
    if (stopped) return opened.terminate();
    socket = opened;
    opened.on("message", (data: Buffer) => socket === opened && stdout.write(Buffer.concat([data, NEWLINE])));
    opened.once("close", () => {
      if (socket !== opened) return;
      socket = undefined;
      if (!stopped) onDrop();
    });
  };
  await redial();

  return {
    pid: undefined,
    stdin,
    stdout,
    maxMessageBytes: MESSAGE_BYTES,
    gone: gone.promise,
    async stop(patienceMs) {
      stopped = true;
      const last = socket;
      last?.close();
      if (last) await within(new Promise((closed) => last.once("close", closed)), patienceMs);
      last?.terminate();
      gone.resolve(new AdapterError("Unavailable", "the connection to the app-server was closed"));
    },
    kill: () => socket?.terminate(),
    link: {
      onDrop(handler) {
        onDrop = handler;
      },
      redial() {
        socket?.terminate();
        socket = undefined;
        return redial();
      },
    },
  };
}

/** Sends one message, in frames that the server takes. */
export function send(socket: WebSocket, message: Buffer, sent: (() => void) | undefined): void {
  for (let start = 0; start < message.length; start += FRAME_BYTES) {
    const fin = start + FRAME_BYTES >= message.length;
    socket.send(message.subarray(start, start + FRAME_BYTES), { binary: false, fin }, fin ? sent : undefined);
  }
}

/** Opens one WebSocket to a server. */
export async function dial({ url, token }: Address, handshakeTimeout: number, maxPayload: number): Promise<WebSocket> {
  const { WebSocket } = await import("ws");
  const path = url.startsWith(UNIX) ? url.slice(UNIX.length) : undefined;
  const where = path ?? new URL(url).host;
  return new Promise((resolve, reject) => {
    const socket = new WebSocket(path ? "ws://localhost/" : url, {
      handshakeTimeout,
      maxPayload,
      perMessageDeflate: false,
      ...(token !== undefined && { headers: { authorization: `Bearer ${token}` } }),
      ...(path && { createConnection: () => connect(path) }),
    });
    socket.once("open", () => resolve(socket));
    socket.on("error", ({ message }) => {
      const refused = /response: 40[13]/.test(message);
      const remedy = refused
        ? "Check `connect.token`"
        : "Check that it runs, with `codex-host serve --listen`, and `connect.url`";
      const details = refused ? { code: "tokenRefused", retryable: false } : { code: "connectFailed" };
      reject(
        new AdapterError(
          "Unavailable",
          `cannot connect to the app-server at ${where} (${message}). ${remedy}`,
          details,
        ),
      );
    });
  });
}
