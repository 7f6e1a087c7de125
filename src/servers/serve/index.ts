import type { ServeOptions } from "./options.js";

/** A server that is running for hosts to `connect` to. */
export interface Serving {
  /** What a host gives as `connect.url`. */
  readonly url: string;
  /** Of the server's process, unless it is being started again. */
  readonly pid: number | undefined;
  /** Stops the server, and with it every turn that is running. */
  close(): Promise<void>;
}

/**
 * Runs a codex server that outlives its hosts, and starts it again when it dies. Over `connect`, it allows
 * `isolation`, `beforeTool`, `afterTool` and `beforeStop`. It resolves once the server is ready.
 */
export async function serve(options: ServeOptions): Promise<Serving> {
  return (await import("./supervising.js")).supervise(options);
}
