import { type Call, declinedItem } from "../conversations/actions.js";
import type { TurnResult } from "../conversations/events.js";
import type { Input, LateResult, Parts } from "../conversations/input.js";
import type { Activity, TurnStatus } from "../conversations/key-machine.js";
import type { Proposal } from "../conversations/requests.js";
import type { DialectFront } from "../dialects/dialect.js";
import { AdapterError } from "../errors.js";
import type { Log } from "../log.js";
import type { Servers } from "../servers/pool.js";
import type { Limits, Timeouts } from "../settings/limits.js";
import type { SettingsSource } from "../settings/settings.js";
import type { RecordStore } from "../store/record-store.js";
import type { Change } from "../store/store.js";
import type { Sandbox } from "../tools/code-mode/sandbox.js";
import { ignore } from "../waiting.js";
import { Contexts } from "./contexts.js";
import type { Feature } from "./feature.js";
import type { Feeds } from "./feed/feeds.js";
import { KeyInbox } from "./inbox/inbox.js";
import { KeyJobs } from "./inbox/jobs.js";
import type { Mailbox } from "./mailbox/mailbox.js";
import { KeyOwnership } from "./ownership.js";
import { KeyRecords, type WriteHooks } from "./records.js";
import type { Recovery } from "./recovery.js";
import type { KeyRegistry } from "./registry.js";
import { busy, KeyRunner, type RunnerHooks } from "./runner.js";
import { KeyServer } from "./server.js";
import { KeyThread } from "./thread.js";
import type { Handlers } from "./turn/approvals.js";
import type { DeferredApprovals } from "./turn/deferred-approvals.js";
import type { Hooks } from "./turn/hooks.js";
import type { Questions } from "./turn/questions.js";
import type { TurnRequest } from "./turn/request.js";
import { TurnStarter } from "./turn/start.js";
import type { Turn, TurnOptions } from "./turn/turn.js";
import { KeyTurns } from "./turn/turns.js";

/** What all of an adapter's keys share. */
export interface Shared extends Handlers, Hooks {
  log: Log;
  limits: Limits;
  timeouts: Timeouts;
  settings: SettingsSource;
  servers: Servers;
  /** Whether keys may have settings of their own. */
  hasKeySettings: boolean;
  store: RecordStore;
  /** Where code-mode cells run. It is loaded on first use. */
  sandbox(): Promise<Sandbox>;
  keys: KeyRegistry;
  mailbox: Mailbox;
  feeds: Feeds;
  approvals: DeferredApprovals;
  questions: Questions;
  recovery: Recovery;
  features: readonly Feature[];
  /** Whether other processes may be using the store. */
  sharesStore: boolean;
  /** Whether a key's server may be one that goes on, with its turns, when this process ends. */
  outlivesHosts: boolean;
  writeHooks: WriteHooks | undefined;
  /** `draining` takes no new turns, and lets the running ones finish. */
  state: "open" | "draining" | "closed";
  /** Aborts once the state is `closed`. */
  closed: AbortSignal;
  onTurn: ((turn: Turn) => unknown) | undefined;
  /** Runs a turn for one of the `caller`'s tools. */
  delegate(caller: TurnRequest, key: string, input: Input, options: TurnOptions): Promise<TurnResult<unknown>>;
  /** The host's own members for the request that starts a thread or a turn. */
  extra(what: "thread" | "turn", key: string, context?: unknown): object | undefined;
  /** Checks input against our limits and, if one is given, a dialect's. It returns a copy of the input as a list. */
  checkInput(input: Input, dialect?: DialectFront): Parts;
  addDiagnostics(error: unknown): unknown;
}

/** One key's parts, wired together. It is dropped when it is at rest and its thread is unloaded. */
export class Key implements RunnerHooks {
  readonly name: string;
  readonly shared: Shared;
  readonly runner = new KeyRunner(this);
  readonly ownership = new KeyOwnership(this);
  readonly records = new KeyRecords(this);
  readonly contexts = new Contexts();
  readonly inbox = new KeyInbox(this);
  readonly server = new KeyServer(this);
  readonly thread = new KeyThread(this);
  readonly jobs = new KeyJobs(this);
  readonly turns = new KeyTurns(this);
  readonly starter = new TurnStarter(this);
  /** How often `interrupt` has been called. A turn from another process that waits in line looks at this. */
  interrupts = 0;

  constructor(name: string, shared: Shared) {
    this.name = name;
    this.shared = shared;
  }

  activityChanged(activity: Activity): void {
    this.shared.keys.follow(this, activity);
  }

  wake(): void {
    if (this.shared.state === "open") this.starter.wake();
    else this.wantNoTurn();
  }

  stopWaking(entries: readonly string[], verdict: TurnStatus): void {
    const { log, state } = this.shared;
    if (verdict === "failed")
      log("warn", { key: this.name }, "inbox entries could not start a turn, and wait for the next");
    // A closing adapter also interrupts turns. Its entries keep waking, so that the next adapter tries again.
    else if (state === "open" && this.ownership.owned) this.inbox.stopWaking(entries).catch(ignore);
  }

  retryWrite(): void {
    if (this.shared.state !== "closed") this.records.flush()?.then(() => this.inbox.catchUp(), ignore);
  }

  /**
   * Runs `work` as the key's owner, with no turn running. It is `Busy` if one is or is waiting, and if another process
   * owns the key. With `despiteDamage`, records that cannot be read count as absent.
   */
  async whileIdle<Result>(work: () => Promise<Result>, despiteDamage = false): Promise<Result> {
    const { runner, ownership } = this;
    // Taking the key may pick up a turn.
    if (this.shared.outlivesHosts && ownership.taking) await ownership.taking.catch(ignore);
    if (runner.state.open.length > 0) throw busy(this.name);
    return runner.maintain(async () => {
      const wasOurs = ownership.owned;
      await ownership.own(despiteDamage);
      if (!wasOurs && runner.active) throw busy(this.name);
      while (runner.active) await runner.turnOver();
      if (!despiteDamage) for (const feature of this.shared.features) await feature.beforeWork?.(this);
      return work();
    });
  }

  /** As the key's owner, acts on what others have put in the store: decisions and, with `wake`, entries that cannot wait. */
  async catchUp(wake: boolean): Promise<void> {
    if (this.records.approvals.length > 0) await this.shared.approvals.carryOut(this);
    if (wake) await this.inbox.refresh();
  }

  /** Has the key's owner catch up, whether that is another process or has to be this one. */
  async tellOwner(): Promise<void> {
    if (await this.ownership.ask({ type: "catchUp" })) return;
    await this.ownership.own();
    await this.catchUp(true);
  }

  /** Interrupts the running turn, and drops the queued turns, the jobs, the questions and the approvals. No entry starts a turn. */
  async interrupt(): Promise<void> {
    const { runner, records, inbox, ownership, shared } = this;
    const mayHaveWakes = runner.state.waking.length > 0 || !ownership.owned;
    this.interrupts++;
    this.wantNoTurn();
    runner.dropWaiting(interruptedInLine());
    if (!ownership.owned && shared.sharesStore && shared.state !== "closed") {
      const stopping = runner.requests.map(({ result }) => result.catch(ignore));
      if (await ownership.ask({ type: "interrupt" })) return void (await Promise.all(stopping));
    }
    // Taking the key may pick up a turn, which is then the one to stop.
    if (shared.outlivesHosts && shared.state === "open") await ownership.own().catch(ignore);
    const { active } = runner;
    active?.running?.stop();
    // The turn first, or it could start more while the rest is being ended.
    const stopped = active?.result
      .catch(ignore)
      .then(() => (runner.state.leftovers ? this.thread.endWork() : undefined));
    shared.questions.drop(this.name);
    await Promise.all([stopped ?? this.thread.endWork(), this.jobs.cancel("dropped")]);
    const stopWaking = async (): Promise<void> => {
      if (!(await records.inbox()).some(({ deliver }) => deliver === "wake")) return;
      await ownership.own();
      await inbox.stopWaking();
    };
    const warn = (err: unknown): void => shared.log("warn", { key: this.name, err }, "a stopped key may wake");
    if (shared.state === "open") await shared.approvals.withdraw(this).catch(warn);
    if (mayHaveWakes && shared.state === "open") await stopWaking().catch(warn);
  }

  /** Ends the work that has outlived its turn. */
  async endWork(): Promise<void> {
    this.shared.questions.drop(this.name);
    await Promise.all([this.jobs.cancel("dropped"), this.thread.endWork(), this.shared.approvals.withdraw(this)]);
  }

  /** A tool's result as the model is to get it. */
  async forModel<Result extends LateResult>(result: Result): Promise<Result> {
    let current = result;
    for (const feature of this.shared.features) {
      const changing = feature.result?.(this, current);
      if (changing) current = { ...current, output: await changing };
    }
    return current;
  }

  /** Tells the features of work that the host has declined. `id` is its call's. */
  declined(turnId: string, id: string, work: Call | Proposal): void {
    const item = declinedItem(id, work);
    if (item) for (const feature of this.shared.features) feature.declined?.(this, turnId, item);
  }

  /** What the features store in the write that closes, deletes or replaces the key's conversation. */
  async discard(): Promise<Change[]> {
    return (await Promise.all(this.shared.features.map((feature) => feature.discard?.(this) ?? []))).flat();
  }

  /** Tells the features that the key's conversation has been closed, deleted or replaced. */
  async erased(): Promise<void> {
    for (const feature of this.shared.features) await feature.erased?.(this);
  }

  /** No entry starts a turn in this process any longer. */
  wantNoTurn(): void {
    this.runner.dispatch({ type: "wantNoTurn", entries: this.runner.state.waking });
  }
}

/** The error for a turn that was waiting when its key was interrupted. */
export function interruptedInLine(): AdapterError {
  return new AdapterError("Interrupted", "the key was interrupted before this turn started");
}
