// A turn's time on its key's thread: from when it is sent, or the server starts it, until its outcome is stored.

import { closeWithTurn } from "../../conversations/deliveries.js";
import type { Outcome } from "../../conversations/effects.js";
import type { Input, Parts } from "../../conversations/input.js";
import { layered } from "../../defined.js";
import { AdapterError, asAdapterError, messageOf, unretryable } from "../../errors.js";
import type { Before, Checkpoints } from "../../features/checkpoints/checkpoints.js";
import type { KeyMeter } from "../../features/usage/meter.js";
import { callHost } from "../../log.js";
import type { Supervisor } from "../../servers/supervisor.js";
import type { Checkpoint, TurnRecord } from "../../store/records.js";
import type { AnswerFormat } from "../../tools/answer-format.js";
import { deferred, ignore, within } from "../../waiting.js";
import type { Feeds } from "../feed/feeds.js";
import type { KeyInbox } from "../inbox/inbox.js";
import type { KeyJobs } from "../inbox/jobs.js";
import type { KeyRecords } from "../records.js";
import type { KeyRunner, Work } from "../runner.js";
import type { KeyThread, Loaded } from "../thread.js";
import type { Approvals } from "./deferred-approvals.js";
import type { Conclusion } from "./event-log.js";
import { toHandle } from "./handle.js";
import { conclude, toRemembered } from "./outcome.js";
import type { Questions } from "./questions.js";
import { TurnRequest, type TurnTrace } from "./request.js";
import { RunningTurn, type TurnRules } from "./running-turn.js";
import type { Turn, TurnOptions } from "./turn.js";

/** The parts of a key that its turns touch. */
export interface TurnParts {
  runner: KeyRunner;
  records: KeyRecords;
  inbox: KeyInbox;
  thread: KeyThread;
  jobs: KeyJobs;
  meter: KeyMeter;
}

/** What every key's turns run with. */
export interface TurnsSetup {
  rules: TurnRules;
  questions: Questions;
  approvals: Approvals;
  feeds: Feeds;
  checkpoints: Checkpoints;
  tracing: ((key: string) => TurnTrace) | undefined;
  onTurn: ((turn: Turn) => unknown) | undefined;
  checkInput(input: Input): Parts;
  addDiagnostics(error: unknown): unknown;
  supervisor: Pick<Supervisor, "noteProgress" | "noteUnauthorized">;
  isClosed(): boolean;
}

/** A turn, as the key's machine holds it. `adopted` hears when the server starts a turn that was expected. */
export type TurnWork = Work & { request: TurnRequest; adopted?(): void };

/** One key's turns on its thread. */
export class KeyTurns {
  readonly #parts: TurnParts;
  readonly #setup: TurnsSetup;
  /** Set after a start that was given up. If the server starts that turn after all, it is stopped. */
  #disowned = false;

  constructor(parts: TurnParts, setup: TurnsSetup) {
    this.#parts = parts;
    this.#setup = setup;
  }

  /** A turn that the key's machine has yet to hear of. */
  create(options: TurnOptions, inherited?: TurnRecord): TurnWork {
    const { runner, records } = this.#parts;
    const { tracing, addDiagnostics } = this.#setup;
    const giveUp = (error: AdapterError): void => runner.conclude(work, { error });
    const work = {
      request: new TurnRequest(options, { trace: tracing?.(records.key), giveUp, addDiagnostics }, inherited),
    };
    return work;
  }

  /** Makes a prepared turn the running one, just before the server is asked for it. */
  send(work: TurnWork, loaded: Loaded, format: AnswerFormat | undefined, before: Before | undefined): RunningTurn {
    this.#disowned = false;
    this.#parts.runner.dispatch({ type: "sent", work });
    return this.#run(work, loaded, { format, before });
  }

  /** A turn that the server may yet start has been given up, and its caller is told that it failed. */
  disownNext(): void {
    this.#disowned = true;
  }

  /** Takes on a turn that the server has started: the one that was expected, or else one for `onTurn`. */
  adopt(turnId: string): void {
    const { runner, thread } = this.#parts;
    const { loaded } = thread;
    if (!loaded) return;
    const { phase } = runner.state;
    const expected = phase.name === "awaitingServerTurn";
    const work = expected ? (phase.work as TurnWork) : this.create({});
    runner.dispatch({ type: "serverTurn", work });
    this.#run(work, loaded, {}).confirm(turnId);
    const { handle } = work.request;
    if (expected) work.adopted?.();
    else if (this.#disowned) void handle?.[Symbol.asyncDispose]();
    else if (handle) this.announce(handle);
    this.#disowned = false;
  }

  /** Takes on a turn that another host left running, which had `begun` these calls, and hands it to `onTurn`. */
  inherit(loaded: Loaded, turnId: string, record: TurnRecord, begun: ReadonlySet<string>): void {
    const work = this.create({ idempotencyKey: record.idempotencyKey, budget: record.budget }, record);
    this.#parts.runner.dispatch({ type: "serverTurn", work });
    this.#run(work, loaded, { begun }).confirm(turnId);
    if (work.request.handle) this.announce(work.request.handle);
  }

  /** The receipts that a turn's input may have been sent under. With no entries in it, that is its own id. */
  receiptsOf({ id }: TurnRecord): string[] {
    return [id, ...this.#parts.records.deliveries.map((delivery) => delivery.id)];
  }

  /** Waits for the server to start an expected turn, if `asked` says that it will. False if it did not. */
  async awaitServer(
    work: TurnWork,
    { session }: Loaded,
    asked: (adopted: Promise<void>) => Promise<boolean>,
  ): Promise<boolean> {
    const { requestMs } = this.#setup.rules.timeouts;
    const adopted = deferred();
    work.adopted = adopted.resolve;
    if (work.request.running) return true;
    const forget = session.whenClosed(adopted.reject);
    try {
      if ((await asked(adopted.promise)) && !(await within(adopted.promise, requestMs))) {
        const message = `the server did not start the turn that it had accepted within ${requestMs} ms (timeouts.requestMs)`;
        throw new AdapterError("Timeout", message, { retryable: false });
      }
      if (!session.alive) await adopted.promise;
    } catch (error) {
      if (!work.request.running) throw error;
    } finally {
      forget();
      this.#parts.runner.dispatch({ type: "notComing", work });
    }
    return work.request.running !== undefined;
  }

  /** Hands a turn that no caller waits for to `onTurn`, or else lets it run unattended. */
  announce(turn: Turn<unknown>): void {
    const { onTurn, rules } = this.#setup;
    if (!onTurn)
      return void turn
        .result()
        .catch((err) => rules.log("warn", { key: turn.key, err }, "a turn that nobody awaited failed"));
    void callHost(rules.log, "onTurn", async () => {
      try {
        await onTurn(turn as Turn);
      } catch (error) {
        turn.result().catch(ignore);
        throw error;
      }
    });
  }

  #run(
    work: TurnWork,
    { session, thread, settings }: Loaded,
    { format, before, begun }: { format?: AnswerFormat; before?: Before; begun?: ReadonlySet<string> },
  ): RunningTurn {
    const { runner, records, inbox, jobs, meter } = this.#parts;
    const { rules, questions, approvals, feeds, checkpoints, checkInput, addDiagnostics, isClosed } = this.#setup;
    const { request } = work;
    const { record } = request;
    // Until the server's next turn, if it has one, has been adopted.
    runner.grip();
    let checkpoint: Promise<Checkpoint | undefined> | undefined;
    const fail = (error: AdapterError): void => turn.stop(error);
    const turn: RunningTurn = new RunningTurn(rules, {
      ...{ key: records.key, record, session, thread, toolbox: settings.toolbox, trace: request.trace?.call },
      context: request.options.context,
      model: request.options.model ?? thread.model ?? settings.thread.model,
      isolated: settings.thread.isolation !== undefined,
      budget: (settings.budget || request.options.budget) && layered(settings.budget ?? {}, request.options.budget),
      begun,
      receipts: () => this.receiptsOf(record),
      desk: () => approvals.deskFor(this.#parts, session),
      named() {
        if (record.idempotencyKey || session.seams) records.saveTurn(record).catch(fail);
        if (settings.checkpoints)
          checkpoint = checkpoints
            .begin(records, turn.id, settings.thread.cwd ?? ".", before)
            .catch((error) => void fail(error));
        feeds.add(records.key, { id: turn.id, log: turn.stream.log });
      },
      tell: (text) =>
        steer(text).catch((err) =>
          rules.log("warn", { key: records.key, err }, "a decline's reason could not be passed on"),
        ),
      journal: {
        startCall: (call, marked) => records.startCall(call, marked),
        endCalls: (calls) => records.endCalls(calls),
        startJob: (call, job) => jobs.start(call, job),
        isClosed,
      },
      recorded: (receipt) => void inbox.confirm(receipt).catch(fail),
      asked: (inquiry) => void questions.relay(turn, inquiry),
      count: (text) => meter.count(text),
      observe(event) {
        meter.observe(event);
        // Any item but a search shows the agent acting on the world.
        if (record.toolStarted || event.type !== "item" || event.item.type === "webSearch") return;
        record.toolStarted = true;
        records.saveTurn(record).catch(fail);
      },
      settled: async () => {
        runner.dispatch({ type: "ended", work });
        // A key has one turn at a time, so the server's next must wait until this one is stored.
        const release = session.holdTurns(thread.id);
        const outcome = await turn.ended();
        // A connected server's turn runs on without us.
        if (checkpoint && (session.alive || !session.seams)) {
          // The commands of a child that is on its way out may still be writing.
          if (!session.alive) await session.stop();
          await this.#addChanges(turn, outcome, await checkpoint);
        }
        const conclusion = await this.#persistOutcome(turn, outcome, format, session.alive);
        if (session.seams && (!session.alive || session.outage) && !isClosed()) {
          // Whoever takes the key next, which may be this adapter, stops the turn on the server.
          await records.saveTurn({ ...record, givenUp: true }).catch(ignore);
          this.#parts.thread.forget();
        }
        if (conclusion.error?.code === "unauthorized" && !settings.thread.provider)
          this.#setup.supervisor.noteUnauthorized(session);
        runner.conclude(work, conclusion, "finished");
        turn.stream.conclude(conclusion);
        release();
        runner.letGo();
      },
    });
    const steer = async (input: Input): Promise<void> => inbox.steer(turn, checkInput(input));
    session.machine.begin(thread.id, turn);
    request.attach(turn, toHandle(turn, { result: request.result, steer, addDiagnostics }));
    return turn;
  }

  /** Ends a turn's checkpoint. If that fails, the turn's work is done all the same. */
  async #addChanges(turn: RunningTurn, outcome: Outcome, checkpoint: Checkpoint | undefined): Promise<void> {
    try {
      const changes = checkpoint && (await this.#setup.checkpoints.end(this.#parts.records, checkpoint));
      if (outcome.status !== "failed") outcome.summary.changes = changes;
    } catch (err) {
      const message = `the turn's changes are not known: ${messageOf(err)}`;
      turn.rules.log("error", { key: turn.key, err }, message);
      turn.emit({ type: "warning", code: "checkpointFailed", message });
    }
  }

  /** Stores what came of a turn, and returns what its caller is told. It never rejects. */
  async #persistOutcome(
    turn: RunningTurn,
    outcome: Outcome,
    format: AnswerFormat | undefined,
    childLives: boolean,
  ): Promise<Conclusion> {
    const { records, inbox, meter } = this.#parts;
    const { record, thread } = turn;
    const { conversation } = records;
    const completed = outcome.status === "completed";
    meter.endTurn(turn.id, !completed || outcome.summary.usage !== undefined);
    if (completed) this.#setup.supervisor.noteProgress();
    if (conversation)
      Object.assign(conversation, { hasHistory: conversation.hasHistory || completed, updatedAt: Date.now() });
    let conclusion = await conclude(outcome, format);
    const lost = !completed && (!childLives || conclusion.error?.kind === "Timeout");
    // A server that is stopped while it records input keeps it without saying so.
    const unsaid = !completed && turn.id !== "" && thread.receipts?.keepsUnsaid === true;
    const input = completed ? "recorded" : lost || unsaid ? "unknown" : "dropped";
    // A turn that failed before any tool started is not remembered, so that its retry runs.
    const remembered = conclusion.error && !record.toolStarted ? undefined : toRemembered(outcome);
    const cutOff = lost && this.#setup.isClosed();
    try {
      await inbox.endTurn(turn.unsaved === undefined ? undefined : thread, () =>
        records.persistOutcome(
          cutOff ? undefined : record,
          remembered,
          closeWithTurn(records.deliveries, [turn, turn.id], input),
        ),
      );
      if (childLives && records.approvals.length > 0) await this.#setup.approvals.endTurn(this.#parts, turn.id);
      // If this fails, the next turn asks again.
      const unsure = unsaid || records.deliveries.some(({ unsavedIn }) => unsavedIn);
      if (unsure && !lost && !turn.hasSuccessor && records.deliveries.length > 0)
        await inbox.resolve(thread).catch(ignore);
    } catch (cause) {
      const err = asAdapterError(cause, "Store", "the turn could not be stored");
      if (outcome.status === "failed")
        turn.rules.log("error", { key: turn.key, err }, "a failed turn could not be stored");
      else
        conclusion = {
          error: new AdapterError("Store", `the turn ended, but ${err.message}`, { cause, text: outcome.summary.text }),
        };
    }
    if (turn.unsaved !== undefined) {
      const message = `the server could not save the turn (${turn.unsaved}). Make room on the disk of CODEX_HOME. Until it has saved, a restart loses this turn, and its inbox entries are kept to be sent again`;
      const text = conclusion.error?.text ?? (outcome.status === "failed" ? undefined : outcome.summary.text);
      const err = new AdapterError("Store", message, { code: "historyUnsaved", text });
      turn.rules.log("error", { key: turn.key, err }, message);
      if (outcome.status !== "failed") conclusion = { error: err };
    }
    // One error can fail many turns, and whether to retry differs between them.
    return conclusion.error?.retryable && record.toolStarted ? { error: unretryable(conclusion.error) } : conclusion;
  }
}
