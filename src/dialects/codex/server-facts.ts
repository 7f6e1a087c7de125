import type { Confinement } from "./confinement/index.js";
import type { Server } from "./server.js";
import { type Setup, setupOf } from "./setup.js";

/** What we know of one server. The client fills it in during the handshake, and the client's parts read it. */
export class ServerFacts {
  /** Undefined for a minimal server, which is asked nothing that it may not know. */
  version: string | undefined;
  home: string | undefined;
  /** Only for a server that names its version and its home. */
  confinement: Confinement | undefined;
  readonly #server: Server;
  #setup: Promise<Setup> | undefined;

  constructor(server: Server) {
    this.#server = server;
  }

  /** How the server is set up. It is asked once, and not at all if it names no version. */
  setup(): Promise<Setup> | undefined {
    if (!this.version) return undefined;
    this.#setup ??= setupOf(
      this.#server,
      this.confinement?.survey().then(({ config }) => config),
    ).catch((error) => {
      this.#setup = undefined;
      throw error;
    });
    return this.#setup;
  }
}
