// Over HTTP the SDK never fails a request whose answer can no longer come. Two things show that it cannot: the server
// stops answering pings, or the response that was to carry the answer ends.

import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import type { Client } from "@modelcontextprotocol/sdk/client/index.js";
import type { RequestOptions } from "@modelcontextprotocol/sdk/shared/protocol.js";
import { messageOf } from "../../errors.js";
import { deferred } from "../../waiting.js";

/** How often a server with an open call is pinged, and how many pings in a row must fail to reach it. */
const [PING_MS, LOST_PINGS] = [5000, 3];
/** How long the SDK gets to read the rest of a response that has ended. */
const DRAIN_MS = 1000;

/** Sends a request, and rejects once its answer is lost. `cancel` then makes the SDK let go of it. */
export async function unlessLost<Result>(
  client: Partial<Pick<Client, "ping" | "transport">>,
  cancel: AbortController,
  send: (options: RequestOptions) => Promise<Result>,
): Promise<Result> {
  const lost = deferred<never>();
  let failedPings = 0;
  const judge = (error: unknown): void => {
    const { name, code } = Object(error);
    failedPings = name === "McpError" || code === 429 ? 0 : failedPings + 1;
    if (failedPings >= LOST_PINGS) lost.reject(new Error(`it cannot be reached: ${messageOf(error)}`));
  };
  const pings = setInterval(() => client.ping?.().then(() => (failedPings = 0), judge), PING_MS);

  // The SDK itself picks up a stream whose events have ids.
  let isResumable = false;
  let draining: NodeJS.Timeout | undefined;
  const onEnd = (): void => {
    draining = setTimeout(() => isResumable || lost.reject(new Error("its response ended early")), DRAIN_MS);
  };
  const request = (): Promise<Result> =>
    Promise.race([send({ signal: cancel.signal, onresumptiontoken: () => (isResumable = true) }), lost.promise]);
  lost.promise.catch((error) => setImmediate(() => cancel.abort(error)));
  try {
    return await ("terminateSession" in Object(client.transport) ? watchingResponse(request, onEnd) : request());
  } finally {
    clearInterval(pings);
    clearTimeout(draining);
  }
}

type FetchEvent = { request: object; response?: { statusCode: number; headers: Buffer[] } };

/** Tells which call a `fetch` was made for. Tracking costs every promise of the process, so it is on only briefly. */
const sending = new AsyncLocalStorage<object>();
let unanswered = 0;

/**
 * Calls `onEnd` when the HTTP response to `request` ends. The SDK does not report that, but Node's `fetch` does, on
 * its diagnostics channels.
 */
async function watchingResponse<Result>(request: () => Promise<Result>, onEnd: () => void): Promise<Result> {
  // A redirect or a login makes several requests for one call.
  const requests = new WeakSet<object>();
  let answering: object | undefined;
  const ended = ({ request }: FetchEvent): void => void (request === answering && onEnd());
  const stopTracking = (): void => void (--unanswered === 0 && sending.disable());
  const listeners = Object.entries({
    create: ({ request }: FetchEvent) => void (sending.getStore() === requests && requests.add(request)),
    headers({ request, response }: FetchEvent) {
      if (answering || !requests.has(request) || !isEventStream(response)) return;
      answering = request;
      stopTracking();
    },
    trailers: ended,
    error: ended,
  }) as [string, (event: unknown) => void][];
  unanswered++;
  for (const [name, listener] of listeners) subscribe(`undici:request:${name}`, listener);
  try {
    return await sending.run(requests, request);
  } finally {
    for (const [name, listener] of listeners) unsubscribe(`undici:request:${name}`, listener);
    if (!answering) stopTracking();
  }
}

/** When a response of any other kind breaks off, the SDK fails the request itself. */
function isEventStream(response: FetchEvent["response"]): boolean {
  return response?.statusCode === 200 && /(^|,)content-type,text\/event-stream/i.test(String(response.headers));
}
