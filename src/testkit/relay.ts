import { createServer, type Socket } from "node:net";
import { StringDecoder } from "node:string_decoder";
import { listenOnLoopback } from "./loopback.js";

/** How a fake's child was started. */
export interface ChildStart {
  readonly pid: number;
  /** What the adapter appended to `options.args`. */
  readonly args: string[];
  readonly cwd: string;
  readonly env: Record<string, string>;
}

/** The child's side of the pipes. Commands take effect in call order; each promise resolves once its own has. */
export interface RelayChild {
  send(line: string): void;
  write(bytes: string | Uint8Array): Promise<void>;
  stderr(bytes: string | Uint8Array): Promise<void>;
  closeStdin(): Promise<void>;
  exit(code: number): Promise<void>;
}

/** Starts listening for relay children: real processes whose standard streams this process reads and writes. */
export async function listenForChildren(onChild: (child: RelayChild, start: ChildStart) => (line: string) => void) {
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket);
    socket.on("close", () => sockets.delete(socket));
    drive(socket, onChild);
  });
  const port = await listenOnLoopback(server);
  return {
    options: { executable: process.execPath, args: ["-e", PROGRAM, "--", String(port)] },
    close: () =>
      new Promise<void>((resolve) => {
        server.close(() => resolve());
        for (const socket of sockets) socket.destroy();
      }),
  };
}

// A frame is a kind (one byte), a length (four bytes) and that many bytes.
const FRAME = { start: 0, stdin: 1, stdout: 2, stderr: 3, closeStdin: 4, exit: 5, sync: 6 };
const HEADER_BYTES = 5;
const PIECE_BYTES = 64 * 1024;

// Source text rather than a file, so that it runs the same from TypeScript sources, from dist and from a bundle.
const PROGRAM = `
const [port, ...args] = process.argv.slice(1);
const socket = require("node:net").connect({ host: "127.0.0.1", port: Number(port), noDelay: true });
const send = (kind, body = Buffer.alloc(0)) => {
  const header = Buffer.alloc(${HEADER_BYTES}, kind);
  header.writeUInt32BE(body.length, 1);
  socket.write(Buffer.concat([header, body]));
};
const write = (stream, body) => new Promise((resolve) => stream.write(body, resolve));
send(${FRAME.start}, Buffer.from(JSON.stringify({ pid: process.pid, args, cwd: process.cwd(), env: process.env })));
process.stdin.on("data", (chunk) => send(${FRAME.stdin}, chunk)).on("end", () => send(${FRAME.closeStdin}));
(async () => {
  let held = Buffer.alloc(0);
  for await (const chunk of socket) {
    held = Buffer.concat([held, chunk]);
    while (held.length >= ${HEADER_BYTES} && held.length >= ${HEADER_BYTES} + held.readUInt32BE(1)) {
      const kind = held[0];
      const body = held.subarray(${HEADER_BYTES}, ${HEADER_BYTES} + held.readUInt32BE(1));
      held = held.subarray(${HEADER_BYTES} + body.length);
      if (kind === ${FRAME.stdout}) await write(process.stdout, body);
      if (kind === ${FRAME.stderr}) await write(process.stderr, body);
      if (kind === ${FRAME.sync}) send(kind);
      if (kind === ${FRAME.exit}) process.exit(Number(body));
      if (kind === ${FRAME.closeStdin}) {
        await new Promise((resolve) => process.stdin.destroy().once("close", resolve));
        require("node:fs").closeSync(0);
      }
    }
  }
})().catch((error) => console.error("The fake server is closed:", error.message)).then(() => process.exit(1));
`;

function drive(socket: Socket, onChild: Parameters<typeof listenForChildren>[0]): void {
  const syncs: (() => void)[] = [];
  // A child that was killed resets its socket; "close" follows and releases whoever waits.
  socket.on("error", () => {});
  socket.on("close", () => {
    for (const resolve of syncs.splice(0)) resolve();
  });

  const command = (kind: number, bytes: string | Uint8Array = "") => {
    if (socket.writable) writeFrames(socket, kind, typeof bytes === "string" ? Buffer.from(bytes) : bytes);
  };
  const confirmed = (kind: number, bytes?: string | Uint8Array) => {
    command(kind, bytes);
    command(FRAME.sync);
    return socket.destroyed ? Promise.resolve() : new Promise<void>((resolve) => syncs.push(resolve));
  };
  const child: RelayChild = {
    send: (line) => command(FRAME.stdout, `${line}\n`),
    write: (bytes) => confirmed(FRAME.stdout, bytes),
    stderr: (bytes) => confirmed(FRAME.stderr, bytes),
    closeStdin: () => confirmed(FRAME.closeStdin),
    exit: (code) => confirmed(FRAME.exit, String(code)),
  };

  let onStdin: ((bytes: Buffer) => void) | undefined;
  readFrames(socket, (kind, body) => {
    if (kind === FRAME.start) onStdin = splitLines(onChild(child, JSON.parse(body.toString())));
    else if (kind === FRAME.stdin) onStdin?.(body);
    else if (kind === FRAME.sync) syncs.shift()?.();
    else if (kind === FRAME.closeStdin) void child.exit(0);
  });
}

function writeFrames(socket: Socket, kind: number, bytes: Uint8Array): void {
  // Whatever one tick sends goes out in one write.
  socket.cork();
  process.nextTick(() => socket.uncork());
  let offset = 0;
  do {
    const piece = bytes.subarray(offset, offset + PIECE_BYTES);
    const header = Buffer.alloc(HEADER_BYTES, kind);
    header.writeUInt32BE(piece.length, 1);
    socket.write(header);
    socket.write(piece);
    offset += PIECE_BYTES;
  } while (offset < bytes.length);
}

function readFrames(socket: Socket, onFrame: (kind: number, body: Buffer) => void): void {
  let held = Buffer.alloc(0);
  socket.on("data", (chunk) => {
    held = Buffer.concat([held, chunk]);
    while (held.length >= HEADER_BYTES) {
      const end = HEADER_BYTES + held.readUInt32BE(1);
      if (held.length < end) return;
      const frame = held.subarray(0, end);
      held = held.subarray(end);
      onFrame(frame.readUInt8(0), frame.subarray(HEADER_BYTES));
    }
  });
}

function splitLines(onLine: (line: string) => void): (bytes: Buffer) => void {
  const decoder = new StringDecoder();
  let partial = "";
  return (bytes) => {
    const lines = decoder.write(bytes).split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    for (const line of lines) onLine(line);
  };
}
