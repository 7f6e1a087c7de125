import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, vi } from "vitest";

/** The process id that a command has written to a file in `folder`. */
export function pidIn(folder, name) {
  return vi.waitUntil(() => Number(readFileSync(join(folder, name), "utf8")), 20_000);
}

/** Whether a process runs. One that has ended and waits to be reaped does not. */
export function isRunning(pid) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

/** Resolves once none of these processes runs. */
export function untilGone(...pids) {
  return vi.waitFor(() => expect(pids.filter(isRunning)).toEqual([]), 10_000);
}
