// The server puts its commands and MCP servers in process groups of their own, so ending its group misses them, and
// a host that is killed ends nothing at all. So on Linux each child has a sweeper: a shell that waits on a pipe from
// the host, and then kills what is in the child's session or carries the child's mark.

import { spawn } from "node:child_process";
import type { Socket } from "node:net";
import { ignore } from "../waiting.js";

/** Set in a child's environment to a value of its own, which its commands inherit. */
export const MARK = "CODEX_HOST_CHILD";

const SWEEPER = `
child=$1 mark=$2
sweep() {
  # With no word, the host has died. The child has two seconds to end by itself.
  read -r _ <&3 || for _ in 1 2 3 4 5 6 7 8 9 10; do kill -0 "$child" && sleep 0.2; done
  # They are asked first, and get half a second to free their locks. A process may start another meanwhile.
  for signal in TERM 0 0 0 0 0 0 0 0 0 0 KILL KILL KILL KILL KILL; do
    found=$(grep -lsE "\\) [^Z] [0-9]+ [0-9]+ $child " /proc/[0-9]*/stat; grep -lsF "$mark" /proc/[0-9]*/environ)
    [ -n "$found" ] || return
    pids=
    for path in $found; do
      path=\${path#/proc/}
      case "$pids " in *" \${path%/*} "*) ;; *) pids="$pids \${path%/*}" ;; esac
    done
    kill -$signal $pids
    [ $signal != 0 ] || sleep 0.05
  done
}
sweep &`;

/** Starts a child's sweeper. It returns the way to sweep now, which resolves when that is done. */
export function startSweeper(child: number, mark: string): () => Promise<void> {
  if (process.platform !== "linux") return async () => {};
  const shell = spawn("/bin/sh", ["-c", SWEEPER, "codex-host-sweeper", String(child), `${MARK}=${mark}`], {
    cwd: "/",
    env: { PATH: `/usr/bin:/bin:${process.env.PATH}`, LC_ALL: "C" },
    detached: true,
    stdio: ["ignore", "ignore", "ignore", "pipe"],
  }).on("error", ignore);
  const pipe = shell.stdio?.[3] as Socket | undefined;
  if (!pipe || shell.pid === undefined) return async () => {};
  const swept = new Promise<void>((resolve) => pipe.on("error", ignore).on("close", resolve).resume());
  return () => {
    pipe.end("now\n");
    return swept;
  };
}
