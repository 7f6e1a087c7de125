// One script drives any vendor's API: a request is read into the Responses API's terms, and the events that the
// script gives are written in the vendor's.

import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { listenOnLoopback } from "./loopback.js";
import type { Channel, ResponseEvent } from "./model-channels.js";
import { playReply } from "./model-reply.js";
import { type ModelRequest, modelRequest } from "./model-request.js";
import { Recording } from "./recording.js";
import type { ModelScript, ScriptedModel } from "./scripted-model.js";

/** One request in a vendor's API, translated. */
export type Exchange =
  /** A request that the script does not see, such as a token count or one that the real API would refuse. */
  | { status: number; json: unknown }
  | {
      /** The request as a Responses body. The host's tools go by the names that the host gave them. */
      body: ModelRequest["body"];
      /** The vendor's server-sent events for one event of the Responses API. */
      write(event: ResponseEvent): string;
    };

/** A vendor's API: it translates the JSON that was posted to `url`. */
export type ModelApi = (url: string, posted: unknown) => Exchange;

/** Starts a loopback endpoint that speaks `api` and answers from `script`. Its `url` has no path. */
export async function vendorModel(script: ModelScript, api: ModelApi, { record = true } = {}): Promise<ScriptedModel> {
  const recording = new Recording<ModelRequest>(record);
  let count = 0;
  const serve = async (incoming: IncomingMessage, response: ServerResponse): Promise<void> => {
    const exchange = api(incoming.url ?? "", await json(incoming));
    if ("status" in exchange) return sendJson(response, exchange.status, exchange.json);
    const request = modelRequest(exchange.body, incoming.headers);
    recording.add(request);
    const index = count++;
    const choose = async () =>
      (typeof script === "function" ? await script(request, index) : script[index]) ??
      Promise.reject(new Error(`it has no reply for request ${index + 1}`));
    await playReply(choose, request, channelTo(response, exchange.write), index);
  };
  const server = createServer((incoming, response) =>
    serve(incoming, response).catch(() => response.headersSent || sendJson(response, 404, {})),
  );
  server.keepAliveTimeout = 0;
  return {
    url: `http://127.0.0.1:${await listenOnLoopback(server)}`,
    requests: recording.entries,
    nextRequest: (matches) => recording.next(matches),
    close: () => new Promise((resolve) => server.close(() => resolve()).closeAllConnections()),
  };
}

function channelTo(response: ServerResponse, write: (event: ResponseEvent) => string): Channel {
  const gone = new AbortController();
  response.once("close", () => gone.abort());
  return {
    isSocket: false,
    signal: gone.signal,
    send(events) {
      if (response.writableEnded) return;
      // A fault of the script is a bad request, which no agent retries.
      const { message } = Object(Object(events.at(-1)?.response).error);
      if (message && !response.headersSent)
        return sendJson(response, 400, { type: "error", error: { type: "invalid_request_error", message } });
      if (!response.headersSent) response.writeHead(200, { "content-type": "text/event-stream" });
      response.write(events.map(write).join(""));
    },
    refuse: (status, body, headers) => sendJson(response, status, body, headers),
    cut: () => void response.socket?.end(),
    end: () => void response.end(),
  };
}

function sendJson(response: ServerResponse, status: number, body: unknown, headers?: Record<string, string>): void {
  response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));
}
