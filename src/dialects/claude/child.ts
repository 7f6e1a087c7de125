import { randomUUID } from "node:crypto";
import { AdapterError, asAdapterError, detailsOf } from "../../errors.js";
import type { Command } from "../../process/child.js";
import { watchLiveness } from "../../process/liveness.js";
import { Reader } from "../../rpc/reader.js";
import type { Transport } from "../../rpc/transport.js";
import { Writer } from "../../rpc/writer.js";
import { type Deferred, deferred, ignore, within } from "../../waiting.js";
import type { Surroundings } from "../contract/client.js";
import type { ControlRequest, Message } from "./messages.js";

/** Whom a child tells what it hears. */
export interface Listener {
  message(message: Message): void;
  /**
   * Answers a request of the agent's by calling `reply` once, at any time. `signal` aborts when the agent no longer
   * waits.
   */
  request(request: ControlRequest, reply: (response: unknown) => Promise<void>, signal: AbortSignal): unknown;
  hasWork(): boolean;
  /** The child has ended without being asked to. */
  died(error: AdapterError): void;
}

type Envelope =
  | Message
  | { type: "control_request"; request_id: string; request: ControlRequest }
  | { type: "control_cancel_request"; request_id: string }
  | { type: "control_response"; response: { request_id: string; error?: string; response?: unknown } };

/** One process of the agent: lines of JSON, with control requests in both directions. */
export class Child {
  readonly #transport: Transport;
  readonly #surroundings: Surroundings;
  readonly #listener: Listener;
  readonly #writer: Writer;
  readonly #asked = new Map<string, Deferred<unknown>>();
  readonly #answering = new Map<string, AbortController>();
  /** Why it can no longer be used. */
  #over: AdapterError | undefined;
  /** Why we have killed it. */
  #fault: AdapterError | undefined;

  constructor(command: Command, surroundings: Surroundings, listener: Listener) {
    const { maxLineBytes, requestMs, livenessMs } = surroundings.bounds;
    const transport = surroundings.spawn(command);
    this.#transport = transport;
    this.#surroundings = surroundings;
    this.#listener = listener;
    this.#writer = new Writer(transport.stdin, requestMs, () => this.kill(unresponsive("requestMs", requestMs)));
    const reader = new Reader(maxLineBytes, {
      message: (message) => this.#take(message as Envelope),
      noise: surroundings.noise,
      overflowing: ignore,
      // The line may have been a request or the turn's end, for which the agent or we would wait for ever.
      overflowed: () =>
        this.kill(
          new AdapterError("LimitExceeded", `Claude's agent sent over ${maxLineBytes} bytes (limits.maxLineBytes)`),
        ),
    });
    transport.stdin.on("error", ignore);
    transport.stdout.on("data", (chunk: Buffer) => reader.write(chunk));
    const watched = {
      output: transport.stdout,
      hasWork: listener.hasWork,
      ping: () => void this.ask({ subtype: "get_binary_version" }).catch(ignore),
      dead: () => this.kill(unresponsive("livenessMs", livenessMs)),
    };
    const unwatch = livenessMs > 0 ? watchLiveness(watched, livenessMs) : ignore;
    void transport.gone.then((exit) => {
      unwatch();
      if (this.#over) return;
      const message = exit.message.replace("the app-server", "Claude's agent");
      const error = this.#fault ?? new AdapterError(exit.kind, message, detailsOf(exit));
      this.#end(error);
      surroundings.transcript?.add({ dir: "exit" });
      listener.died(error);
    });
  }

  get pid(): number | undefined {
    return this.#transport.pid;
  }

  get gone(): Promise<unknown> {
    return this.#transport.gone;
  }

  /** Sends `initialize`, and gives the answer. A child that fails at this is ended. */
  async greet<Greeting>(request: object): Promise<Greeting> {
    const { handshakeMs } = this.#surroundings.bounds;
    const answer = this.ask<Greeting>({ subtype: "initialize", ...request });
    if (!(await within(answer, handshakeMs))) this.kill(unresponsive("handshakeMs", handshakeMs));
    return answer.catch(async (error: AdapterError) => {
      await this.stop();
      const remedy = "Check that `executable` is Claude's agent, and read the error's `diagnostics`";
      throw new AdapterError(error.kind, `the handshake failed: ${error.message}. ${remedy}`, detailsOf(error));
    });
  }

  /** Writes a control request at once, and gives its answer. */
  ask<Answer>(request: { subtype: string; [member: string]: unknown }): Promise<Answer> {
    if (this.#over) return Promise.reject(this.#over);
    const id = randomUUID();
    const answer = deferred<unknown>();
    this.#asked.set(id, answer);
    void this.send({ type: "control_request", request_id: id, request });
    return answer.promise as Promise<Answer>;
  }

  /** Resolves on the write. */
  send(message: object): Promise<void> {
    this.#surroundings.transcript?.add({ dir: "send", msg: message });
    return this.#writer.write(message);
  }

  /** Stops listening, and ends the process in good order. */
  stop(): Promise<void> {
    this.#end(new AdapterError("Unavailable", "Claude's agent was stopped", { code: "restarted" }));
    return this.#transport.stop(this.#surroundings.bounds.closeMs);
  }

  /** Cuts the process off. The listener hears of its death, with this error. */
  kill(error: AdapterError): void {
    this.#fault ??= error;
    this.#transport.kill();
  }

  #end(error: AdapterError): void {
    this.#over ??= error;
    for (const answer of this.#asked.values()) answer.reject(error);
    for (const answering of this.#answering.values()) answering.abort(error);
  }

  #take(message: Envelope): void {
    if (this.#over || this.#fault) return;
    this.#surroundings.transcript?.add({ dir: "recv", msg: message });
    try {
      if (message.type === "control_request") void this.#answer(message.request_id, message.request);
      else if (message.type === "control_cancel_request") this.#answering.get(message.request_id)?.abort();
      else if (message.type === "control_response") {
        const { request_id: id, error, response } = message.response;
        const answer = this.#asked.get(id);
        this.#asked.delete(id);
        if (error === undefined) answer?.resolve(response);
        else answer?.reject(new AdapterError("Server", error));
      } else {
        this.#surroundings.tap(message.type, message);
        this.#listener.message(message);
      }
    } catch (error) {
      this.kill(asAdapterError(error, "Protocol", "a message of Claude's agent could not be handled"));
    }
  }

  async #answer(id: string, request: ControlRequest): Promise<void> {
    const answering = new AbortController();
    this.#answering.set(id, answering);
    const reply = (response: unknown): Promise<void> => {
      this.#answering.delete(id);
      const outcome =
        response instanceof Error ? { subtype: "error", error: response.message } : { subtype: "success", response };
      return this.send({ type: "control_response", response: { request_id: id, ...outcome } });
    };
    try {
      await this.#listener.request(request, reply, answering.signal);
    } catch (error) {
      this.kill(asAdapterError(error, "Protocol", "a request of Claude's agent could not be answered"));
    }
  }
}

function unresponsive(timeout: string, ms: number): AdapterError {
  const message = `Claude's agent stopped answering (timeouts.${timeout} is ${ms}), and was killed. The key's next turn starts another`;
  return new AdapterError("Unavailable", message, { code: "unresponsive" });
}
