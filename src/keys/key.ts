import type { Activity, Verdict } from "../conversations/key-machine.js";
import { AdapterError } from "../errors.js";
import { KeyMeter, type MeterSetup } from "../features/usage/meter.js";
import { ignore } from "../waiting.js";
import { type InboxSetup, KeyInbox } from "./inbox/inbox.js";
import { type JobsSetup, KeyJobs } from "./inbox/jobs.js";
import { KeyRecords, type RecordsSetup } from "./records.js";
import { busy, KeyRunner, type RunnerHooks } from "./runner.js";
import { KeyThread, type ThreadParts, type ThreadSetup } from "./thread.js";
import { type StartSetup, TurnStarter } from "./turn/start.js";
import { KeyTurns, type TurnsSetup } from "./turn/turns.js";

/** What each part of a key is given. */
export interface KeySetup {
  records: RecordsSetup;
  inbox: InboxSetup;
  jobs: JobsSetup;
  meter: MeterSetup;
  turns: TurnsSetup;
  start: StartSetup;
  thread: ThreadSetup;
  /** False once the adapter takes no new turns. */
  isOpen(): boolean;
}

/** Whoever keeps a key in memory, and gives its thread a place among the loaded ones. */
export interface Keeper {
  follow(key: Key, activity: Activity): void;
  takePlace(key: Key): Promise<void>;
  leavePlace(key: Key): void;
}

/** One key's parts, wired together. It is dropped when it is at rest and its thread is unloaded. */
export class Key implements RunnerHooks, ThreadParts {
  readonly name: string;
  readonly runner: KeyRunner;
  readonly records: KeyRecords;
  readonly inbox: KeyInbox;
  readonly thread: KeyThread;
  readonly jobs: KeyJobs;
  readonly meter: KeyMeter;
  readonly turns: KeyTurns;
  readonly starter: TurnStarter;
  readonly #setup: KeySetup;
  readonly #keeper: Keeper;

  constructor(name: string, setup: KeySetup, keeper: Keeper) {
    this.name = name;
    this.#setup = setup;
    this.#keeper = keeper;
    this.runner = new KeyRunner(this);
    this.records = new KeyRecords(name, this.runner, setup.records);
    this.inbox = new KeyInbox(this.runner, this.records, setup.inbox);
    this.thread = new KeyThread(this, setup.thread);
    this.jobs = new KeyJobs(this, setup.jobs);
    this.meter = new KeyMeter(this.records, setup.meter);
    this.turns = new KeyTurns(this, setup.turns);
    this.starter = new TurnStarter(this, setup.start);
  }

  activityChanged(activity: Activity): void {
    this.#keeper.follow(this, activity);
  }

  takePlace(): Promise<void> {
    return this.#keeper.takePlace(this);
  }

  leavePlace(): void {
    this.#keeper.leavePlace(this);
  }

  wake(): void {
    if (this.#setup.isOpen()) this.starter.wake();
    else this.#wantNoTurn();
  }

  stopWaking(entries: readonly string[], verdict: Verdict): void {
    const { start, isOpen } = this.#setup;
    if (verdict === "failed")
      start.log("warn", { key: this.name }, "inbox entries could not start a turn, and wait for the next");
    // A closing adapter interrupts too, and the next one should try again.
    else if (isOpen() && this.records.owned) this.inbox.stopWaking(entries).catch(ignore);
  }

  retryWrite(): void {
    if (!this.#setup.jobs.isClosed()) this.records.flush()?.then(() => this.inbox.catchUp(), ignore);
  }

  /** Runs `work` as the key's owner, with no turn running. It is `Busy` if one is, or is waiting. */
  async whileIdle<Result>(work: () => Promise<Result>, despiteDamage = false): Promise<Result> {
    const { connected } = this.#setup.thread;
    if (connected && this.records.owning) await this.records.owning.catch(ignore);
    if (this.runner.state.open.length > 0) throw busy(this.name);
    return this.runner.maintain(async () => {
      const mayPickUp = connected && !this.records.owned;
      await this.records.own(despiteDamage);
      if (mayPickUp && this.runner.active) throw busy(this.name);
      while (this.runner.active) await this.runner.turnOver();
      if (!despiteDamage) await this.#setup.start.mend(this.name);
      return work();
    });
  }

  /** Takes the key if it is free, which ends what its last owner left open. With `wake`, its inbox may start a turn. */
  async takeOver(wake: boolean): Promise<void> {
    // A turn of ours takes the key by itself, and may first have to wait for long.
    if (!this.records.owned && this.runner.state.open.length > 0) throw busy(this.name);
    await this.#own();
    if (this.records.approvals.length > 0) await this.#setup.turns.approvals.carryOut(this);
    if (wake) await this.inbox.refresh();
  }

  /** Interrupts the running turn, and drops the queued turns, the jobs, the questions and the approvals. No entry starts a turn. */
  async interrupt(): Promise<void> {
    const { runner, records, inbox } = this;
    const mayHaveWakes = runner.state.waking.length > 0 || !records.owned;
    this.#wantNoTurn();
    runner.dropWaiting(new AdapterError("Interrupted", "the key was interrupted before this turn started"));
    if (records.owning && this.#setup.thread.connected) await records.owning.catch(ignore);
    const { active } = runner;
    active?.running?.stop();
    // The turn first, or it could start more while the rest is being ended.
    const stopped = active?.result
      .catch(ignore)
      .then(() => (runner.state.leftovers ? this.thread.endWork() : undefined));
    this.#setup.turns.questions.drop(this.name);
    await Promise.all([stopped ?? this.thread.endWork(), this.jobs.cancel("dropped")]);
    const stopWaking = async (): Promise<void> => {
      if (!(await records.inbox()).some(({ deliver }) => deliver === "wake")) return;
      await this.#own();
      await inbox.stopWaking();
    };
    const warn = (err: unknown): void =>
      this.#setup.start.log("warn", { key: this.name, err }, "a stopped key may wake");
    if (this.#setup.isOpen()) await this.#withdrawApprovals().catch(warn);
    if (mayHaveWakes && this.#setup.isOpen()) await stopWaking().catch(warn);
  }

  /** Ends the work that has outlived its turn. */
  async endWork(): Promise<void> {
    this.#setup.turns.questions.drop(this.name);
    await Promise.all([this.jobs.cancel("dropped"), this.thread.endWork(), this.#withdrawApprovals()]);
  }

  #withdrawApprovals(): Promise<void> {
    return this.#setup.turns.approvals.withdraw(this, () => this.#own());
  }

  /** Taking the key can pick up a turn, behind which a second try would wait. */
  async #own(): Promise<void> {
    const { runner, records } = this;
    await (records.owning ?? (records.owned || runner.maintain(() => records.own())));
  }

  #wantNoTurn(): void {
    this.runner.dispatch({ type: "wantNoTurn", entries: this.runner.state.waking });
  }
}
