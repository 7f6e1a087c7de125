import type { Context } from "@temporalio/activity";
import type { Client } from "@temporalio/client";
import { adapterOptionsIn } from "../../adapter/arguments.js";
import type { Decision, Input, Store, Turn, TurnResult } from "../../index.js";
import { Adapter, AdapterError, type AdapterOptions, type ApprovalRequest } from "../../index.js";
import { ignore } from "../../waiting.js";
import { toFailure } from "./failures.js";
import { shrink } from "./large-outcomes.js";
import { type Control, type Message, type Report, type Signals, type Verdict, WORKFLOW } from "./messages.js";
import { workflowIdOf } from "./workflow-id.js";

/** A message whose turn this worker has been asked for. */
interface Running {
  message: Message;
  stop: AbortController;
  outcome: Promise<Report>;
}

/** A turn whose events are being read. */
type Followed = { turn: Turn<unknown>; result: Promise<TurnResult<unknown>> };

/** One worker's adapter, and the activities that drive it. The adapter moves the keys and their histories. */
export class WorkerActivities {
  readonly #client: Client;
  readonly #taskQueue: string;
  readonly #store: Store;
  readonly #running = new Map<string, Running>();
  /** The turns that the adapter has started by itself, by id, until their workflow asks for them. */
  readonly #woken = new Map<string, Followed>();
  /** The requests that a turn here waits on. Each promise settles once the workflow has heard of that one. */
  readonly #asked = new Map<string, { key: string; told: Promise<void> }>();
  #closing = false;
  adapter!: Adapter;

  private constructor(client: Client, taskQueue: string, store: Store) {
    this.#client = client;
    this.#taskQueue = taskQueue;
    this.#store = store;
  }

  static async open(
    client: Client,
    taskQueue: string,
    given: AdapterOptions & { store: Store },
  ): Promise<WorkerActivities> {
    const options = adapterOptionsIn(given) as typeof given;
    const { store, onApproval, onUserInput } = options;
    const activities = new WorkerActivities(client, taskQueue, store);
    activities.adapter = await Adapter.open({
      ...options,
      store: { path: store.path, keepsHistory: true, open: () => store.open() },
      // The adapter's own default, which the handler below would change.
      approvalPolicy: options.approvalPolicy ?? (onApproval || onUserInput ? undefined : "never"),
      // With a hook, each command is journalled before it starts, so a turn that had none can safely run again.
      beforeTool: options.beforeTool?.bind(options) ?? ignore,
      onTurn: (turn) => activities.#adopt(turn),
      async onApproval(request, context) {
        const answer = onApproval ? await onApproval.call(options, request, context) : "defer";
        if (answer === "defer") await activities.#announce(request, context.context);
        return answer;
      },
    });
    return activities;
  }

  /** Runs a message's turn. A retry that finds it still running waits for the same one. */
  async turn(key: string, message: Message, context: Context): Promise<Report> {
    const beat = setInterval(() => context.heartbeat(), (context.info.heartbeatTimeoutMs ?? 0) / 2);
    try {
      const former = this.#running.get(key);
      if (former && former.message.id !== message.id) {
        // The workflow has given up the former message.
        former.stop.abort();
        await former.outcome.catch(ignore);
      }
      const { stop, outcome } = this.#running.get(key) ?? this.#start(key, message);
      // A missed heartbeat also cancels the activity, but then the workflow still wants the turn.
      context.cancelled.catch(() => context.cancellationDetails?.cancelRequested && stop.abort());
      const ended = await outcome;
      if (ended.failure && this.#closing) throw new AdapterError("Unavailable", "the worker was closed under the turn");
      return ended;
    } finally {
      clearInterval(beat);
    }
  }

  /** Hands over a steer, a decision or an interrupt. The adapter takes it to whichever process has the key. */
  async control(key: string, control: Control, { log }: Context): Promise<"told" | undefined> {
    try {
      if ("requestId" in control) return await this.#decide(control);
      if ("stop" in control) {
        // The workflow has dropped the woken turns that it had not asked for yet.
        for (const [id, { turn }] of this.#woken) if (turn.key === key) this.#woken.delete(id);
        return void (await this.adapter.interrupt(key));
      }
      await this.#steer(key, control, this.#running.get(key)?.message);
    } catch (error) {
      const { kind, message } = toFailure(error);
      // Only a passing fault is retried. Retrying any other would hold up every later turn of the key.
      if (kind === "Store" || kind === "Unavailable" || kind === "Timeout") throw error;
      log.warn(`a steer, a decision or an interrupt was refused: ${message}`);
    }
    return undefined;
  }

  /** Closes the adapter. The turns that this cuts off are tried again elsewhere. */
  close(): Promise<void> {
    this.#closing = true;
    return this.adapter.close();
  }

  #start(key: string, message: Message): Running {
    const stop = new AbortController();
    const outcome = this.#run(key, message, stop.signal)
      .catch((error): Report => ({ failure: toFailure(error) }))
      .then(async (ended): Promise<Report> => {
        const open = (await this.adapter.pendingApprovals(key).catch(ignore))?.map(({ id }) => id);
        return { ...(await shrink(this.#store, key, message.id, ended)), open };
      })
      .finally(() => {
        this.#running.delete(key);
        for (const [id, asked] of this.#asked) if (asked.key === key) this.#asked.delete(id);
      });
    const running = { message, stop, outcome };
    this.#running.set(key, running);
    return running;
  }

  async #run(key: string, { id, input, woken, ...options }: Message, stop: AbortSignal): Promise<Report> {
    // A turn that is stopped before it starts fails, and one that has started ends as `interrupted`.
    const starting = new AbortController();
    let followed = this.#woken.get(id);
    this.#woken.delete(id);
    stop.addEventListener("abort", () => (followed ? followed.turn.interrupt().catch(ignore) : starting.abort()));
    if (woken && !followed)
      throw new AdapterError("Interrupted", "the worker that began this turn is gone", { code: "cutOff" });
    const given = { ...options, signal: starting.signal, idempotencyKey: id, whenBusy: "queue" } as const;
    followed ??= this.#follow(await this.adapter.startTurn(key, input, given));
    return { result: await followed.result };
  }

  #follow(turn: Turn<unknown>): Followed {
    const read = async (): Promise<TurnResult<unknown>> => {
      for await (const event of turn) {
        // The server has withdrawn it, or someone has decided it without the workflow.
        if (event.type === "decision" && this.#asked.delete(event.requestId))
          this.#tell(turn.key, "withdrawn", event.requestId).catch(ignore);
      }
      return turn.result();
    };
    const result = read();
    result.catch(ignore);
    return { turn, result };
  }

  /** Hands its workflow a turn that a job or an inbox entry has started. */
  async #adopt(turn: Turn<unknown>): Promise<void> {
    this.#woken.set(turn.id, this.#follow(turn));
    await this.#tell(turn.key, "message", { id: turn.id, input: [], woken: true }).catch((error) => {
      this.#woken.delete(turn.id);
      throw error;
    });
  }

  /** Has the workflow list a deferred request. If it cannot, this throws, and the request is declined. */
  #announce(request: ApprovalRequest, context: unknown): Promise<void> {
    const { key, turnId } = request;
    const { message } = this.#running.get(key) ?? {};
    const isWoken = !message || message.woken || this.#woken.has(turnId);
    const from = isWoken ? { id: turnId, options: { context } } : { id: message.id };
    const told = this.#tell(key, "asked", { ...from, request, deferred: true });
    this.#asked.set(request.id, { key, told });
    return told;
  }

  /** The client's `steer()` has accepted the input, so neither a full inbox nor this worker's limits may drop it. */
  #steer(key: string, { steer, id }: { steer: Input; id?: string }, running: Message | undefined): Promise<void> {
    // An entry joins only a turn with its own context, and one with none waits for whichever comes next.
    const deliver = running ? "now" : "next";
    return this.adapter.inbox(key).add(steer, { id, deliver, context: running?.context, force: true });
  }

  /** The workflow starts the turn that tells the model, if the one that asked is gone. */
  async #decide({ requestId, decision, reason }: Verdict): Promise<"told" | undefined> {
    const asked = this.#asked.get(requestId);
    this.#asked.delete(requestId);
    // The request is stored only once the workflow has been told of it.
    await asked?.told.catch(ignore);
    const give = (answer: Decision) => this.adapter.decide(requestId, { decision: answer, reason }, { wake: false });
    // The workflow lists the request no longer, so a decision that is not on offer must still end it.
    const decided = await give(decision).catch((error) =>
      error.kind === "InvalidArgument" ? give("decline") : Promise.reject(error),
    );
    return decided && asked ? "told" : undefined;
  }

  async #tell<Name extends keyof Signals>(key: string, signal: Name, value: Signals[Name]): Promise<void> {
    const taskQueue = this.#taskQueue;
    const workflowId = workflowIdOf(taskQueue, key);
    await this.#client.workflow.signalWithStart(WORKFLOW, {
      workflowId,
      taskQueue,
      args: [key],
      signal,
      signalArgs: [value],
    });
  }
}
