import { type Adapter, internals } from "./adapter/adapter.js";
import type {
  ClientRequest,
  ClientResults,
  ServerNotification,
  ServerRequest,
} from "./dialects/codex/generated/protocol.js";
import { offered, unsupported } from "./dialects/dialect.js";
import { AdapterError } from "./errors.js";

export type * as Protocol from "./dialects/codex/generated/protocol.js";

type Params<Messages extends { method: string; params?: unknown }, Method> = Extract<
  Messages,
  { method: Method }
>["params"];

/** A request's parameters, which may be left out where the protocol has none. */
type Arguments<Method> =
  undefined extends Params<ClientRequest, Method>
    ? [params?: Params<ClientRequest, Method>]
    : [params: Params<ClientRequest, Method>];

/** An adapter's connection, typed for the whole codex protocol. Nothing here is validated. */
export interface Raw {
  /** Sends a request to the current child. A refusal is an `AdapterError` of kind `Server`. */
  request<Method extends keyof ClientResults>(
    method: Method,
    ...params: Arguments<Method>
  ): Promise<ClientResults[Method]>;
  /** Hears a notification, from this child and later ones. It returns the way to stop. */
  on<Method extends ServerNotification["method"]>(
    method: Method,
    listener: (params: Params<ServerNotification, Method>) => unknown,
  ): () => void;
  /** Answers a request of the server's that the adapter does not know. A throw is an error reply. It returns the way to stop. */
  handle<Method extends ServerRequest["method"] | (string & {})>(
    method: Method,
    handler: (params: Method extends ServerRequest["method"] ? Params<ServerRequest, Method> : unknown) => unknown,
  ): () => void;
  /** Adds members to each such request, but none that the adapter sets. It returns the way to stop. */
  extend<Method extends "thread/start" | "turn/start">(
    method: Method,
    members: (origin: {
      key: string;
      context: unknown;
    }) => (Partial<Params<ClientRequest, Method>> & Record<string, unknown>) | undefined,
  ): () => void;
}

/** Raw access to an adapter's server, for what the Adapter has no method for. */
export function raw(adapter: Adapter): Raw {
  const parts = internals.partsOf(adapter);
  return {
    request: (method, ...[params]) =>
      internals.guard(adapter, async ({ servers: { own: supervisor } }) =>
        offered((await supervisor.session()).client.line.rpc, "raw access", supervisor.info.dialect).request(
          method,
          params,
        ),
      ),
    on(method, listener) {
      if (parts.dialect.muted?.includes(method) && !parts.options.notifications?.includes(method)) {
        const message = `the server was asked not to send ${method}. Open the adapter with notifications: ["${method}"]`;
        throw new AdapterError("InvalidArgument", message);
      }
      const tap = (params: unknown): unknown => listener(params as never);
      const taps = parts.taps.get(method) ?? new Set();
      parts.taps.set(method, taps.add(tap));
      return () => void taps.delete(tap);
    },
    handle(method, handler) {
      if (parts.dialect.answered?.includes(method))
        throw new AdapterError(
          "InvalidArgument",
          `the adapter answers ${method} itself. Use tools, onApproval or onUserInput`,
        );
      return setOnce(parts.handlers, method, async (params) => handler(params as never));
    },
    extend(method, members) {
      const what = method === "thread/start" ? "thread" : method === "turn/start" && "turn";
      if (!what) throw new AdapterError("InvalidArgument", 'raw.extend takes "thread/start" or "turn/start"');
      if (parts.options.dialect === "vv-agent") throw unsupported("raw.extend", "vv-agent");
      return setOnce(parts.extras, what, members);
    },
  };
}

function setOnce<Name, Value>(map: Map<Name, Value>, name: Name, value: Value): () => void {
  if (map.has(name))
    throw new AdapterError("InvalidArgument", "that method has a function already. Stop that one first");
  map.set(name, value);
  return () => void (map.get(name) === value && map.delete(name));
}
