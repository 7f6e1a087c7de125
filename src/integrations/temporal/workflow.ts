// One workflow per key. It runs in Temporal's sandbox, and must replay the histories of earlier releases.

import {
  ActivityFailure,
  CancellationScope,
  condition,
  continueAsNew,
  defineQuery,
  defineSignal,
  isCancellation,
  log,
  proxyActivities,
  setHandler,
  sleep,
  TimeoutFailure,
  workflowInfo,
} from "@temporalio/workflow";
import type { Activities, Message, Outcome, Placement, Queries, Signals } from "./messages.js";
import { fitsOnePayload, interrupted, lookUp, newState, type State, settle } from "./state.js";

/** How often a turn may start and come to nothing. Waiting for a worker or for the key does not count. */
const MAX_ATTEMPTS = 5;
const RETRY_MS = 500;

/** Runs a key's messages one by one, each on the worker that has the key. */
export async function codexHostConversation(key: string, state: State = newState()): Promise<never> {
  let running: CancellationScope | undefined;
  const interrupt = (): void => {
    for (const { id } of state.queue.slice(running ? 1 : 0)) settle(state, id, interrupted());
    running?.cancel();
  };
  listen(state, interrupt);

  try {
    for (;;) {
      await condition(() => state.queue.length > 0 || isDue(state));
      if (isDue(state)) await continueAsNew<typeof codexHostConversation>(key, state);
      const [message] = state.queue;
      if (!message) continue;
      running = new CancellationScope();
      const outcome = await running.run(() => attempt(key, state, message)).catch(unlessCancelled);
      if (outcome || running.consideredCancelled) settle(state, message.id, outcome ?? interrupted());
      running = undefined;
      if (CancellationScope.current().consideredCancelled) await CancellationScope.current().cancelRequested;
    }
  } catch (error) {
    if (isCancellation(error)) interrupt();
    throw error;
  }
}

function listen(state: State, interrupt: () => void): void {
  const on = <Name extends keyof Signals>(name: Name, handler: (value: Signals[Name]) => unknown): void =>
    setHandler(defineSignal<[Signals[Name]]>(name), (value) => void handler(value));
  const withdraw = (requestId: string): void => {
    state.approvals = state.approvals.filter(({ id }) => id !== requestId);
  };
  on("message", (message) => lookUp(state, message.id) === "unknown" && state.queue.push(message));
  on("control", (control) => {
    if ("requestId" in control) withdraw(control.requestId);
    state.controls.push(control);
  });
  on("interrupt", interrupt);
  on("asked", ({ id, request }) => state.queue[0]?.id === id && state.approvals.push(request));
  on("withdrawn", withdraw);
  const queries: Queries = {
    status: () => ({
      pending: state.queue.map(({ id }) => id),
      approvals: state.approvals,
      worker: state.placement?.worker,
    }),
    outcome: (id) => lookUp(state, id),
  };
  setHandler(defineQuery("status"), queries.status);
  setHandler(defineQuery<unknown, [string]>("outcome"), queries.outcome);
}

/** Whether to continue as new. A queue too large to hand over is worked down first. */
function isDue(state: State): boolean {
  const { continueAsNewSuggested, historyLength } = workflowInfo();
  const long = state.placement !== undefined && historyLength > state.placement.maxHistoryEvents;
  return (continueAsNewSuggested || long) && fitsOnePayload(state);
}

/** Tries a message once. It gives nothing if it is to be tried again. */
async function attempt(key: string, state: State, message: Message): Promise<Outcome | undefined> {
  const placement = state.placement && !state.doubted ? state.placement : await place(key, state);
  const outcome = await runTurn(key, state, message, placement).catch((error): Outcome | undefined => {
    if (!(error instanceof ActivityFailure) || isCancellation(error)) throw error;
    const { cause } = error;
    if (cause instanceof TimeoutFailure && cause.timeoutType === "SCHEDULE_TO_START") return undefined;
    return {
      failure: { kind: "Unavailable", message: `the turn's worker failed: ${cause?.message}`, retryable: true },
    };
  });
  if (outcome && !outcome.failure?.retryable) return outcome;
  state.doubted = true;
  if (outcome?.failure?.kind !== "Busy" && outcome && ++state.attempts >= MAX_ATTEMPTS) return outcome;
  if (outcome) await sleep(RETRY_MS * 2 ** state.attempts);
  return undefined;
}

async function place(key: string, state: State): Promise<Placement> {
  const fleet = proxyActivities<Activities>({ startToCloseTimeout: "5s", retry: { maximumInterval: "10s" } });
  const placement = await fleet.place(key);
  if (placement.worker !== state.placement?.worker) state.approvals = [];
  Object.assign(state, { placement, doubted: false });
  return placement;
}

async function runTurn(key: string, state: State, message: Message, placement: Placement): Promise<Outcome> {
  const { worker, failoverMs } = placement;
  // Temporal's own retry would go back to the same worker.
  const route = { taskQueue: worker, scheduleToStartTimeout: failoverMs, retry: { maximumAttempts: 1 } };
  const { control } = proxyActivities<Activities>({ ...route, startToCloseTimeout: failoverMs });
  const { turn } = proxyActivities<Activities>({
    ...route,
    startToCloseTimeout: "365 days",
    heartbeatTimeout: failoverMs,
    cancellationType: "WAIT_CANCELLATION_COMPLETED",
  });
  const flush = async (): Promise<void> => {
    for (let [next] = state.controls; next; [next] = state.controls) {
      // An interrupt must not leave it in doubt whether a steer was delivered.
      await CancellationScope.nonCancellable(control.bind(undefined, key, next));
      state.controls.shift();
    }
  };

  await flush();
  let over = false;
  const relay = CancellationScope.nonCancellable(async () => {
    for (;;) {
      await condition(() => over || state.controls.length > 0);
      if (over) return;
      await flush().catch(async (error) => {
        log.warn("a steer or an approval did not reach the worker, and is kept", { error: String(error) });
        await condition(() => over, failoverMs);
      });
    }
  });
  try {
    return await turn(key, message);
  } finally {
    over = true;
    await relay;
  }
}

function unlessCancelled(error: unknown): undefined {
  if (!isCancellation(error)) throw error;
}
