import type { ServerInfo, Surroundings } from "../contract/client.js";
import type { ServerOptions } from "../contract/settings.js";
import type { Requests } from "./requests.js";

/** What the threads of one client share, in a dialect that has a child for each thread. */
export interface ClientParts {
  options: ServerOptions;
  surroundings: Surroundings;
  requests: Requests;
  /** The first child to start fills in its version. */
  info: ServerInfo;
  /** The folder that holds the threads. */
  home: string;
  /** Finds the agent's program. It throws if there is none. */
  executable(): string;
}
