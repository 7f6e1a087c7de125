// What crosses between the host's thread and a cell's. Values cross as JSON text, so no object is ever shared.

/** What a worker is made with. */
export interface EngineLimits {
  maxCellMemoryBytes: number;
  maxCellStackBytes: number;
  maxCellArgumentBytes: number;
}

/** Why a cell, or a call in it, failed. */
export interface CellError {
  code: string;
  message: string;
}

/** What came of a cell, or of a call in it. `json` is absent for `undefined`. */
export type Settlement = { ok: true; json: string | undefined } | { ok: false; error: CellError };

/** From the host. */
export type Order =
  { type: "run"; code: string; names: string[] } | { type: "answer"; id: number; settlement: Settlement };

/** From the worker. One that is `spent` has hit a limit, and must not be used again. */
export type Report =
  | { type: "ready" }
  | { type: "call"; id: number; name: string; json: string }
  | { type: "end"; settlement: Settlement; spent: boolean };
