import type { Readable } from "node:stream";

/** What a liveness watch looks at and acts on. */
export interface Watched {
  output: Readable;
  hasWork(): boolean;
  /** Asks something cheap. Any output at all counts as the answer. */
  ping(): void;
  dead(): void;
}

/** Silence is counted in ticks and not by the clock, so a host that was itself paused does not blame its child. */
const TICKS = 4;

/** Pings a child that has had work and been silent for `ms`, and gives it as long again. It returns the way to stop. */
export function watchLiveness({ output, hasWork, ping, dead }: Watched, ms: number): () => void {
  let silent = 0;
  output.on("data", () => {
    silent = 0;
  });
  const tick = (): void => {
    silent = hasWork() ? silent + 1 : 0;
    if (silent === TICKS + 1) ping();
    else if (silent > 2 * TICKS) {
      silent = 0;
      dead();
    }
  };
  const timer = setInterval(tick, ms / TICKS).unref();
  return () => clearInterval(timer);
}
