import { setTimeout as sleep } from "node:timers/promises";
import { refused } from "../wire.js";

/** A server takes a moment to unload a thread after it was told to, and meanwhile no server can load that thread. */
const STILL_LOADED = /is closing; retry|already has an active writer/;
const PAUSES_MS = [5, 10, 15, 20, 50, 100, 200, 400, 800, 1400];

/** Makes a request about a thread, again and again for three seconds while that thread is still being unloaded. */
export async function onceUnloaded<Result>(request: () => Promise<Result>): Promise<Result> {
  for (const ms of PAUSES_MS) {
    try {
      return await request();
    } catch (error) {
      if (!refused(error, STILL_LOADED)) throw error;
    }
    await sleep(ms);
  }
  return request();
}
