import { createServer } from "node:http";
import { listenOnLoopback } from "./loopback.js";
import { type Responder, servePost, serveSockets } from "./model-channels.js";
import { type ModelReply, playReply } from "./model-reply.js";
import { type ModelRequest, modelRequest } from "./model-request.js";
import { refusalOf } from "./model-rules.js";
import { Recording } from "./recording.js";

/** A reply for each request in order, or a function of the request and its index, counted from 0. */
export type ModelScript =
  readonly ModelReply[] | ((request: ModelRequest, index: number) => ModelReply | Promise<ModelReply>);

/** A running scripted model. */
export interface ScriptedModel {
  /** The provider's base URL. */
  readonly url: string;
  /** Every request so far, oldest first. */
  readonly requests: readonly ModelRequest[];
  /** The oldest matching request that this method hasn't returned yet, waiting for one if need be. */
  nextRequest(matches?: (request: ModelRequest) => boolean): Promise<ModelRequest>;
  /** Stops listening and drops stalled responses. */
  close(): Promise<void>;
}

/**
 * Starts a loopback Responses endpoint that answers from `script`. A script that throws or runs out fails that
 * turn with the reason. With `record: false`, requests are not kept. Unless `stock` is false, it also speaks
 * WebSocket, and refuses what the real API would.
 */
export async function scriptedModel(script: ModelScript, { record = true, stock = true } = {}): Promise<ScriptedModel> {
  if (typeof script !== "function" && !Array.isArray(script)) {
    throw new TypeError('The script must be an array of replies, such as ["Hello"], or a function that returns one');
  }
  const recording = new Recording<ModelRequest>(record);
  let count = 0;

  const respond: Responder = async (body, headers, channel) => {
    const request = modelRequest(body, headers);
    recording.add(request);
    const message = stock && refusalOf(body);
    if (message) return channel.refuse(400, { error: { type: "invalid_request_error", message } });
    const index = count++;
    const choose = async (): Promise<ModelReply> => {
      const reply = typeof script === "function" ? await script(request, index) : script[index];
      if (reply === undefined) throw new Error(`it has no reply for request ${index + 1}`);
      return reply;
    };
    await playReply(choose, request, channel, index);
  };

  const server = createServer((incoming, response) => void servePost(incoming, response, respond));
  const dropSockets = stock ? await serveSockets(server, respond) : undefined;
  // Closing an idle connection could race the server's next request and show up as a retry.
  server.keepAliveTimeout = 0;

  return {
    url: `http://127.0.0.1:${await listenOnLoopback(server)}/v1`,
    requests: recording.entries,
    nextRequest: (matches) => recording.next(matches),
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
        dropSockets?.();
      }),
  };
}
