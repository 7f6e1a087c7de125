import { AdapterError, asAdapterError, detailsOf } from "../../errors.js";
import type { Command } from "../../process/child.js";
import { watchLiveness } from "../../process/liveness.js";
import { Connection, type RequestId, RPC_CODES } from "../../rpc/connection.js";
import type { Transport } from "../../rpc/transport.js";
import { ignore, LONGEST_TIMER } from "../../waiting.js";
import type { Surroundings } from "../contract/client.js";
import type { RequestPermissionRequest, RequestPermissionResponse, SessionNotification } from "./generated/protocol.js";

/** Whom a child tells what it hears. A message that makes one of these throw ends the child. */
export interface Listener {
  update(notification: SessionNotification): void;
  permission(request: RequestPermissionRequest): Promise<RequestPermissionResponse>;
  /** The child has ended without being asked to. */
  died(error: AdapterError): void;
}

/** One process of an agent, and the JSON-RPC on its pipes. */
export class Child {
  readonly #transport: Transport;
  readonly #surroundings: Surroundings;
  readonly #rpc: Connection;
  /** Why it can no longer be used. */
  #over: AdapterError | undefined;
  #wasStopped = false;
  #isPrompting = false;

  constructor(command: Command, surroundings: Surroundings, listener: Listener) {
    const { bounds, transcript, tap, noise } = surroundings;
    const transport = surroundings.spawn(command);
    const unreadable = (cause: unknown): void =>
      this.kill(asAdapterError(cause, "Protocol", "a message of the agent's could not be handled"));
    const answer = async (id: RequestId, method: string, params: unknown): Promise<void> => {
      if (method === "session/request_permission")
        return this.#rpc.reply(id, { result: await listener.permission(params as RequestPermissionRequest) });
      const own = surroundings.answer(method, params);
      const refusal = (code: number) => ({ error: { code, message: "the host does not answer this request" } });
      const reply = own?.then(
        (result = null) => ({ result }),
        () => refusal(RPC_CODES.failed),
      );
      return this.#rpc.reply(id, (await reply) ?? refusal(RPC_CODES.unknown));
    };
    this.#transport = transport;
    this.#surroundings = surroundings;
    this.#rpc = new Connection(
      transport,
      { envelope: { jsonrpc: "2.0" }, transcript, sendsOnce: true, ...bounds },
      {
        notification(method, params) {
          try {
            if (method === "session/update") listener.update(params as SessionNotification);
          } catch (error) {
            unreadable(error);
          }
          tap(method, params);
        },
        request: (id, method, params) => void answer(id, method, params).catch(unreadable),
        noise,
        // The line may have told of a call, which could then not be tied to its id.
        lost: (_, error) => this.kill(error),
        broken: (error) => this.kill(error),
      },
    );
    transport.stdin.on("error", ignore);
    const { livenessMs } = bounds;
    const silent = `the agent stopped answering (timeouts.livenessMs is ${livenessMs}), and was killed. The key's next turn starts another`;
    const watched = {
      output: transport.stdout,
      hasWork: () => this.#isPrompting,
      // The protocol has no ping, but an agent must refuse a method that it does not know.
      ping: () => void this.#rpc.request("_codex-host/ping", {}).catch(ignore),
      dead: () => this.kill(new AdapterError("Unavailable", silent, { code: "unresponsive" })),
    };
    const unwatch = livenessMs > 0 ? watchLiveness(watched, livenessMs) : ignore;
    void transport.gone.then((exit) => {
      unwatch();
      const error = this.#end(
        new AdapterError(exit.kind, exit.message.replace("the app-server", "the agent"), detailsOf(exit)),
      );
      if (this.#wasStopped) return;
      transcript?.add({ dir: "exit" });
      listener.died(error);
    });
  }

  get gone(): Promise<unknown> {
    return this.#transport.gone;
  }

  get isOver(): boolean {
    return this.#over !== undefined;
  }

  /** Asks something that belongs to starting, and so may take as long as a handshake. */
  ask<Answer>(method: string, params: object): Promise<Answer> {
    const timeout = { ms: this.#surroundings.bounds.handshakeMs, option: "handshakeMs" };
    return this.#rpc.request(method, params, (result) => Object(result), timeout);
  }

  /** Sends a prompt, whose answer comes when the agent has done all its work. */
  async prompt<Answer>(params: object): Promise<Answer> {
    this.#isPrompting = true;
    try {
      return await this.#rpc.request("session/prompt", params, Object, { ms: LONGEST_TIMER, option: "turnMs" });
    } finally {
      this.#isPrompting = false;
    }
  }

  notify(method: string, params: object): void {
    void this.#rpc.notify(method, params);
  }

  /** Stops listening, and ends the process: in good order or, if what it keeps is of no more use, `atOnce`. */
  stop(atOnce = false): Promise<void> {
    this.#wasStopped = true;
    this.#end(new AdapterError("Unavailable", "the agent was stopped", { code: "restarted" }));
    if (atOnce) this.#transport.kill();
    return this.#transport.stop(this.#surroundings.bounds.closeMs);
  }

  /** Cuts the process off. All that waits fails with this error. */
  kill(error: AdapterError): void {
    this.#end(error);
    this.#transport.kill();
  }

  #end(error: AdapterError): AdapterError {
    this.#over ??= error;
    this.#rpc.close(this.#over);
    return this.#over;
  }
}
