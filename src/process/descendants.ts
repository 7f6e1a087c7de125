// The server puts its commands and MCP servers in process groups of their own, so ending its group misses them.

import { readdirSync, readFileSync } from "node:fs";

/** Set in a child's environment to a value of its own, which its commands inherit. */
export const MARK = "CODEX_HOST_CHILD";

/** A process may start another while it is being looked at. */
const PASSES = 5;

/** On Linux, kills the processes that are in a dead child's session or that carry its mark. */
export function killDescendants(session: number, mark: string): void {
  if (process.platform !== "linux") return;
  const killed = new Set<number>();
  for (let pass = 0; pass < PASSES; pass++) {
    const found = processIds().filter((pid) => !killed.has(pid) && descends(pid, session, mark));
    if (found.length === 0) return;
    for (const pid of found) {
      killed.add(pid);
      try {
        process.kill(pid, "SIGKILL");
      } catch {
        // It has ended by itself.
      }
    }
  }
}

function processIds(): number[] {
  try {
    return readdirSync("/proc").map(Number).filter(Boolean);
  } catch {
    return [];
  }
}

function descends(pid: number, session: number, mark: string): boolean {
  try {
    // After the name, which may hold anything, come the state, the parent, the group and the session.
    const stat = readFileSync(`/proc/${pid}/stat`, "latin1");
    if (Number(stat.slice(stat.lastIndexOf(")") + 2).split(" ")[3]) === session) return true;
    return readFileSync(`/proc/${pid}/environ`).includes(`${MARK}=${mark}\0`);
  } catch {
    // It has ended, or is another user's.
    return false;
  }
}
