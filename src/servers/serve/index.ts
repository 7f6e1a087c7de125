import type { ServeOptions } from "./options.js";
import type { Serving } from "./supervising.js";

/**
 * Runs a codex server that outlives its hosts, and starts it again when it dies. Over `connect`, it allows
 * `isolation`, `beforeTool`, `afterTool` and `beforeStop`. It resolves once the server is ready.
 */
export async function serve(options: ServeOptions): Promise<Serving> {
  return (await import("./supervising.js")).supervise(options);
}
