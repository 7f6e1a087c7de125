import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { messageOf } from "../errors.js";
import { listenOnLoopback } from "./loopback.js";
import { failReply, type ModelReply, playReply } from "./model-reply.js";
import { type ModelRequest, modelRequest } from "./model-request.js";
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
 * turn with the reason. With `record: false`, requests are not kept.
 */
export async function scriptedModel(script: ModelScript, { record = true } = {}): Promise<ScriptedModel> {
  if (typeof script !== "function" && !Array.isArray(script)) {
    throw new TypeError('The script must be an array of replies, such as ["Hello"], or a function that returns one');
  }
  const recording = new Recording<ModelRequest>(record);
  let count = 0;

  async function answer(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const request = modelRequest((await json(incoming)) as ModelRequest["body"], incoming.headers);
    const index = count++;
    recording.add(request);
    const reply = typeof script === "function" ? await script(request, index) : script[index];
    if (reply === undefined) throw new Error(`it has no reply for request ${index + 1}`);
    await playReply(reply, response, index);
  }

  const server = createServer((incoming, response) => {
    if (incoming.method !== "POST" || !incoming.url?.endsWith("/responses")) return void response.writeHead(404).end();
    answer(incoming, response).catch((error) => {
      failReply(response, `The model's script failed: ${messageOf(error)}`);
    });
  });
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
      }),
  };
}
