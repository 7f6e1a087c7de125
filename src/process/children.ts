import { PassThrough } from "node:stream";
import { AdapterError } from "../errors.js";
import type { Transport } from "../rpc/transport.js";
import { deferred } from "../waiting.js";

/** The children of a dialect that has one for each thread. Together they stand in for the server that it lacks. */
export class Children implements Transport {
  readonly pid = undefined;
  readonly stdin = new PassThrough();
  readonly stdout = new PassThrough();
  readonly #running = new Set<Transport>();
  readonly #stopped = deferred<AdapterError>();
  readonly gone = this.#stopped.promise;

  add(child: Transport): Transport {
    this.#running.add(child);
    void child.gone.then(() => this.#running.delete(child));
    return child;
  }

  async stop(patienceMs: number): Promise<void> {
    await Promise.all(Array.from(this.#running, (child) => child.stop(patienceMs)));
    this.#stopped.resolve(new AdapterError("Unavailable", "the agent's processes were stopped"));
  }

  kill(): void {
    for (const child of this.#running) child.kill();
  }
}
