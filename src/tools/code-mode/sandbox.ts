import type { Worker } from "node:worker_threads";
import { messageOf } from "../../errors.js";
import { deferred, ignore } from "../../waiting.js";
import { cpuClock } from "./cpu.js";
import type { CellError, EngineLimits, Order, Report, Settlement } from "./messages.js";

/** What bounds an adapter's cells. */
export interface CellLimits extends EngineLimits {
  maxCells: number;
  maxCellCpuMs: number;
  maxCellCalls: number;
  maxCellOutputBytes: number;
}

/** A cell to run. */
export interface Cell {
  code: string;
  names: string[];
  /** Ends the cell at once. Its reason is the `CellError` that the cell ends with. */
  signal: AbortSignal;
  /** Gives the answer to a call, or nothing if the cell is not to get one. */
  call(name: string, json: string): Promise<Settlement | undefined>;
}

const IDLE_WORKERS = 4;

/** The worker threads that cells run in. Each cell has one to itself, so it can be ended without harm to another. */
export class Sandbox {
  readonly limits: CellLimits;
  #idle: Worker[] = [];
  #running = 0;
  #closed = false;

  constructor(limits: CellLimits) {
    this.limits = limits;
  }

  /** Runs a cell to its end. It never rejects. */
  async run(cell: Cell): Promise<Settlement> {
    const { maxCells } = this.limits;
    if (this.#running >= maxCells) return exceeded(`${maxCells} cells are running already (limits.maxCells)`);
    this.#running++;
    try {
      const worker = this.#idle.pop() ?? (await this.#spawn());
      worker.ref();
      const { settlement, spent } = await this.#attend(worker, cell);
      worker.unref();
      if (spent || this.#closed || this.#idle.length >= IDLE_WORKERS) void worker.terminate();
      else this.#idle.push(worker);
      return settlement;
    } catch (error) {
      return { ok: false, error: { code: "sandbox_error", message: `the sandbox failed: ${messageOf(error)}` } };
    } finally {
      this.#running--;
    }
  }

  /** Ends the idle workers. The others end with their cells. */
  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all(this.#idle.splice(0).map((worker) => worker.terminate()));
  }

  async #spawn(): Promise<Worker> {
    const [{ Worker }, { source, wasm }] = await Promise.all([import("node:worker_threads"), import("#cell-worker")]);
    const { maxCellMemoryBytes, maxCellStackBytes, maxCellArgumentBytes } = this.limits;
    const workerData = { maxCellMemoryBytes, maxCellStackBytes, maxCellArgumentBytes, wasm };
    const code = new URL(`data:text/javascript;base64,${Buffer.from(source).toString("base64")}`);
    // The engine's frames take several times their own size on the thread's stack.
    const worker = new Worker(code, { workerData, env: {}, execArgv: [], resourceLimits: { stackSizeMb: 32 } });
    worker.on("error", ignore).once("exit", () => {
      this.#idle = this.#idle.filter((other) => other !== worker);
    });
    return new Promise((resolve, reject) => worker.once("message", () => resolve(worker)).once("error", reject));
  }

  async #attend(
    worker: Worker,
    { code, names, signal, call }: Cell,
  ): Promise<{ settlement: Settlement; spent: boolean }> {
    const { maxCellCpuMs } = this.limits;
    const ended = deferred<{ settlement: Settlement; spent: boolean }>();
    let over = false;
    const end = (settlement: Settlement, spent = true): void => {
      over = true;
      ended.resolve({ settlement, spent });
    };
    const send = (order: Order): void => void (over || worker.postMessage(order));
    const onAbort = (): void => end({ ok: false, error: signal.reason as CellError });
    const onReport = async (report: Report): Promise<void> => {
      if (report.type === "end") return end(report.settlement, report.spent);
      if (report.type !== "call" || over) return;
      const settlement = await call(report.name, report.json);
      if (settlement) send({ type: "answer", id: report.id, settlement });
    };
    const stopCounting = cpuClock.limit(worker, maxCellCpuMs, () =>
      end(exceeded(`the cell passed the CPU time limit of ${maxCellCpuMs} ms (limits.maxCellCpuMs)`)),
    );

    worker.on("message", onReport).on("error", ended.reject);
    signal.addEventListener("abort", onAbort);
    if (signal.aborted) onAbort();
    send({ type: "run", code, names });
    try {
      return await ended.promise;
    } finally {
      stopCounting();
      signal.removeEventListener("abort", onAbort);
      worker.off("message", onReport).off("error", ended.reject);
    }
  }
}

function exceeded(message: string): Settlement {
  return { ok: false, error: { code: "limit_exceeded", message } };
}
