// A turn's time on its key's thread: from when it is sent, or the server starts it, until its outcome is stored.

import { closeWithTurn } from "../../conversations/deliveries.js";
import type { Outcome } from "../../conversations/effects.js";
import { AdapterError, asAdapterError, unretryable } from "../../errors.js";
import { callHost } from "../../log.js";
import type { TurnRecord } from "../../store/records.js";
import type { AnswerFormat } from "../../tools/answer-format.js";
import { deferred, ignore, within } from "../../waiting.js";
import type { Conclusion } from "../feed/event-log.js";
import type { Key } from "../key.js";
import type { Loaded } from "../thread.js";
import { toHandle } from "./handle.js";
import { conclude, toRemembered } from "./outcome.js";
import { TurnRequest } from "./request.js";
import { RunningTurn } from "./running-turn.js";
import type { Turn } from "./turn.js";

/** One key's turns on its thread. */
export class KeyTurns {
  readonly #key: Key;
  /** Set after a start that was given up. If the server starts that turn after all, it is stopped. */
  #disowned = false;

  constructor(key: Key) {
    this.#key = key;
  }

  /** Makes a prepared turn the running one, just before the server is asked for it. */
  send(work: TurnRequest, loaded: Loaded, format: AnswerFormat | undefined): RunningTurn {
    this.#disowned = false;
    this.#key.runner.dispatch({ type: "sent", work });
    return this.#run(work, loaded, format);
  }

  /** A turn that the server may yet start has been given up, and its caller is told that it failed. */
  disownNext(): void {
    this.#disowned = true;
  }

  /** Takes on a turn that the server has started: the one that was expected, or else one for `onTurn`. */
  adopt(turnId: string): void {
    const { runner, thread } = this.#key;
    const { loaded } = thread;
    if (!loaded) return;
    const { phase } = runner.state;
    const expected = phase.name === "awaitingServerTurn" ? phase.work.request : undefined;
    const work = expected ?? new TurnRequest(this.#key, { input: [], options: {} });
    runner.dispatch({ type: "serverTurn", work });
    this.#run(work, loaded, undefined).confirm(turnId);
    if (expected) work.adopted?.();
    else if (this.#disowned) void work.handle?.[Symbol.asyncDispose]();
    else if (work.handle) this.announce(work.handle);
    this.#disowned = false;
  }

  /** Takes on a turn that another host left running, which had `begun` these calls, and hands it to `onTurn`. */
  inherit(
    work: TurnRequest,
    loaded: Loaded,
    turnId: string,
    format: AnswerFormat | undefined,
    begun: ReadonlySet<string>,
  ): void {
    this.#key.runner.dispatch({ type: "serverTurn", work });
    this.#run(work, loaded, format, begun).confirm(turnId);
    if (work.handle) this.announce(work.handle);
  }

  /** The receipts that a turn's input may have been sent under. With no entries in it, that is its own id. */
  receiptsOf({ id }: TurnRecord): string[] {
    return [id, ...this.#key.records.deliveries.map((delivery) => delivery.id)];
  }

  /** Waits for the server to start an expected turn, if `asked` says that it will. False if it did not. */
  async awaitServer(
    work: TurnRequest,
    { session }: Loaded,
    asked: (adopted: Promise<void>) => Promise<boolean>,
  ): Promise<boolean> {
    const { requestMs } = this.#key.shared.timeouts;
    const adopted = deferred();
    work.adopted = adopted.resolve;
    if (work.running) return true;
    const forget = session.whenClosed(adopted.reject);
    try {
      if ((await asked(adopted.promise)) && !(await within(adopted.promise, requestMs))) {
        const message = `the server did not start the turn that it had accepted within ${requestMs} ms (timeouts.requestMs)`;
        throw new AdapterError("Timeout", message, { retryable: false });
      }
      if (!session.alive) await adopted.promise;
    } catch (error) {
      if (!work.running) throw error;
    } finally {
      forget();
      this.#key.runner.dispatch({ type: "notComing", work });
    }
    return work.running !== undefined;
  }

  /** Hands a turn that no caller waits for to `onTurn`, or else lets it run unattended. */
  announce(turn: Turn<unknown>): void {
    const { onTurn, log } = this.#key.shared;
    if (!onTurn)
      return void turn
        .result()
        .catch((err) => log("warn", { key: turn.key, err }, "a turn that nobody awaited failed"));
    void callHost(log, "onTurn", async () => {
      try {
        await onTurn(turn as Turn);
      } catch (error) {
        turn.result().catch(ignore);
        throw error;
      }
    });
  }

  #run(work: TurnRequest, loaded: Loaded, format: AnswerFormat | undefined, begun?: ReadonlySet<string>): RunningTurn {
    const key = this.#key;
    // The key is held until this turn is stored and the server's next turn, if it has one, has been adopted.
    key.runner.startHold();
    work.format = format;
    const turn: RunningTurn = new RunningTurn(key, work, loaded, () => this.#finish(turn), begun);
    loaded.session.machine.begin(loaded.thread.id, turn);
    for (const hooks of work.hooks) hooks.sent?.(turn);
    const { addDiagnostics } = key.shared;
    work.runsHere(turn, toHandle(turn, { result: work.result, steer: (input) => turn.steer(input), addDiagnostics }));
    return turn;
  }

  async #finish(turn: RunningTurn): Promise<void> {
    const { runner, records, thread, shared } = this.#key;
    const { request: work, session, warnings } = turn;
    const { format } = work;
    runner.dispatch({ type: "ended", work });
    // A key has one turn at a time, so the server's next must wait until this one is stored.
    const release = session.holdTurns(turn.thread.id);
    let outcome = await turn.ended();
    for (const { after } of work.hooks) if (after) outcome = (await after(turn, outcome)) ?? outcome;
    if (outcome.status !== "failed") {
      // Only one answer can fit a schema.
      const text = (format && outcome.lastAnswer) ?? outcome.summary.text;
      outcome = { ...outcome, summary: { ...outcome.summary, text, ...(warnings[0] && { warnings }) } };
    }
    const conclusion = await this.#store(turn, outcome, format);
    if (session.outlivesHosts && (!session.alive || session.outage) && shared.state !== "closed") {
      // Whoever takes the key next, which may be this adapter, stops the turn on the server.
      await records.saveTurn({ ...work.record, givenUp: true }).catch(ignore);
      thread.forget();
    }
    if (conclusion.error?.code === "unauthorized" && !turn.settings.thread.provider)
      this.#key.server.current.noteUnauthorized(session);
    runner.conclude(work, conclusion, "finished");
    turn.stream.conclude(conclusion);
    release();
    runner.endHold();
  }

  /** Stores what came of a turn, and returns what its caller is told. It never rejects. */
  async #store(turn: RunningTurn, outcome: Outcome, format: AnswerFormat | undefined): Promise<Conclusion> {
    const { records, inbox, shared } = this.#key;
    const { thread } = turn;
    const { record } = turn.request;
    const childLives = turn.session.alive;
    const completed = outcome.status === "completed";
    const unsaved = turn.warnings.findLast(({ code }) => code === "historyUnsaved")?.message;
    if (completed) this.#key.server.current.noteProgress();
    records.update({ updatedAt: Date.now(), ...(completed && { hasHistory: true }) });
    let conclusion = await conclude(outcome, format);
    const lost = !completed && (!childLives || conclusion.error?.kind === "Timeout");
    // A server that is stopped while it records input keeps it without saying so.
    const mayBeRecorded = !completed && turn.id !== "" && thread.receipts?.recordsSilently === true;
    const input = completed ? "recorded" : lost || mayBeRecorded ? "unknown" : "dropped";
    // A turn that failed before any tool started is not remembered, so that its retry runs.
    const remembered = conclusion.error && !record.toolStarted ? undefined : toRemembered(outcome);
    const cutOff = lost && shared.state === "closed";
    try {
      await inbox.endTurn(unsaved === undefined ? undefined : thread, () =>
        records.persistOutcome(
          cutOff ? undefined : record,
          remembered,
          closeWithTurn(records.deliveries, [turn, turn.id], input),
        ),
      );
      if (childLives && records.approvals.length > 0) await shared.approvals.endTurn(this.#key, turn.id);
      // If this fails, the next turn asks again.
      const unsure = mayBeRecorded || records.deliveries.some(({ unsavedIn }) => unsavedIn);
      if (unsure && !lost && !turn.hasSuccessor && records.deliveries.length > 0)
        await inbox.resolve(thread).catch(ignore);
      if (this.#key.contexts.size > 0) await inbox.forgetContexts().catch(ignore);
    } catch (cause) {
      const err = asAdapterError(cause, "Store", "the turn could not be stored");
      if (outcome.status === "failed") shared.log("error", { key: turn.key, err }, "a failed turn could not be stored");
      else
        conclusion = {
          error: new AdapterError("Store", `the turn ended, but ${err.message}`, { cause, text: outcome.summary.text }),
        };
    }
    if (unsaved !== undefined) {
      const message = `the server could not save the turn (${unsaved}). Make room on the disk of the server's home. Until it has saved, a restart loses this turn, and its inbox entries are kept to be sent again`;
      const text = conclusion.error?.text ?? (outcome.status === "failed" ? undefined : outcome.summary.text);
      const err = new AdapterError("Store", message, { code: "historyUnsaved", text });
      shared.log("error", { key: turn.key, err }, message);
      if (outcome.status !== "failed") conclusion = { error: err };
    }
    // One error can fail many turns, and whether to retry differs between them.
    return conclusion.error?.retryable && record.toolStarted ? { error: unretryable(conclusion.error) } : conclusion;
  }
}
