import { AdapterError } from "../../errors.js";
import { pathOf } from "./queries.js";
import type { Server } from "./server.js";
import { Cells } from "./thread-files/index.js";

/** Tells whether a call comes from one of the server's cells whose id the model has repeated. */
export class RepeatedCells {
  readonly #server: Server;
  /** By thread, for its running turn. */
  readonly #turns = new Map<string, { turnId: string | undefined; cells: Promise<Cells | undefined> }>();

  constructor(server: Server) {
    this.#server = server;
  }

  /** The error for a call that may be a repeat, or `"unknown"` if the thread's file cannot tell. */
  async check(threadId: string, turnId: string | undefined): Promise<AdapterError | "unknown" | undefined> {
    let turn = this.#turns.get(threadId);
    if (!turn || turn.turnId !== turnId) {
      turn = {
        turnId,
        cells: pathOf(this.#server, threadId).then(
          (path) => new Cells(path),
          () => undefined,
        ),
      };
      this.#turns.set(threadId, turn);
    }
    const ids = (await turn.cells)?.repeated();
    if (!ids) return "unknown";
    return ids.map((id) => new AdapterError("Protocol", `duplicate cell call id ${JSON.stringify(id)}`))[0];
  }

  /** A thread's turn has ended. */
  forget(threadId: string): void {
    this.#turns.delete(threadId);
  }
}
