import { setTimeout as sleep } from "node:timers/promises";
import { type Deferred, deferred } from "../waiting.js";

/** Runs a step in the store's own order, with its connection. */
type InLine<Client> = <Value>(step: (client: Client) => Promise<Value>) => Promise<Value>;

/** Runs `work`, which needs the things with these `names`. */
export type LockWaiter<Client> = <Value>(
  names: string[],
  work: (client: Client) => Value | Promise<Value>,
) => Promise<Value>;

const PAUSE_MS = 40;

/**
 * Lets calls wait for another process's lock without holding the connection or the event loop. One that finds a lock
 * steps aside and tries again, for up to `patienceMs`. Later calls that share a name with it wait behind it.
 */
export function lockWaiter<Client>(
  inLine: InLine<Client>,
  isLocked: (error: unknown) => boolean,
  patienceMs: number,
): LockWaiter<Client> {
  /** The last call that is waiting, by name. */
  const last = new Map<string, Promise<void>>();
  return async (names, work) => {
    const deadline = performance.now() + patienceMs;
    let waiting: Deferred<void> | undefined;
    const stepAside = (until: Promise<unknown>): { until: Promise<unknown> } => {
      if (waiting) return { until };
      waiting = deferred();
      for (const name of names) last.set(name, waiting.promise);
      return { until };
    };
    try {
      for (;;) {
        const attempt = await inLine(async (client) => {
          const ahead = waiting || last.size === 0 ? [] : names.flatMap((name) => last.get(name) ?? []);
          if (ahead.length > 0) return stepAside(Promise.all(ahead));
          try {
            return { value: await work(client) };
          } catch (error) {
            if (!isLocked(error) || performance.now() > deadline) throw error;
            return stepAside(sleep(PAUSE_MS * (0.25 + Math.random())));
          }
        });
        if ("value" in attempt) return attempt.value;
        await attempt.until;
      }
    } finally {
      waiting?.resolve();
      for (const name of waiting ? names : []) if (last.get(name) === waiting?.promise) last.delete(name);
    }
  };
}
