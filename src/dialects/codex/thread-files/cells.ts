// The server gives each call from one of its cells a fresh id, so a cell that the model repeats would run its calls
// again. The model's own id for a cell is only in the thread's file, where it is written before the cell starts.

import { TurnReader } from "./last-turn.js";
import { textsOf } from "./rollout.js";

/** The server's cells in one turn of one thread. */
export class Cells {
  readonly #reader: TurnReader;
  /** By the model's id, how many cells have begun under it, and how many of those have ended. */
  readonly #counts = new Map<unknown, { begun: number; ended: number }>();

  constructor(path: string) {
    this.#reader = new TurnReader(path);
  }

  /** The ids of the running cells that repeat an earlier one. It is undefined if the file cannot be read. */
  repeated(): string[] | undefined {
    const lines = this.#reader.read();
    if (!lines) return undefined;
    for (const { payload: { type, name, call_id: id, output } = {} } of lines) {
      const count = this.#counts.get(id) ?? { begun: 0, ended: 0 };
      if (type === "custom_tool_call" && name === "exec") this.#counts.set(id, { ...count, begun: count.begun + 1 });
      // A cell that has yielded runs on.
      if (type === "custom_tool_call_output" && !textsOf(output)[0]?.startsWith("Script running")) count.ended++;
    }
    return [...this.#counts].flatMap(([id, { begun, ended }]) => (begun > 1 && ended < begun ? String(id) : []));
  }
}
