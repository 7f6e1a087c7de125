import { AdapterError, asAdapterError } from "../errors.js";
import { withBareAddresses } from "../secrets.js";
import { backoff, type Deferred, deferred } from "../waiting.js";
import { Reader, type Shortcut } from "./reader.js";
import type { Transcript } from "./transcript.js";
import type { Transport } from "./transport.js";
import { Writer } from "./writer.js";

/** The id of a request. `41` and `"41"` are different ids. */
export type RequestId = number | string;

/** Our answer to a request of the server's. */
export type Answer = { result: unknown } | { error: { code: number; message: string } };

/** What the server sends unasked, and what goes wrong on the way. */
export interface Listener {
  notification(method: string, params: unknown): void;
  request(id: RequestId, method: string, params: unknown): void;
  noise(line: string): void;
  /** A message that was not a reply was too long to read. `excerpt` is its two ends. */
  lost(excerpt: string, error: AdapterError): void;
  /** The pipes can no longer be used. */
  broken(error: AdapterError): void;
}

/** How a connection frames, waits and reports. */
export interface ConnectionOptions {
  /** Members added to every message we send. */
  envelope: object;
  shortcut?: Shortcut;
  transcript?: Transcript;
  maxLineBytes: number;
  requestMs: number;
  /** How long a line past the size limit may go on before the connection counts as broken. */
  graceMs: number;
  /** Set where no error code means that the server is overloaded, so that a request is never sent twice. */
  sendsOnce?: boolean;
}

/** The part of a connection that asks. */
export type Requester = Pick<Connection, "request" | "notify">;

interface Pending {
  method: string;
  params: unknown;
  attempt: number;
  /** One that is `urgent` goes out while the connection is suspended. One that is `lost` will get no answer. */
  state: "waiting" | "sent" | "urgent" | "lost";
  deadline: NodeJS.Timeout;
  resolve(result: unknown): void;
  reject(error: AdapterError): void;
}

/** The JSON-RPC error code for each flaw in a request of the server's. */
export const RPC_CODES = {
  unknown: -32601,
  malformed: -32602,
  misplaced: -32602,
  duplicate: -32600,
  oversized: -32600,
  failed: -32603,
};

const OVERLOADED = -32001;
const OVERLOAD_RETRIES = 6;
const LEADING_ID = /^\{(?:\s*"(?:jsonrpc|method)":\s*"[^"]*",)*\s*"id":\s*(0|-?[1-9]\d*|"[\w .:/-]*")/;
const TRAILING_ID = /,\s*"id":\s*(0|-?[1-9]\d*|"[\w .:/-]*")\s*\}\s*$/;

/** JSON-RPC over a pair of pipes: our request table, and the server's messages sorted by kind. */
export class Connection {
  readonly #pending = new Map<unknown, Pending>();
  readonly #writer: Writer;
  readonly #options: ConnectionOptions;
  readonly #listener: Listener;
  #sentAhead: string | undefined;
  #nextId = 0;
  #suspended: Deferred<void> | undefined;
  #closed: AdapterError | undefined;

  constructor(
    pipes: Pick<Transport, "stdin" | "stdout" | "maxMessageBytes" | "sentAhead">,
    options: ConnectionOptions,
    listener: Listener,
  ) {
    this.#options = options;
    this.#listener = listener;
    this.#sentAhead = pipes.sentAhead;
    this.#writer = new Writer(
      pipes.stdin,
      options.requestMs,
      () =>
        listener.broken(new AdapterError("Timeout", "the app-server stopped reading its input (timeouts.requestMs)")),
      pipes.maxMessageBytes,
    );
    let endless: NodeJS.Timeout | undefined;
    const reader = new Reader(
      options.maxLineBytes,
      {
        message: (message) => this.#receive(message),
        noise: (line) => listener.noise(line),
        overflowing: () => {
          endless = setTimeout(() => listener.broken(this.#tooLong()), options.graceMs).unref();
        },
        overflowed: (head, tail) => {
          clearTimeout(endless);
          this.#lose(head, tail);
        },
      },
      options.shortcut,
    );
    pipes.stdout.on("data", (chunk: Buffer) => reader.write(chunk)).on("end", () => reader.end());
  }

  /**
   * Sends a request; an overloaded server is asked again, with backoff. `read` checks the result and runs before
   * any later message is handled.
   */
  request<Result = unknown>(
    method: string,
    params: unknown,
    read: (result: unknown) => Result = (result) => result as Result,
    timeout = { ms: this.#options.requestMs, option: "requestMs" },
    state: "waiting" | "urgent" = "waiting",
  ): Promise<Result> {
    return new Promise((fulfil, reject) => {
      if (this.#closed) return reject(this.#closed);
      const resolve = (result: unknown): void => {
        try {
          fulfil(read(result));
        } catch (error) {
          reject(asAdapterError(error, "Protocol", `the answer to ${method} is malformed`));
        }
      };
      const expire = (): void => {
        for (const [id, other] of this.#pending) if (other === pending) this.#pending.delete(id);
        reject(
          new AdapterError("Timeout", `no answer to ${method} within ${timeout.ms} ms (timeouts.${timeout.option})`),
        );
      };
      const pending: Pending = {
        method,
        params,
        attempt: 0,
        state,
        deadline: setTimeout(expire, timeout.ms),
        resolve,
        reject,
      };
      this.#ask(pending, 0);
    });
  }

  /** Whether a request of ours waits for its answer. */
  get isWaiting(): boolean {
    return this.#pending.size > 0;
  }

  /** Sends a notification. */
  notify(method: string, params?: object): Promise<void> {
    return this.#send({ method, ...(params && { params }) });
  }

  /** Answers one of the server's requests, and resolves on the write. An answer that is too large goes as an error. */
  reply(id: RequestId, answer: Answer): Promise<void> {
    try {
      return this.#suspended ? Promise.resolve() : this.#send({ id, ...answer });
    } catch (error) {
      if (!(error instanceof AdapterError)) throw error;
      this.#listener.noise(error.message);
      return this.#send({ id, error: { code: RPC_CODES.failed, message: error.message } });
    }
  }

  /** While it is suspended, a promise of its being resumed. */
  get outage(): Promise<void> | undefined {
    return this.#suspended?.promise;
  }

  /** The link has dropped. Until `resume`, replies are lost and requests wait, but for those made through the result. */
  suspend(): Requester {
    this.#suspended ??= deferred();
    for (const [id, pending] of this.#pending) {
      if (pending.state === "urgent") this.#take(id)?.reject(dropped(pending.method));
      else if (pending.state === "sent") pending.state = "lost";
    }
    return {
      request: (method, params, read, timeout) => this.request(method, params, read, timeout, "urgent"),
      notify: (method) => this.notify(method),
    };
  }

  /** Sends the requests that have waited, and fails those that were on their way when the link dropped. */
  resume(): void {
    this.#suspended?.resolve();
    this.#suspended = undefined;
    for (const [id, pending] of [...this.#pending]) {
      if (pending.state === "lost") this.#take(id)?.reject(dropped(pending.method));
      else if (pending.state === "waiting" && this.#pending.delete(id)) this.#ask(pending, 0);
    }
  }

  /** Fails every request, now and later, with `error`, and stops listening. */
  close(error: AdapterError): void {
    this.#closed ??= error;
    for (const id of this.#pending.keys()) this.#take(id)?.reject(error);
  }

  #send(message: object): Promise<void> {
    if (this.#closed) return Promise.resolve();
    const msg = { ...this.#options.envelope, ...message };
    const isSent = this.#sentAhead !== undefined && this.#sentAhead === JSON.stringify(msg);
    this.#sentAhead = undefined;
    const written = isSent ? Promise.resolve() : this.#writer.write(msg);
    this.#options.transcript?.add({ dir: "send", msg });
    return written;
  }

  #ask(pending: Pending, delayMs: number): void {
    const id = this.#nextId++;
    this.#pending.set(id, pending);
    const send = (): void => {
      if (pending.state !== "urgent") pending.state = this.#suspended ? "waiting" : "sent";
      if (pending.state === "waiting") return;
      try {
        if (this.#pending.has(id)) void this.#send({ id, method: pending.method, params: pending.params });
      } catch (error) {
        this.#take(id)?.reject(
          asAdapterError(error, "InvalidArgument", `the parameters of ${pending.method} are not JSON`),
        );
      }
    };
    if (delayMs > 0) setTimeout(send, delayMs).unref();
    else send();
  }

  #take(id: unknown): Pending | undefined {
    const pending = this.#pending.get(id);
    this.#pending.delete(id);
    clearTimeout(pending?.deadline);
    return pending;
  }

  #receive(message: Record<string, unknown>): void {
    if (this.#closed) return;
    this.#options.transcript?.add({ dir: "recv", msg: message });
    const { id, method, params, error } = message;
    if (typeof method === "string") {
      if (typeof id === "number" || typeof id === "string") this.#listener.request(id, method, params);
      else this.#listener.notification(method, params);
    } else if (error != null) {
      // A server that cannot read our envelope answers with no id; that can only be the handshake.
      this.#refused(id == null && this.#nextId === 1 ? 0 : id, error);
    } else if (this.#pending.has(id)) {
      this.#take(id)?.resolve(message.result);
    } else if (id === undefined) {
      this.#listener.noise(`not a JSON-RPC message: ${Object.keys(message).join(", ")}`);
    }
  }

  #refused(id: unknown, error: { code?: unknown; message?: unknown; data?: unknown }): void {
    const pending = this.#pending.get(id);
    const reason = typeof error.message === "string" ? withBareAddresses(error.message) : "no reason given";
    const rpcCode = typeof error.code === "number" ? error.code : undefined;
    if (!pending) return void this.#listener.noise(`an error for no open request: ${reason}`);
    if (rpcCode === OVERLOADED && pending.attempt < OVERLOAD_RETRIES && !this.#options.sendsOnce) {
      this.#pending.delete(id);
      return void this.#ask(pending, backoff(pending.attempt++, 50));
    }
    const details = { rpcCode, cause: error.data ?? undefined, retryable: rpcCode === OVERLOADED };
    this.#take(id)?.reject(new AdapterError("Server", `${pending.method} was refused: ${reason}`, details));
  }

  #lose(head: string, tail: string): void {
    const error = this.#tooLong();
    const spelled = (LEADING_ID.exec(head) ?? TRAILING_ID.exec(tail))?.[1];
    const id: RequestId | undefined = spelled && JSON.parse(spelled);
    const isReply = id !== undefined && !/^\{[^{]*"method":/.test(head);
    if (isReply) return void this.#take(id)?.reject(error);
    if (id !== undefined) void this.reply(id, { error: { code: RPC_CODES.oversized, message: error.message } });
    if (head.startsWith("{")) this.#listener.lost(`${head}\n${tail}`, error);
    else this.#listener.noise(`${head} […]`);
  }

  #tooLong(): AdapterError {
    const { maxLineBytes } = this.#options;
    return new AdapterError(
      "LimitExceeded",
      `the app-server sent a line of over ${maxLineBytes} bytes. Raise limits.maxLineBytes to read it`,
    );
  }
}

function dropped(method: string): AdapterError {
  return new AdapterError("Unavailable", `the connection dropped before ${method} was answered`, {
    code: "connectionDropped",
  });
}
