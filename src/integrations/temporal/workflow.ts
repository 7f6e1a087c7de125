// One workflow per key. It runs in Temporal's sandbox, and must replay the histories of earlier releases.

import {
  ActivityFailure,
  ApplicationFailure,
  CancellationScope,
  condition,
  continueAsNew,
  defineQuery,
  defineSignal,
  defineUpdate,
  isCancellation,
  log,
  proxyActivities,
  setHandler,
  sleep,
  TimeoutFailure,
  workflowInfo,
} from "@temporalio/workflow";
import {
  type Activities,
  LARGE,
  type Large,
  type Message,
  type Outcome,
  type Placement,
  type Queries,
  type Signals,
} from "./messages.js";
import {
  addApproval,
  addVerdict,
  fitsOnePayload,
  interrupted,
  isDeferred,
  keepApprovals,
  lookUp,
  newState,
  refusalOf,
  type State,
  settle,
} from "./state.js";

/** How often a turn may start and come to nothing. Waiting for a worker or for the key does not count. */
const MAX_ATTEMPTS = 5;
const RETRY_MS = 500;

/** Runs a key's messages one by one, each on the worker that has the key. */
export async function codexHostConversation(key: string, state: State = newState()): Promise<never> {
  let running: CancellationScope | undefined;
  const interrupt = (tellsWorker?: true): void => {
    if (tellsWorker) state.controls.push({ stop: true, alone: true });
    for (const { id } of state.queue.slice(running ? 1 : 0)) settle(state, id, interrupted());
    for (const requestId of Object.keys(state.deferred ?? {})) addVerdict(state, { requestId, decision: "cancel" });
    running?.cancel();
  };
  listen(state, interrupt);

  try {
    for (;;) {
      await condition(() => state.queue.length > 0 || hasErrand(state) || isDue(state));
      if (isDue(state)) await continueAsNew<typeof codexHostConversation>(key, state);
      const [message] = state.queue;
      if (!message) {
        if (hasErrand(state)) await runErrand(key, state);
        continue;
      }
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

function listen(state: State, interrupt: (tellsWorker?: true) => void): void {
  const on = <Name extends keyof Signals>(name: Name, handler: (value: Signals[Name]) => unknown): void =>
    setHandler(defineSignal<[Signals[Name]]>(name), (value) => void handler(value));
  const message = (value: Message): unknown => lookUp(state, value.id) === "unknown" && state.queue.push(value);
  on("message", message);
  on("control", (control) => ("requestId" in control ? addVerdict(state, control) : state.controls.push(control)));
  const isRepeat = ({ signal, value }: Large): boolean => signal === "message" && lookUp(state, value.id) !== "unknown";
  setHandler(
    defineUpdate<void, [Large]>(LARGE),
    (large) => void (large.signal === "message" ? message(large.value) : state.controls.push(large.value)),
    {
      validator(large) {
        const refusal = !isRepeat(large) && refusalOf(state, large.value, workflowInfo().historySize);
        if (refusal) throw ApplicationFailure.create({ message: refusal, type: "LimitExceeded" });
      },
    },
  );
  on("interrupt", interrupt);
  on("asked", (asked) => addApproval(state, asked));
  on("withdrawn", (requestId) => keepApprovals(state, (id) => id !== requestId));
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

/** Whether a decision or an interrupt waits that must reach a worker, turn or no turn. */
function hasErrand({ controls }: State): boolean {
  return controls.some((control) => "alone" in control);
}

async function runErrand(key: string, state: State): Promise<void> {
  try {
    await flush(key, state, known(state) ?? (await place(key, state)));
  } catch (error) {
    if (!(error instanceof ActivityFailure) || isCancellation(error)) throw error;
    state.doubted = true;
    await sleep(RETRY_MS);
  }
}

/** Tries a message once. It gives nothing if it is to be tried again. */
async function attempt(key: string, state: State, message: Message): Promise<Outcome | undefined> {
  const placement = known(state) ?? (await place(key, state));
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

function known({ placement, doubted }: State): Placement | undefined {
  return doubted ? undefined : placement;
}

async function place(key: string, state: State): Promise<Placement> {
  const fleet = proxyActivities<Activities>({ startToCloseTimeout: "5s", retry: { maximumInterval: "10s" } });
  const placement = await fleet.place(key);
  if (placement.worker !== state.placement?.worker) keepApprovals(state, (id) => isDeferred(state, id));
  Object.assign(state, { placement, doubted: false });
  return placement;
}

async function runTurn(key: string, state: State, message: Message, placement: Placement): Promise<Outcome> {
  const { failoverMs } = placement;
  const { turn } = proxyActivities<Activities>({
    ...routeTo(placement),
    startToCloseTimeout: "365 days",
    heartbeatTimeout: failoverMs,
    cancellationType: "WAIT_CANCELLATION_COMPLETED",
  });

  await flush(key, state, placement);
  let over = false;
  const relay = CancellationScope.nonCancellable(async () => {
    for (;;) {
      await condition(() => over || state.controls.length > 0);
      if (over) return;
      await flush(key, state, placement).catch(async (error) => {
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

/** Hands the worker every steer and decision that waits. */
async function flush(key: string, state: State, placement: Placement): Promise<void> {
  const { control } = proxyActivities<Activities>({ ...routeTo(placement), startToCloseTimeout: placement.failoverMs });
  for (let [next] = state.controls; next; [next] = state.controls) {
    // An interrupt must not leave it in doubt whether a steer was delivered.
    const answer = await CancellationScope.nonCancellable(control.bind(undefined, key, next));
    state.controls.shift();
    const needless = answer === "told" && "requestId" in next ? next.requestId : undefined;
    state.queue = state.queue.filter(({ id }, position) => position === 0 || id !== needless);
  }
}

function routeTo({ worker, failoverMs }: Placement) {
  // Temporal's own retry would go back to the same worker.
  return { taskQueue: worker, scheduleToStartTimeout: failoverMs, retry: { maximumAttempts: 1 } };
}

function unlessCancelled(error: unknown): undefined {
  if (!isCancellation(error)) throw error;
}
