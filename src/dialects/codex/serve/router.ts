// The side of `codex-host serve`. A thread's hooks call one endpoint for as long as the server lives. Each call waits
// here until the host that has last claimed its thread answers it.

import { randomUUID } from "node:crypto";
import { messageOf } from "../../../errors.js";
import { RPC_CODES } from "../../../rpc/connection.js";
import { type Deferred, deferred } from "../../../waiting.js";
import { openHookEndpoint } from "../hook-endpoint.js";
import { usageIn } from "../thread-files/index.js";
import { PREFIX, RELAY_VERSION, REQUESTS, type Site } from "./messages.js";

/** One host's connection. */
export interface Peer {
  /** Set by its `hello`. */
  host?: string;
  send(message: object): void;
}

/** A message's method is within this many bytes of its start. */
const HEAD_BYTES = 80;

/** Routes one server's hooks to its hosts. */
export class HookRouter {
  readonly #site: Site;
  readonly #peers = new Map<string | undefined, Peer>();
  readonly #threads = new Map<string, { host: string; actions: Map<string, unknown> }>();
  readonly #waiting = new Map<string, { threadId: string; input: unknown; answer: Deferred<object> }>();
  readonly #endpoint = openHookEndpoint((input, signal) => this.#ask(input, signal));

  constructor(site: Site) {
    this.#site = site;
  }

  /** Takes a host's message if it is for us, and says whether it was. */
  takes(peer: Peer, data: Buffer): boolean {
    const { id, method, params } = parseIf(data, PREFIX);
    if (typeof method !== "string" || !method.startsWith(PREFIX)) return false;
    this.#answer(peer, method.slice(PREFIX.length), params).then(
      (result) => peer.send({ id, result }),
      (error) => peer.send({ id, error: { code: RPC_CODES.failed, message: messageOf(error) } }),
    );
    return true;
  }

  /** Sees a message of the server's on its way to a host, to forget the threads that are unloaded. */
  sees(peer: Peer, data: Buffer): void {
    const { method, params } = parseIf(data, 'thread/closed"');
    const { threadId } = Object(params);
    if (method === "thread/closed" && this.#threads.get(threadId)?.host === peer.host) this.#threads.delete(threadId);
  }

  /** A connection has ended. Its hooks wait for the same host to come back, or for another to claim their threads. */
  leave(peer: Peer): void {
    if (this.#peers.get(peer.host) === peer) this.#peers.delete(peer.host);
  }

  async close(): Promise<void> {
    (await this.#endpoint).close();
  }

  async #answer(peer: Peer, method: string, params: unknown): Promise<object> {
    const endpoint = await this.#endpoint;
    if (method === "hello") {
      const { host } = REQUESTS.hello.parse(params);
      peer.host = host;
      this.#peers.set(host, peer);
      const open = this.#offer((threadId) => this.#threads.get(threadId)?.host === host);
      return { version: RELAY_VERSION, ...this.#site, entry: endpoint.entry, open };
    }
    const { host } = peer;
    if (host === undefined) throw new Error(`${PREFIX}hello must come first`);
    switch (method) {
      case "claim": {
        const { threadId } = REQUESTS.claim.parse(params);
        const { host: former, actions = new Map() } = this.#threads.get(threadId) ?? {};
        for (const [id, hook] of this.#waiting)
          if (hook.threadId === threadId && former !== host) this.#tell(threadId, "hookOver", { id });
        this.#threads.set(threadId, { host, actions });
        this.#offer((each) => each === threadId);
        return { reached: endpoint.wasReached(), actions: former === host ? [] : [...actions.values()] };
      }
      case "answer": {
        const { id, result } = REQUESTS.answer.parse(params);
        const hook = this.#waiting.get(id);
        // A host that has lost the thread has no say any more.
        if (!hook || this.#threads.get(hook.threadId)?.host !== host) return {};
        if (result) hook.answer.resolve(result);
        else hook.answer.reject(new Error("the host could not answer"));
        return {};
      }
      case "note": {
        const { threadId, name, action } = REQUESTS.note.parse(params);
        const thread = this.#threads.get(threadId);
        if (thread?.host !== host) return {};
        if (action === undefined) thread.actions.delete(name);
        else thread.actions.set(name, action);
        return {};
      }
      case "usage":
        return usageIn(REQUESTS.usage.parse(params));
      default:
        throw new Error("unknown method");
    }
  }

  async #ask(input: unknown, signal: AbortSignal): Promise<object> {
    const { session_id: threadId, hook_event_name: event } = Object(input);
    // A reviewer's thread belongs to no key, so nobody checks its stop.
    if (!this.#threads.has(threadId)) return event === "Stop" ? {} : Promise.reject(new Error("no host's thread"));
    const [id, answer] = [randomUUID(), deferred<object>()];
    signal.addEventListener("abort", () => answer.reject(signal.reason));
    this.#waiting.set(id, { threadId, input, answer });
    this.#tell(threadId, "hook", { id, input });
    return answer.promise.finally(() => {
      this.#waiting.delete(id);
      this.#tell(threadId, "hookOver", { id });
    });
  }

  /** Sends the waiting hooks of some threads again, and gives their ids. */
  #offer(isWanted: (threadId: string) => boolean): string[] {
    const hooks = [...this.#waiting].filter(([, { threadId }]) => isWanted(threadId));
    for (const [id, { threadId, input }] of hooks) this.#tell(threadId, "hook", { id, input, late: true });
    return hooks.map(([id]) => id);
  }

  #tell(threadId: string, method: "hook" | "hookOver", params: object): void {
    this.#peers.get(this.#threads.get(threadId)?.host)?.send({ method: PREFIX + method, params });
  }
}

/** Nearly all messages are only passed on, so one is parsed only if its method seems to start like this. */
function parseIf(data: Buffer, start: string): { id?: unknown; method?: unknown; params?: unknown } {
  if (!data.subarray(0, HEAD_BYTES).includes(`"method":"${start}`)) return {};
  try {
    return Object(JSON.parse(data.toString()));
  } catch {
    return {};
  }
}
