import {
  type Activity,
  activityOf,
  type KeyEffect,
  type KeyEvent,
  type KeyState,
  NEW_KEY,
  step,
  type TurnStatus,
} from "../conversations/key-machine.js";
import { AdapterError, asAdapterError } from "../errors.js";
import type { Change } from "../store/store.js";
import { backoff, type Deferred, deferred } from "../waiting.js";
import type { Conclusion } from "./feed/event-log.js";
import type { TurnRequest } from "./turn/request.js";

/** A turn, or a task that needs the key to itself. `run` starts when it has the key, which it keeps until that ends. */
export interface Work {
  request?: TurnRequest;
  run?: (() => Promise<unknown>) | undefined;
}

/** The effects that other parts of the key carry out. */
export interface RunnerHooks {
  wake(): void;
  stopWaking(entries: readonly string[], verdict: TurnStatus): void;
  retryWrite(): void;
  activityChanged(activity: Activity): void;
}

const LONGEST_PAUSE_MS = 10_000;

const OWNED_AT_REST = { ...NEW_KEY, ownership: "owned" } as const;

/** Holds one key's state, steps its machine, and carries out the effects. Nothing else changes that state. */
export class KeyRunner {
  readonly #hooks: RunnerHooks;
  #state: KeyState<Work, Change> = NEW_KEY;
  #activity: Activity = "atRest";
  #turnOver: Deferred<void> | undefined;
  #timers: { retryWake?: NodeJS.Timeout; retryWrite?: NodeJS.Timeout } | undefined;
  /** The machine hears only of the first and the last, which spares it two steps for each write. */
  #holds = 0;

  constructor(hooks: RunnerHooks) {
    this.#hooks = hooks;
  }

  get state(): KeyState<Work, Change> {
    return this.#state;
  }

  get isAtRest(): boolean {
    return this.#activity === "atRest";
  }

  /** The turns that have not settled, oldest first. */
  get requests(): TurnRequest[] {
    return this.#state.open.flatMap(({ request }) => request ?? []);
  }

  /** The turn that has the thread: it is running, or its outcome is being stored. */
  get active(): TurnRequest | undefined {
    const { phase } = this.#state;
    return phase.name === "running" || phase.name === "finishing" ? phase.work.request : undefined;
  }

  /** Takes an event. `conclusion` is for the turn that it may settle. */
  dispatch(event: KeyEvent<Work, Change>, conclusion?: Conclusion): void {
    const [state, effects] = step(this.#state, event);
    this.#state = state;
    if (this.#turnOver && !this.active) {
      this.#turnOver.resolve();
      this.#turnOver = undefined;
    }
    for (const effect of effects) this.#perform(effect, conclusion);
    const activity = activityOf(this.#state);
    if (activity === this.#activity) return;
    this.#activity = activity;
    // Idle keys share one state.
    const { wake, ownership } = this.#state;
    if (activity === "atRest" && wake.name === "ready" && ownership === "owned") this.#state = OWNED_AT_REST;
    this.#hooks.activityChanged(activity);
  }

  /** Gives a turn's caller its outcome, unless it has one. With `finished`, the turn also gives up the key. */
  conclude(work: Work, conclusion: Conclusion, type: "settled" | "finished" = "settled"): void {
    const { error } = conclusion;
    const verdict = error ? (error.kind === "Interrupted" ? "interrupted" : "failed") : conclusion.result.status;
    this.dispatch({ type, work, verdict }, conclusion);
  }

  /** Keeps the key in memory, and its thread loaded, while `work` runs. It starts at once. */
  async hold<Result>(work: () => Promise<Result>): Promise<Result> {
    this.startHold();
    try {
      return await work();
    } finally {
      this.endHold();
    }
  }

  /** The first half of `hold`. */
  startHold(): void {
    if (this.#holds++ === 0) this.dispatch({ type: "hold" });
  }

  /** The second half of `hold`. */
  endHold(): void {
    if (--this.#holds === 0) this.dispatch({ type: "letGo" });
  }

  /** Runs `task` with the key to itself, after the work that is in line. */
  maintain<Result>(task: () => Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) =>
      this.dispatch({ type: "accepted", kind: "task", work: { run: () => task().then(resolve, reject) } }),
    );
  }

  /** Resolves once no turn has the thread. The server may start another at any later `await`. */
  async turnOver(): Promise<void> {
    while (this.active) {
      this.#turnOver ??= deferred();
      await this.#turnOver.promise;
    }
  }

  /** Fails the turns that have not reached a server, but for the first `spare` of the key's turns. */
  dropWaiting(error: AdapterError, spare = 0): void {
    const { phase } = this.#state;
    const spared = spare > 0 && "work" in phase ? phase.work.request : this.active;
    // The last first, so that none gets the key by another's leaving.
    for (const request of this.requests.slice(spare).reverse())
      if (request !== spared && !request.elsewhere) request.abort(error);
  }

  #perform(effect: KeyEffect<Work>, conclusion: Conclusion | undefined): void {
    switch (effect.type) {
      case "start":
        return void this.#run(effect.work);
      case "settle":
        return void (conclusion && effect.work.request?.settle(conclusion));
      case "wake":
        // An earlier effect of the same event may have given the key other work.
        return void (this.#state.phase.name === "idle" && this.#state.wake.name === "ready" && this.#hooks.wake());
      case "stopWaking":
        return void this.#hooks.stopWaking(effect.entries, effect.verdict);
      default: {
        const due =
          effect.type === "retryWrite" ? () => this.#hooks.retryWrite() : () => this.dispatch({ type: "wakeDue" });
        this.#timers ??= {};
        clearTimeout(this.#timers[effect.type]);
        this.#timers[effect.type] = setTimeout(due, Math.min(backoff(effect.failures, 100), LONGEST_PAUSE_MS)).unref();
      }
    }
  }

  async #run(work: Work): Promise<void> {
    try {
      await work.run?.();
    } catch (error) {
      this.conclude(work, { error: asAdapterError(error, "Protocol", "the turn could not start") });
    }
    this.dispatch({ type: "released", work });
  }
}

/** The error for a key that has a turn. */
export function busy(key: string): AdapterError {
  return new AdapterError(
    "Busy",
    `the key ${JSON.stringify(key)} has a turn running. Wait for it, interrupt it, or start turns with whenBusy: "queue"`,
    { code: "turnRunning" },
  );
}
