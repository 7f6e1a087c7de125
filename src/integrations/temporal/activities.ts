import type { Context } from "@temporalio/activity";
import { internals } from "../../adapter/adapter.js";
import { AdapterError, asAdapterError } from "../../errors.js";
import type { Adapter, AdapterOptions, ApprovalRequest, Decision, Store } from "../../index.js";
import { deferred, ignore } from "../../waiting.js";
import { Checkpoints } from "./checkpoints.js";
import { EventWriter } from "./event-writer.js";
import { toFailure } from "./failures.js";
import { shrink } from "./large-outcomes.js";
import type { Control, Message, Report, Signals, Verdict } from "./messages.js";
import { Run } from "./run.js";
import { SharedSession } from "./shared-session.js";

/** How often a turn says that it is alive. The answer brings any cancellation, so this is also an interrupt's delay. */
export const HEARTBEAT_MS = 500;

interface Running {
  run: Run;
  outcome: Promise<Report>;
  /** The requests that its turn waits on. Each promise settles once the workflow has heard of that one. */
  asked: Map<string, Promise<void>>;
  tell<Name extends keyof Signals>(signal: Name, value: Signals[Name]): Promise<void>;
}

/** One worker's adapter, and the activities that drive it. */
export class WorkerActivities {
  /** Rejects once the store's session has ended, after which this worker can do nothing. */
  readonly broken = deferred<never>();
  readonly #id: string;
  readonly #shared: SharedSession;
  readonly #running = new Map<string, Running>();
  #checkpoints!: Checkpoints;
  #closing = false;
  adapter!: Adapter;

  private constructor(id: string, shared: SharedSession) {
    this.#id = id;
    this.#shared = shared;
  }

  static async open(id: string, options: AdapterOptions & { store: Store }): Promise<WorkerActivities> {
    const session = await options.store.open().catch((error) => {
      throw asAdapterError(error, "Store", "the store could not be opened");
    });
    const activities = new WorkerActivities(id, new SharedSession(session));
    try {
      activities.adapter = await internals.openCopying({
        ...options,
        // The adapter's own default, which the handler below would change.
        approvalPolicy: options.approvalPolicy ?? (options.onApproval || options.onUserInput ? undefined : "never"),
        onApproval: async (request, context) => {
          const fallback = activities.#running.has(request.key) ? "defer" : "decline";
          const answer = options.onApproval ? await options.onApproval(request, context) : fallback;
          if (answer === "defer") await activities.#announce(request);
          return answer;
        },
        store: { path: options.store.path, open: async () => activities.#shared.session },
      });
    } catch (error) {
      await session.close().catch(ignore);
      throw error;
    }
    activities.#checkpoints = new Checkpoints(activities.adapter, session, id);
    return activities;
  }

  /** The worker that is to run a key: the live one that has it, or else this one. */
  place(key: string): Promise<string> {
    return this.#shared
      .hold(key, async () => this.#id)
      .catch(async (error) => {
        await this.#requireStore(key);
        if (error.kind !== "Busy") throw error;
        // If the record cannot be read, the turn says so.
        return (await this.#checkpoints.lastWorker(key).catch(ignore)) ?? this.#id;
      });
  }

  /** Runs a message's turn. A retry that finds it still running waits for the same one. */
  async turn(key: string, message: Message, context: Context): Promise<Report> {
    const beat = setInterval(() => context.heartbeat(), HEARTBEAT_MS);
    try {
      const former = this.#running.get(key);
      if (former && former.run.id !== message.id) {
        // Its workflow has given it up.
        former.run.interrupt();
        await former.outcome.catch(ignore);
      }
      const { run, outcome } = this.#running.get(key) ?? this.#start(key, message, context);
      // A missed heartbeat also cancels the activity, but then the workflow still wants the turn.
      context.cancelled.catch(() => context.cancellationDetails?.cancelRequested && run.interrupt());
      const ended = await outcome;
      if (ended.failure && this.#closing) throw new AdapterError("Unavailable", "the worker was closed under the turn");
      return ended;
    } finally {
      clearInterval(beat);
    }
  }

  /** Hands over a steer or a decision. */
  async control(key: string, control: Control, { log }: Context): Promise<"told" | undefined> {
    try {
      if ("requestId" in control) return await this.#decide(key, control);
      await this.adapter.inbox(key).add(control.steer, { deliver: "now" });
    } catch (error) {
      await this.#requireStore(key);
      const { kind, message } = toFailure(error);
      // Sending it again would hold up every later turn of the key.
      if (kind === "Store" || kind === "Unavailable") throw error;
      log.warn(`a steer or a decision was refused: ${message}`);
    }
    return undefined;
  }

  /** Closes the adapter. The turns that this cuts off are tried again elsewhere. */
  close(): Promise<void> {
    this.#closing = true;
    return this.adapter.close();
  }

  #start(key: string, message: Message, { client, info, log }: Context): Running {
    const warn = (warning: string): void => log.warn(warning);
    const run = new Run(this.adapter, key, message, {
      warn,
      // The server withdrew it, or someone decided it without the workflow.
      decided: (id) => running.asked.delete(id) && running.tell("withdrawn", id).catch(ignore),
    });
    const { session } = this.#shared;
    const workflow = client.workflow.getHandle(info.workflowExecution?.workflowId ?? "");
    const outcome = this.#shared
      .hold(key, async (): Promise<Report> => {
        const ended = await run.perform(this.#checkpoints, await EventWriter.open(session, key, warn));
        const open = (await this.adapter.pendingApprovals(key)).map(({ id }) => id);
        return { ...(await shrink(session, key, message.id, ended)), open };
      })
      .catch(async (error): Promise<Report> => {
        await this.#requireStore(key);
        return { failure: toFailure(error) };
      })
      .finally(() => this.#running.delete(key));
    const running: Running = {
      run,
      outcome,
      asked: new Map(),
      tell: (signal, value) => workflow.signal<[unknown]>(signal, value),
    };
    this.#running.set(key, running);
    return running;
  }

  /** Has the workflow list a deferred request. If it cannot, this throws, and the request is declined. */
  async #announce(request: ApprovalRequest): Promise<void> {
    const running = this.#running.get(request.key);
    if (!running) return;
    const telling = running.tell("asked", { id: running.run.id, request, deferred: true });
    running.asked.set(request.id, telling);
    await telling;
  }

  /** Only the workflow starts turns, so the model of a turn that is gone is told by the key's next. */
  async #decide(key: string, { requestId, decision, reason }: Verdict): Promise<"told" | undefined> {
    const asked = this.#running.get(key)?.asked;
    const telling = asked?.get(requestId);
    asked?.delete(requestId);
    // The request is stored only after that.
    await telling?.catch(ignore);
    const give = (answer: Decision) => this.adapter.decide(requestId, { decision: answer, reason }, { wake: false });
    // The workflow lists the request no longer, so a decision that is not on offer must still end it.
    const decided = await give(decision).catch((error) =>
      error.kind === "InvalidArgument" ? give("decline") : Promise.reject(error),
    );
    return decided && telling ? "told" : undefined;
  }

  /** Tells a fault of one key, which is reported, from the end of the session, which sends the key elsewhere. */
  async #requireStore(key: string): Promise<void> {
    try {
      await this.#shared.session.count("inbox", key);
    } catch (cause) {
      const error = asAdapterError(cause, "Store", "the store could not be read");
      this.broken.reject(error);
      throw error;
    }
  }
}
