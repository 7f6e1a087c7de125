import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import type { Worker, WorkerOptions } from "@temporalio/worker";
import * as z from "zod";
import { checkCloseOptions } from "../../adapter/arguments.js";
import { check } from "../../checking.js";
import { asAdapterError } from "../../errors.js";
import type { Adapter, AdapterOptions, Store } from "../../index.js";
import { notInstalled } from "../../optional.js";
import { ignore, LONGEST_TIMER, within } from "../../waiting.js";
import { WorkerActivities } from "./activities.js";
import type { Activities } from "./messages.js";

/** Everything `startWorker` takes. */
export interface TemporalWorkerOptions extends Pick<WorkerOptions, "connection" | "namespace" | "dataConverter"> {
  /** The fleet's task queue. No other kind of worker may poll it. */
  taskQueue: string;
  /** For this worker's adapter. Without an `onApproval`, every request is deferred, and a client decides it. */
  adapter: Omit<AdapterOptions, "onTurn" | "connect"> & { store: Store };
  /** How long this worker may be silent before a workflow looks for another. The default is 10,000. */
  failoverMs?: number;
  /** A workflow continues as new after the turn that takes its history past this. The default is 2,000. */
  maxHistoryEvents?: number;
}

/** A running worker. */
export interface TemporalWorker extends AsyncDisposable {
  /** The name of its own task queue. It is new at each start. */
  readonly id: string;
  /** For all that is not a turn, on any key. Start turns through the key's workflow. */
  readonly adapter: Adapter;
  /** Settles once it has stopped. It rejects if it stopped by itself, having failed in Temporal. */
  readonly closed: Promise<void>;
  /** Takes no more work, and gives running turns up to `drainMs`. The rest move to another worker. */
  close(options?: { drainMs?: number }): Promise<void>;
}

const PACKAGES = "@temporalio/activity @temporalio/client @temporalio/worker @temporalio/workflow";

const workerOptions = z.strictObject({
  taskQueue: z.string().min(1),
  adapter: z.looseObject({
    store: z.custom((store) => typeof Object(store).open === "function", "expected the store that the fleet shares"),
    onTurn: z.undefined("a worker's turns come from workflows").optional(),
    connect: z
      .undefined(
        "a worker moves conversations through the files of a server that it starts itself. Leave `connect` out",
      )
      .optional(),
  }),
  failoverMs: z.int().min(2000).max(LONGEST_TIMER).default(10_000),
  maxHistoryEvents: z.int().min(10).default(2000),
  connection: z.unknown().optional(),
  namespace: z.string().min(1).optional(),
  dataConverter: z.unknown().optional(),
});

/** Opens an adapter, and runs the fleet's workflows and turns on it until it is closed. */
export async function startWorker(options: TemporalWorkerOptions): Promise<TemporalWorker> {
  const { taskQueue, failoverMs, maxHistoryEvents } = check(workerOptions, options, "worker option");
  const [{ NativeConnection, Worker }, { Context }, { Client }] = await Promise.all([
    import("@temporalio/worker"),
    import("@temporalio/activity"),
    import("@temporalio/client"),
  ]).catch(notInstalled(PACKAGES));
  const id = `${taskQueue}@${randomUUID()}`;
  const { namespace, dataConverter } = options;
  const connection = options.connection ?? (await NativeConnection.connect().catch(couldNotStart));
  const disconnect = async (): Promise<void> => (options.connection ? undefined : connection.close());
  const client = new Client({ connection, namespace, dataConverter });
  const activities = await WorkerActivities.open(client, taskQueue, options.adapter).catch((error) =>
    disconnect().then(() => Promise.reject(error)),
  );
  const { place, ...own }: Activities = {
    // Any worker can serve any key.
    place: async () => ({ worker: id, failoverMs, maxHistoryEvents }),
    turn: (key, message) => activities.turn(key, message, Context.current()),
    control: (key, control) => activities.control(key, control, Context.current()),
  };

  // Only `close` ends a turn, so that it can still be interrupted while the worker drains.
  const shared = { connection, namespace, dataConverter, shutdownGraceTime: LONGEST_TIMER };
  const plans: WorkerOptions[] = [
    {
      ...shared,
      taskQueue: id,
      activities: own,
      maxHeartbeatThrottleInterval: failoverMs / 2,
      // Turns that wait for approvals must leave room for the answers. The adapter's limits cap the real work.
      maxConcurrentActivityTaskExecutions: 100_000,
    },
    {
      ...shared,
      taskQueue,
      activities: { place },
      workflowsPath: fileURLToPath(new URL("./workflow.js", import.meta.url)),
      stickyQueueScheduleToStartTimeout: failoverMs / 2,
    },
  ];
  const workers: Worker[] = [];
  const runs: Promise<void>[] = [];
  let closing: Promise<void> | undefined;
  const stop = (drainMs: number): Promise<void> => {
    closing ??= (async () => {
      for (const worker of workers) if (worker.getState() === "RUNNING") worker.shutdown();
      const stopped = Promise.allSettled(runs);
      await within(stopped, drainMs);
      await activities.close();
      await stopped;
      await disconnect();
    })();
    return closing;
  };

  try {
    for (const plan of plans) {
      const worker = await Worker.create(plan);
      const run = worker.run();
      run.catch(ignore);
      workers.push(worker);
      runs.push(run);
    }
  } catch (error) {
    await stop(0);
    couldNotStart(error);
  }

  // Temporal's runtime also ends the runs by itself, on SIGINT and SIGTERM.
  const closed = Promise.all(runs).then(
    () => stop(0),
    async (error) => {
      const asked = closing !== undefined;
      await stop(0);
      if (!asked) throw asAdapterError(error, "Unavailable", "the Temporal worker failed");
    },
  );
  closed.catch(ignore);
  const close: TemporalWorker["close"] = async (given = {}) => stop(checkCloseOptions(given).drainMs);
  return { id, adapter: activities.adapter, closed, close, [Symbol.asyncDispose]: () => close() };
}

function couldNotStart(error: unknown): never {
  throw asAdapterError(error, "Unavailable", "the Temporal worker could not start");
}
