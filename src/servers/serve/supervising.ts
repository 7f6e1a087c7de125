import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { codex } from "../../dialects/codex/index.js";
import { AdapterError } from "../../errors.js";
import { createLog, type Log } from "../../log.js";
import { backoff, deferred, ignore } from "../../waiting.js";
import { type Child, type ChildSetup, startChild } from "./child.js";
import { openFront } from "./front.js";
import { checkServeOptions, type ServeOptions } from "./options.js";

/** A server that is running for hosts to `connect` to. */
export interface Serving {
  /** What a host gives as `connect.url`. */
  readonly url: string;
  /** The server's process id, unless it is being started again. */
  readonly pid: number | undefined;
  /** Stops the server, and with it every turn that is running. */
  close(): Promise<void>;
}

const FIRST_ATTEMPTS = 6;
const LONGEST_PAUSE_MS = 5000;
/** A server that has lived this long was not in a crash loop. */
const STEADY_MS = 30_000;

/** Listens, and keeps a server running behind that. A first start that fails is an error, and later ones are retried. */
export async function supervise(options: ServeOptions): Promise<Serving> {
  const place = checkServeOptions(options);
  const log = createLog(options.logger);
  const closing = new AbortController();
  const { signal } = closing;
  let next = deferred<Child>();
  let current: Child | undefined;
  const front = await openFront(place, options.token, () => next.promise);
  let folder: string | undefined;
  let running: Promise<void> | undefined;

  async function keepRunning(setup: ChildSetup, first: Child): Promise<void> {
    let crashes = 0;
    for (let child: Child | undefined = first; child; child = await startAgain(setup, crashes, log)) {
      if (signal.aborted) return child.stop();
      current = child;
      next.resolve(child);
      const since = Date.now();
      const err = await child.gone;
      current = undefined;
      if (signal.aborted) return;
      next = deferred();
      log("error", { err }, "the app-server is down, and is started again");
      crashes = Date.now() - since > STEADY_MS ? 0 : crashes + 1;
      // The dead server's commands must be gone before their threads are loaded again.
      await child.stop();
    }
  }

  async function close(): Promise<void> {
    closing.abort(new AdapterError("Unavailable", "the server is stopping"));
    next.reject(signal.reason);
    front.close();
    await Promise.all([current?.stop(), running]);
    if (folder) rmSync(folder, { recursive: true, force: true });
  }

  try {
    folder = realpathSync(mkdtempSync(join(tmpdir(), "codex-host-serve-")));
    const hidden = [...(options.hidden ?? []), ...("path" in place ? [place.path] : [])];
    const setup = { ...options, folder, hidden, signal };
    running = keepRunning(setup, await startFirst(setup));
  } catch (error) {
    await close();
    throw error;
  }
  return {
    url: front.url,
    get pid() {
      return current?.pid;
    },
    close,
  };
}

async function startFirst(setup: ChildSetup): Promise<Child> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await startChild(setup);
    } catch (error) {
      if (attempt === FIRST_ATTEMPTS || !codex.isTransient(Object(error).diagnostics ?? "")) throw error;
      await sleep(backoff(attempt, 50));
    }
  }
}

/** Tries until the server runs, or `serve` is closed. */
async function startAgain(setup: ChildSetup, crashes: number, log: Log): Promise<Child | undefined> {
  const { signal } = setup;
  for (let attempt = crashes; ; attempt++) {
    await sleep(Math.min(backoff(attempt, 50), LONGEST_PAUSE_MS), undefined, { signal }).catch(ignore);
    if (signal.aborted) return undefined;
    try {
      return await startChild(setup);
    } catch (err) {
      if (!signal.aborted) log("error", { err }, "the app-server could not be started, and is tried again");
    }
  }
}
