import { setImmediate } from "node:timers/promises";
import type { Dialect } from "../dialects/dialect.js";
import { AdapterError } from "../errors.js";
import type { Ledger } from "../store/ledger.js";
import type { Recovered } from "../store/records.js";
import type { Sandbox } from "../tools/code-mode/sandbox.js";
import type { Options } from "./arguments.js";
import type { Conversation } from "./conversation.js";
import type { Keys } from "./keys.js";
import type { Log } from "./log.js";
import type { SettingsSource } from "./settings.js";
import type { Supervisor } from "./supervisor.js";
import type { Tracing } from "./tracing.js";

/** The parts of one adapter, as the files in this folder share them. */
export interface Core {
  readonly options: Options;
  readonly dialect: Dialect;
  readonly log: Log;
  readonly ledger: Ledger;
  readonly keys: Keys;
  readonly supervisor: Supervisor;
  readonly settings: SettingsSource;
  readonly sandbox: Sandbox;
  readonly tracing: Tracing | undefined;

  /** The host's own listeners for notifications, by method. */
  readonly taps: Map<string, Set<(params: unknown) => unknown>>;
  /** The questions that the host has yet to answer, each with its key. */
  readonly questions: Map<AbortController, string>;
  /** What dead owners left behind, by record id. */
  readonly cutOff: { [Kind in keyof Recovered]: Map<string, Recovered[Kind][number]> };
  /** `draining` takes no new work and lets running turns finish. */
  state: "open" | "draining" | "closed";
  /** Gives an error the child's stderr. */
  stamp<Thrown>(error: Thrown): Thrown;
  /** Waits for a place under `limits.maxConcurrentTurns`, which is kept until `until` settles. */
  admit(until: Promise<unknown>): Promise<void> | undefined;
  /** Starts a turn if the key's inbox wants one and none is running. */
  wake(conversation: Conversation): void;
}

/** Runs one of the host's calls, unless the adapter is closed. Whatever it throws carries the child's stderr. */
export async function whileOpen<Result>(core: Core, work: (core: Core) => Promise<Result>): Promise<Result> {
  try {
    if (core.state !== "open") throw new AdapterError("Unavailable", "the adapter is closed", { retryable: false });
    return await work(core);
  } catch (error) {
    // A host that retries at once would never let the event loop bring what it is waiting for.
    if (error instanceof AdapterError && error.retryable) await setImmediate();
    throw core.stamp(error);
  }
}
