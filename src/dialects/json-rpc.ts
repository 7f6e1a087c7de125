// The line of every dialect that speaks JSON-RPC.

import type { Notice, Request } from "../conversations/signals.js";
import { Connection, type RequestId, RPC_CODES } from "../rpc/connection.js";
import type { Shortcut } from "../rpc/reader.js";
import { ignore } from "../waiting.js";
import type { Line, Surroundings } from "./contract/client.js";
import { threadNamedIn } from "./wire.js";

/** What sets one dialect's JSON-RPC apart. */
export interface Framing {
  /** Members of every message we send. */
  envelope: object;
  /** A request that is cheap to answer, or to refuse. */
  ping: { method: string; params: object };
  /** Parses the commonest lines sooner than `JSON.parse`, to the same result. */
  shortcut?: Shortcut;
}

/** Reads a server's messages in our terms. No method throws. */
export interface MessageReader {
  /** Reads a notification, and passes on what it means to us, if anything. */
  notice(method: string, params: unknown, emit: (notice: Notice) => void): void;
  request(id: RequestId, method: string, params: unknown): Request;
  /** Answers a request that belongs to no thread, if it is one that we can. */
  answer?(method: string, params: unknown): Promise<unknown> | undefined;
}

/** Starts reading a server's output. */
export function openJsonRpc(
  { envelope, ping, shortcut }: Framing,
  reader: MessageReader,
  surroundings: Surroundings,
): Line & { rpc: Connection } {
  const { transport, bounds, transcript, receive, tap, noise, lost, broken, log } = surroundings;
  const relay = async (id: RequestId, method: string, answer: Promise<unknown>): Promise<void> => {
    try {
      await rpc.reply(id, { result: (await answer) ?? null });
    } catch (err) {
      log("error", { err }, `the handler for ${method} failed`);
      await rpc.reply(id, { error: { code: RPC_CODES.failed, message: "the host could not answer" } });
    }
  };
  const rpc = new Connection(
    transport,
    { envelope, shortcut, transcript, ...bounds },
    {
      notification(method, params) {
        reader.notice(method, params, receive);
        tap(method, params);
      },
      request(id, method, params) {
        const request = reader.request(id, method, params);
        const isUnknown = !request.ask && request.flaw === "unknown";
        const answer = isUnknown && (reader.answer?.(method, params) ?? surroundings.answer(method, params));
        if (answer) void relay(id, method, answer);
        else receive(request, () => reader.request(id, method, params));
      },
      lost: (excerpt, error) => lost(error, threadNamedIn(excerpt), excerpt),
      noise,
      broken,
    },
  );
  return {
    rpc,
    reply: (id, reply) =>
      rpc.reply(id, "flaw" in reply ? { error: { code: RPC_CODES[reply.flaw], message: reply.message } } : reply),
    get isWaiting() {
      return rpc.isWaiting;
    },
    ping: () => void rpc.request(ping.method, ping.params).catch(ignore),
    close: (error) => rpc.close(error),
  };
}
