import type { Worker } from "node:worker_threads";

const SAMPLE_MS = 25;

interface Account {
  worker: Worker;
  /** How long its thread had been busy at the last sample. */
  busyMs: number;
  leftMs: number;
  spent(): void;
}

/**
 * Charges cells for the processor time that they get. Node does not count that per thread, and a thread that waits
 * for a core looks busy, so the process's time is shared out by how busy each looked. It is measured from outside,
 * which also stops a cell that is stuck in one of the engine's own functions.
 */
class CpuClock {
  readonly #accounts = new Set<Account>();
  #usage = process.cpuUsage();
  #timer: NodeJS.Timeout | undefined;

  /** Calls `spent` once the worker has computed for `ms`. It returns the way to stop counting. */
  limit(worker: Worker, ms: number, spent: () => void): () => void {
    const account = { worker, busyMs: worker.performance.eventLoopUtilization().active, leftMs: ms, spent };
    if (this.#accounts.size === 0) {
      this.#usage = process.cpuUsage();
      this.#timer = setInterval(() => this.#sample(), SAMPLE_MS);
    }
    this.#accounts.add(account);
    return () => {
      this.#accounts.delete(account);
      if (this.#accounts.size === 0) clearInterval(this.#timer);
    };
  }

  #sample(): void {
    const before = this.#usage;
    this.#usage = process.cpuUsage();
    const usedMs = (this.#usage.user + this.#usage.system - before.user - before.system) / 1000;
    const samples = Array.from(this.#accounts, (account) => {
      const busyMs = Math.max(0, account.worker.performance.eventLoopUtilization().active - account.busyMs);
      account.busyMs += busyMs;
      return { account, busyMs };
    });
    const share = Math.min(1, usedMs / (samples.reduce((sum, { busyMs }) => sum + busyMs, 0) || 1));
    for (const { account, busyMs } of samples) {
      account.leftMs -= busyMs * share;
      if (account.leftMs < 0) account.spent();
    }
  }
}

/** One for the process, as the cells of all its adapters share the cores. */
export const cpuClock = /* @__PURE__ */ new CpuClock();
