import type { Readable, Writable } from "node:stream";
import type { AdapterError } from "../errors.js";

/** The way to a server: lines in, and lines out. */
export interface Transport {
  /** The process id of a server that is our own child. */
  readonly pid: number | undefined;
  readonly stdin: Writable;
  readonly stdout: Readable;
  /** Of a server that is our own child. */
  readonly stderr?: Readable;
  /** The largest message that the server takes, if a larger one would end the connection. */
  readonly maxMessageBytes?: number;
  /** The first message, as JSON, if that has been written already. The connection then only waits for its answer. */
  readonly sentAhead?: string;
  /** Resolves once it is over and its last output has been read, with how it ended. */
  readonly gone: Promise<AdapterError>;
  /** Ends it in good order. Each step of that gets `patienceMs`. */
  stop(patienceMs: number): Promise<void>;
  /** Cuts it off at once. */
  kill(): void;
  /** Only where the server outlives its connection. The streams stay the same from one connection to the next. */
  readonly link?: { onDrop(handler: () => void): void; redial(): Promise<void> };
}

/** Where a running server listens. */
export interface Address {
  /** `unix:///path/to/socket`, `ws://…` or `wss://…`. */
  url: string;
  token?: string;
  /** Allows `ws://` beyond loopback, where anyone on the way can read the token and all that is said. */
  insecure?: boolean;
}
