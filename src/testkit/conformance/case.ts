import type { Adapter, Shim } from "../../index.js";

type Options = NonNullable<Parameters<typeof Adapter.open>[0]>;

/** The client under test. */
export interface Client {
  /** Opens an adapter with the options that point it at the fake. */
  open(options: Options): Promise<Adapter>;
  /** The class that the Shim's cases construct. */
  Shim: typeof Shim;
}

/** The host's half of a case. The server's half has the same name in `fixtures/fake-app-server.sh`. */
export interface Case {
  options?: Options;
  run(adapter: Adapter, client: Client): Promise<void>;
}
