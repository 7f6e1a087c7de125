// The two ways in which the server reaches a model: a POST answered by server-sent events, and a WebSocket.

import type { IncomingHttpHeaders, IncomingMessage, Server, ServerResponse } from "node:http";
import { buffer, json } from "node:stream/consumers";
import type { WebSocket } from "ws";
import type { InputItem, ModelRequest } from "./model-request.js";

/** Any Responses API event. */
export type ResponseEvent = { type: string; [member: string]: unknown };

/** Where one response goes. */
export interface Channel {
  readonly isSocket: boolean;
  /** Aborts when the server no longer listens to this response. */
  readonly signal: AbortSignal;
  send(events: ResponseEvent[]): void;
  /** Answers with an HTTP error, in place of any event. */
  refuse(status: number, body: unknown, headers?: Record<string, string>): void;
  /** Drops the connection, after what was sent has arrived. */
  cut(): void;
  end(): void;
}

/** Answers one request. It never rejects. */
export type Responder = (body: ModelRequest["body"], headers: IncomingHttpHeaders, channel: Channel) => Promise<void>;

/** Answers a POST. */
export async function servePost(
  incoming: IncomingMessage,
  response: ServerResponse,
  respond: Responder,
): Promise<void> {
  const body = incoming.method === "POST" && isResponses(incoming) && (await bodyOf(incoming).catch(() => false));
  if (!body) return void response.writeHead(404).end();
  const gone = new AbortController();
  response.once("close", () => gone.abort());
  await respond(body as ModelRequest["body"], incoming.headers, {
    isSocket: false,
    signal: gone.signal,
    send(events) {
      if (!response.headersSent) response.writeHead(200, { "content-type": "text/event-stream" });
      response.write(events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join(""));
    },
    refuse: (status, error, headers) =>
      void response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(error)),
    cut: () => void response.socket?.end(),
    end: () => void response.end(),
  });
}

/** Lets `server` take WebSockets too. It returns the way to drop them all. */
export async function serveSockets(server: Server, respond: Responder): Promise<() => void> {
  const { WebSocketServer } = await import("ws");
  const sockets = new WebSocketServer({
    server,
    maxPayload: 0,
    verifyClient: ({ req }: { req: IncomingMessage }) => isResponses(req),
  });
  sockets.on("connection", (socket, { headers }) => serveSocket(socket, headers, respond));
  return () => {
    for (const socket of sockets.clients) socket.terminate();
  };
}

function serveSocket(socket: WebSocket, headers: IncomingHttpHeaders, respond: Responder): void {
  /** The last request's input and what was answered, which the next request may continue. */
  let history: InputItem[] = [];
  let lastId: unknown;
  let current = new AbortController();
  const write = (event: object): void => socket.send(JSON.stringify(event));
  socket.on("error", () => socket.terminate()).on("close", () => current.abort());
  socket.on("message", (data) => {
    const { type, generate, ...body } = JSON.parse(String(data));
    if (type === "response.interrupt") {
      const id = body.response_id;
      write({ type: "response.interrupt.accepted", response_id: id });
      if (!current.signal.aborted)
        write({ type: "response.incomplete", response: { id, incomplete_details: { reason: "interrupted" } } });
      return current.abort();
    }
    if (body.previous_response_id && body.previous_response_id !== lastId) {
      return write({
        type: "error",
        status: 400,
        error: { code: "previous_response_not_found", message: "Not found." },
      });
    }
    history = [...(body.previous_response_id ? history : []), ...(body.input ?? [])];
    if (generate === false) {
      // A warm-up, which the script does not see.
      lastId = "resp_warm_up";
      for (const type of ["response.created", "response.completed"]) write({ type, response: { id: lastId } });
      return;
    }
    const own = new AbortController();
    current = own;
    void respond({ ...body, input: [...history] }, headers, {
      isSocket: true,
      signal: own.signal,
      send(events) {
        for (const event of own.signal.aborted ? [] : events) {
          if (event.type === "response.created") lastId = Object(event.response).id;
          if (event.type === "response.output_item.done") history.push(event.item as InputItem);
          write(event);
        }
      },
      refuse(status, error, headers) {
        write({
          type: "error",
          status,
          headers,
          ...(typeof error === "object" ? error : { error: { message: error } }),
        });
        own.abort();
      },
      cut: () => socket.close(),
      end: () => own.abort(),
    });
  });
}

/** Under a ChatGPT login the server compresses what it posts. */
async function bodyOf(incoming: IncomingMessage): Promise<unknown> {
  if (incoming.headers["content-encoding"] !== "zstd") return json(incoming);
  const { decompress } = await import("fzstd");
  return JSON.parse(Buffer.from(decompress(await buffer(incoming))).toString());
}

function isResponses({ url }: IncomingMessage): boolean {
  return url?.endsWith("/responses") === true;
}
