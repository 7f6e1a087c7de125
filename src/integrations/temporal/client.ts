import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "@temporalio/client";
import PQueue from "p-queue";
import * as z from "zod";
import { checkInput } from "../../adapter/arguments.js";
import { check, checkKey } from "../../checking.js";
import { AdapterError, asAdapterError } from "../../errors.js";
import type { ApprovalAnswer, Input, Store, TurnResult, WatchEntry } from "../../index.js";
import { LIMITS } from "../../settings/limits.js";
import { ignore } from "../../waiting.js";
import { fromFailure } from "./failures.js";
import { isInStore, readOutcome } from "./large-outcomes.js";
import { type ConversationStatus, LARGE, type Large, type MessageOptions, type Queries, WORKFLOW } from "./messages.js";
import { MAX_WAITING_BYTES } from "./state.js";
import { watchKey } from "./watching.js";
import { workflowIdOf } from "./workflow-id.js";

/** A key's workflow, from any process that can reach Temporal. */
export interface TemporalConversation {
  readonly workflowId: string;
  /** Queues a turn, and resolves with its id once Temporal has stored it. */
  send(input: Input, options?: MessageOptions): Promise<string>;
  /** Waits for the turn with this id. An aborted `signal` ends the wait, and not the turn. */
  result(id: string, options?: { signal?: AbortSignal }): Promise<TurnResult<unknown>>;
  /** `send`, then `result`. */
  run(input: Input, options?: MessageOptions): Promise<TurnResult<unknown>>;
  /** Adds input to the running turn or, if there is none, to the next. */
  steer(input: Input): Promise<void>;
  /** A stop button: interrupts the running turn, and drops the queued ones. */
  interrupt(): Promise<void>;
  /** Answers one of the requests in `status().approvals`. */
  decide(requestId: string, decision: ApprovalAnswer): Promise<void>;
  /** As `adapter.watch`: the running turn from its start, then every later one. It needs the `store` option. */
  watch(options?: { after?: string; signal?: AbortSignal }): AsyncIterable<WatchEntry>;
  status(): Promise<ConversationStatus>;
}

/** Half of what Temporal allows a payload. */
const MAX_MESSAGE_BYTES = 1_000_000;
/** A signal cannot be refused, so a message that is larger, or that may not fit, goes as an update, which can. */
const MAX_SIGNAL_BYTES = 16_000;
/** The gRPC codes of a query that found no worker in time, or a server that is busy or restarting. */
const TRANSIENT = [1, 4, 8, 9, 14];

const name = z.string().min(1);
const messageOptions = z
  .strictObject({
    id: name,
    context: z.json(),
    model: name,
    reasoningEffort: name,
    budget: z.strictObject({ modelCalls: z.int().min(1), toolCalls: z.int().min(0), tokens: z.int().min(1) }).partial(),
    outputSchema: z.record(z.string(), z.json(), "expected a JSON Schema"),
  })
  .partial();
const decisions = z.enum(["accept", "acceptForSession", "decline", "cancel"]);
const answers = z.strictObject({ decision: decisions, reason: z.string().optional() });
const clientOptions = z.strictObject({
  store: z.custom<Store>((store) => typeof Object(store).open === "function", "expected the workers' store").optional(),
});
const watchOptions = z.strictObject({ after: z.string(), signal: z.instanceof(AbortSignal) }).partial();

/**
 * A handle on the conversation of `key`, in the fleet that polls `taskQueue`. Its first message starts its workflow.
 * With the workers' `store` it can also watch, and fetch a result that is too large for Temporal.
 */
export function temporalConversation(
  client: Client,
  taskQueue: string,
  key: string,
  options: { store?: Store } = {},
): TemporalConversation {
  if (typeof client?.workflow?.signalWithStart !== "function")
    throw new AdapterError("InvalidArgument", "temporalConversation needs a Client from @temporalio/client");
  const workflowId = workflowIdOf(check(name, taskQueue, "task queue"), checkKey(key));
  const handle = client.workflow.getHandle(workflowId);
  const { store } = check(clientOptions, options, "conversation option");
  /** Resolves once every watcher so far knows where it begins, so that none misses a turn that is sent later. */
  let watchersReady: Promise<void> | undefined;

  const start = { workflowId, taskQueue, args: [key] };
  const sendSignal = async ({ signal, value }: Large): Promise<void> =>
    void (await client.workflow.signalWithStart(WORKFLOW, { ...start, signal, signalArgs: [value] }).catch(explain));
  const sendUpdate = async (large: Large): Promise<void> => {
    const { WithStartWorkflowOperation } = await import("@temporalio/client");
    const startWorkflowOperation = new WithStartWorkflowOperation(WORKFLOW, {
      ...start,
      workflowIdConflictPolicy: "USE_EXISTING",
    });
    await client.workflow.executeUpdateWithStart(LARGE, { args: [large], startWorkflowOperation }).catch((error) => {
      if (error.cause?.type !== "LimitExceeded") explain(error);
      const message = `${error.cause.message}. Nothing was queued: send it again once earlier turns have ended`;
      throw new AdapterError("LimitExceeded", message, { retryable: true });
    });
  };
  /** All that waits is in the workflow's history, whose size Temporal gives without a worker. */
  const hasRoomFor = async (bytes: number): Promise<boolean> => {
    const run = await handle.describe().catch(unlessAbsent).catch(explain);
    return run?.status.name !== "RUNNING" || (run.historySize ?? 0) + bytes <= MAX_WAITING_BYTES;
  };
  const tell = async (large: Large): Promise<void> => {
    const bytes = Buffer.byteLength(JSON.stringify(large.value));
    if (bytes > MAX_MESSAGE_BYTES) {
      const message = `the message is ${bytes} bytes, and one that goes through Temporal may have ${MAX_MESSAGE_BYTES}. Put large input in a file that the workers can read`;
      throw new AdapterError("LimitExceeded", message);
    }
    await watchersReady;
    if ("requestId" in large.value) return sendSignal(large);
    await inTurn(client, workflowId, async () =>
      bytes <= MAX_SIGNAL_BYTES && (await hasRoomFor(bytes)) ? sendSignal(large) : sendUpdate(large),
    );
  };
  const ask = <Name extends keyof Queries>(query: Name, ...args: Parameters<Queries[Name]>) =>
    handle.query<ReturnType<Queries[Name]>, unknown[]>(query, ...args).catch(unlessAbsent);

  const conversation: TemporalConversation = {
    workflowId,
    async send(input, options = {}) {
      const { id = randomUUID(), ...rest } = check(messageOptions, options, "message option");
      await tell({ signal: "message", value: { id, input: checkInput(input, LIMITS), ...rest } });
      return id;
    },
    // A query, unlike an update, adds nothing to the history and has no limit on how many wait.
    async result(id, { signal } = {}) {
      check(name, id, "message id");
      for (let delay = 25; !signal?.aborted; delay = Math.min(1.5 * delay, 500)) {
        const asking = () => ask("outcome", id);
        const outcome = await (signal ? client.withAbortSignal(signal, asking) : asking()).catch((error) =>
          TRANSIENT.includes(error.cause?.code) ? ("pending" as const) : explain(error),
        );
        if (outcome === undefined || outcome === "unknown") {
          const message = `this key's workflow has no message ${JSON.stringify(id)}, or keeps its result no longer. Send it again with that id: a finished turn is not repeated`;
          throw new AdapterError("InvalidArgument", message, { code: "unknownMessage" });
        }
        if (outcome !== "pending") {
          const whole = store && isInStore(outcome) ? await readOutcome(store, key, id) : outcome;
          if (whole.failure) throw fromFailure(whole.failure);
          return whole.result;
        }
        await sleep(delay);
      }
      throw new AdapterError("Interrupted", "the wait was aborted by its signal", { cause: signal.reason });
    },
    run: async (input, options) => conversation.result(await conversation.send(input, options)),
    async steer(input) {
      const steer = checkInput(input, LIMITS);
      if (steer.length === 0) throw new AdapterError("InvalidArgument", "a steer cannot be empty");
      await tell({ signal: "control", value: { steer, id: randomUUID() } });
    },
    interrupt: () => handle.signal("interrupt", true).catch(unlessAbsent).catch(explain),
    async decide(requestId, given) {
      const answer = check(answers, typeof given === "object" ? given : { decision: given }, "decision");
      if (!(await conversation.status()).approvals.some(({ id }) => id === requestId)) {
        const message = `no request ${JSON.stringify(requestId)} is open: it has been answered, or withdrawn. status() lists the open ones`;
        throw new AdapterError("InvalidArgument", message);
      }
      await tell({ signal: "control", value: { requestId, ...answer } });
    },
    watch(options = {}) {
      const { after, signal } = check(watchOptions, options, "watch option");
      if (!store) {
        const message = "events come by way of the store. Give temporalConversation the workers' `store`";
        throw new AdapterError("InvalidArgument", message);
      }
      const { ready, entries } = watchKey(store, key, { after, signal });
      watchersReady = Promise.allSettled([watchersReady, ready]).then(ignore);
      return entries;
    },
    async status() {
      // A query that was handed to a worker as it died gets no answer. The next goes to another worker.
      const again = (error: Error) =>
        TRANSIENT.includes(Object(error.cause).code) ? ask("status") : Promise.reject(error);
      return (await ask("status").catch(again).catch(explain)) ?? { pending: [], approvals: [] };
    },
  };
  return conversation;
}

/** For each client, the messages on their way to each workflow. */
const sending = new WeakMap<Client, Map<string, PQueue>>();

/** Sends a workflow's messages one at a time. Sent together, they would all find room for themselves. */
function inTurn(client: Client, workflowId: string, send: () => Promise<void>): Promise<void> {
  const queues = sending.get(client) ?? new Map<string, PQueue>();
  const queue = queues.get(workflowId) ?? new PQueue({ concurrency: 1 }).on("idle", () => queues.delete(workflowId));
  sending.set(client, queues.set(workflowId, queue));
  return queue.add(send);
}

function unlessAbsent(error: Error): undefined {
  if (error.name !== "WorkflowNotFoundError") throw error;
}

function explain(error: unknown): never {
  throw asAdapterError(error, "Unavailable", "the request to Temporal failed");
}
