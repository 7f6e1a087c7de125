// How a turn comes to run: accepted at once, then in line for its key, then prepared, then sent.

import type { Progress } from "../../conversations/events.js";
import { joinInputs, type Parts, type ReviewTarget } from "../../conversations/input.js";
import { AdapterError, asAdapterError, unretryable } from "../../errors.js";
import type { Before, Checkpoints } from "../../features/checkpoints/checkpoints.js";
import { type CompactionSetup, compactBefore } from "../../features/compaction/compaction.js";
import { recall } from "../../features/idempotency/idempotency.js";
import type { Log } from "../../log.js";
import type { SettingsSource } from "../../settings/settings.js";
import type { RecordStore } from "../../store/record-store.js";
import { type AnswerFormat, answerFormat } from "../../tools/answer-format.js";
import { ignore, unlessAborted, within } from "../../waiting.js";
import type { Opening } from "../inbox/inbox.js";
import { trials } from "../inbox/refusals.js";
import { busy } from "../runner.js";
import type { Loaded } from "../thread.js";
import type { Approvals } from "./deferred-approvals.js";
import type { Conclusion } from "./event-log.js";
import { concludeRepeat } from "./outcome.js";
import { orInterrupted, type TurnRequest } from "./request.js";
import type { RunningTurn } from "./running-turn.js";
import type { Turn, TurnOptions } from "./turn.js";
import type { KeyTurns, TurnParts, TurnWork } from "./turns.js";

/** The parts of a key that start its turns. */
export type StartParts = Pick<TurnParts, "runner" | "records" | "inbox" | "thread"> & { turns: KeyTurns };

/** What every key's turns are started with. */
export interface StartSetup extends CompactionSetup {
  store: RecordStore;
  approvals: Approvals;
  settings: SettingsSource;
  checkpoints: Checkpoints;
  /** Finishes a rewind that was cut off. */
  mend(key: string): Promise<void> | undefined;
  extra(key: string, context: unknown): object | undefined;
  log: Log;
  limits: Record<"maxQueuedTurns", number>;
  timeouts: Record<"graceMs", number>;
  /** Whether a queued turn may be left with the server, where it is not counted under `limits.maxConcurrentTurns`. */
  takesFollowUps(): boolean;
  /** Waits for a place under that limit, which the turn keeps until it settles. */
  admit(key: string, request: TurnRequest): Promise<void> | undefined;
  /** The replacement of the child that a new turn must wait for, if there is one. With `begin`, one may start now. */
  replacing(begin: boolean): Promise<void> | undefined;
  /** A turn that is over, made of another's result. It throws that turn's error. */
  replay(key: string, conclusion: Conclusion): Turn<unknown>;
}

/** Accepts and prepares one key's turns. */
export class TurnStarter {
  readonly #parts: StartParts;
  readonly #setup: StartSetup;
  /** How often in a row the server has refused a turn that had this entry first. */
  #refused: { id: string; times: number } | undefined;

  constructor(parts: StartParts, setup: StartSetup) {
    this.#parts = parts;
    this.#setup = setup;
  }

  /** Accepts a turn or refuses it, in the caller's own tick, and resolves once the server has named it. */
  async start(input: Parts, options: TurnOptions, review?: ReviewTarget): Promise<Turn<unknown>> {
    const { runner, records, turns } = this.#parts;
    const { limits, replay, takesFollowUps } = this.#setup;
    const { requests } = runner;
    const { idempotencyKey, signal } = options;
    const first = idempotencyKey && requests.find((each) => each.options.idempotencyKey === idempotencyKey);
    if (first) return replay(records.key, { result: await orInterrupted(first.result, signal) });
    if (requests.length > 0 && options.whenBusy !== "queue") return this.#repeatWhileBusy(options);
    if (requests.length > limits.maxQueuedTurns) {
      const message = `${limits.maxQueuedTurns} turns are waiting on this key already (limits.maxQueuedTurns)`;
      throw new AdapterError("LimitExceeded", message, { retryable: true });
    }
    const work = turns.create(options);
    const ahead = requests.at(-1);
    // In the server's line a turn cannot be taken back, or recognised as a repeat.
    const mayFollow = ahead && input.length > 0 && !signal && !idempotencyKey && takesFollowUps();
    const following = mayFollow ? this.#leaveWithServer(work, ahead, input) : undefined;
    following?.catch(ignore);
    work.run = async () => (following && (await following)) || this.#prepare(work, input, false, review);
    runner.dispatch({ type: "accepted", kind: "turn", work });
    work.request.watch();
    return work.request.started;
  }

  /** Starts a turn for the inbox entries that ask for one. */
  wake(): void {
    const { runner, records, inbox, turns } = this.#parts;
    const work = turns.create({});
    work.run = async () => {
      if (!(await inbox.wantsTurn())) throw nothingToSay();
      await records.own().catch(async (error) => {
        if (error.kind === "Busy") await records.nudgeOwner(true);
        throw error;
      });
      return this.#prepare(work, [], true);
    };
    runner.dispatch({ type: "accepted", kind: "wake", work });
    work.request.started.then(
      (turn) => turns.announce(turn),
      (err) => {
        // The key's owner has been nudged.
        this.#setup.log(
          err.kind === "Busy" ? "debug" : "warn",
          { key: records.key, err },
          "an inbox entry could not start its turn",
        );
      },
    );
  }

  /** A repeat of a turn that has ended needs no place on its key. Anything else is `Busy`. */
  async #repeatWhileBusy({ idempotencyKey, outputSchema }: TurnOptions): Promise<Turn<unknown>> {
    const { key } = this.#parts.records;
    const remembered = idempotencyKey && (await this.#setup.store.get("receipt", key, idempotencyKey));
    if (!remembered || "cutOff" in remembered) throw busy(key);
    return this.#setup.replay(
      key,
      await concludeRepeat(remembered, outputSchema && (await answerFormat(outputSchema))),
    );
  }

  /** Has the server start a queued turn once the one `ahead` completes. False if we must start it ourselves. */
  async #leaveWithServer(work: TurnWork, ahead: TurnRequest, input: Parts): Promise<boolean> {
    const { runner, records, thread, turns } = this.#parts;
    await ahead.started.catch(ignore);
    // What the server would not do for a follow-up: apply new settings, and drain the inbox.
    const [settings, waiting] = await Promise.all([this.#setup.settings(records.key), records.inboxSize()]);
    const { loaded } = thread;
    const { running } = ahead;
    if (!running?.steerable || runner.state.queue[0]?.work !== work) return false;
    if (loaded?.settings.hash !== settings.hash || waiting > 0) return false;
    runner.dispatch({ type: "leftWithServer", work });
    try {
      return await turns.awaitServer(work, loaded, async (adopted) => {
        if (!(await loaded.thread.followUp?.(running.id, input))) return false;
        await ahead.result.catch(ignore);
        // A turn that we have given up on may yet complete, and then the server starts this one.
        const late = await thread.overrun(work.request.signal)?.catch((error) => {
          turns.disownNext();
          throw error;
        });
        if (late) return startsFollowUp(late);
        return ahead.result.then(
          startsFollowUp,
          // A turn that failed on our side may have completed on the server's.
          async ({ kind }: AdapterError) => {
            if (kind !== "Server") await within(adopted, this.#setup.timeouts.graceMs);
            return false;
          },
        );
      });
    } catch (error) {
      // A turn that was never started can run on the next child.
      if (loaded.session.alive) throw error;
      return false;
    }
  }

  async #prepare(work: TurnWork, input: Parts, woken: boolean, review?: ReviewTarget): Promise<void> {
    const { runner, records, inbox, thread } = this.#parts;
    const { key } = records;
    const { request } = work;
    const { signal, record } = request;
    const { outputSchema, idempotencyKey, context } = request.options;
    signal.throwIfAborted();
    const format = outputSchema && (await answerFormat(outputSchema));
    await this.#setup.admit(key, request);
    const remembered = await (idempotencyKey
      ? recall(this.#parts, this.#setup, idempotencyKey, signal)
      : records.own());
    if (remembered) {
      const conclusion = await concludeRepeat(remembered, format);
      request.hand(this.#setup.replay(key, conclusion));
      return runner.conclude(work, conclusion);
    }
    // The key's last owner may have died before it saw a decision.
    if (records.approvals.length > 0) await this.#setup.approvals.carryOut(this.#parts);
    if (records.conversation?.rewinding) await this.#setup.mend(key);
    if (!review && input.length === 0 && (await records.inboxSize()) === 0) throw nothingToSay();
    const settings = await unlessAborted(this.#setup.settings(key), signal);
    if (review && settings.thread.builtinTools === false)
      throw new AdapterError(
        "Unsupported",
        "a review needs the built-in tools, and this key has `builtinTools: false`",
      );
    let prelude: Progress[] | undefined = this.#setup.compaction && !review ? undefined : [];

    // The server may start a turn of its own at any await, and then ours waits for it. So it does for a new child.
    for (let first = true; ; first = false) {
      const replacing = this.#setup.replacing(first);
      if (replacing) await unlessAborted(replacing, signal);
      if (runner.active) await unlessAborted(runner.turnOver(), signal);
      const overrun = thread.overrun(signal);
      if (overrun) {
        await overrun;
        continue;
      }
      try {
        const loaded = await thread.load(settings);
        const isClear = (): boolean =>
          !runner.active && thread.loaded === loaded && loaded.session.alive && !this.#setup.replacing(false);
        signal.throwIfAborted();
        if (!isClear()) continue;
        if (!prelude) {
          prelude = await compactBefore(this.#parts, this.#setup, loaded, input, { signal, context });
          continue;
        }
        const before = settings.checkpoints
          ? await this.#setup.checkpoints.before(records, settings.thread.cwd ?? ".")
          : undefined;
        record.startedAt = Date.now();
        // A reviewer sees nothing of the conversation, so the inbox waits for the next turn.
        const opening = review
          ? await records.openDeliveries([], record).then(() => NO_OPENING)
          : await inbox.drain(loaded.thread, input, record, woken);
        if (!opening) throw nothingToSay();
        prelude.push(...opening.warnings);
        if (isClear() && !signal.aborted)
          return this.#send(work, loaded, { ...opening, own: input, prelude, format, woken, review, before });
        await records.closeDeliveries(
          opening.deliveries.map((delivery) => ({ delivery, recorded: false })),
          record,
        );
      } catch (error) {
        if (!["restarted", "connectionDropped"].includes(Object(error).code)) throw error;
      }
      signal.throwIfAborted();
    }
  }

  async #send(work: TurnWork, loaded: Loaded, prepared: Prepared): Promise<void> {
    const { inbox, thread, turns } = this.#parts;
    const { options, record } = work.request;
    const { late, format } = prepared;
    const turn = turns.send(work, loaded, format, prepared.before);
    for (const delivery of prepared.deliveries) delivery.turn = turn;
    for (const event of prepared.prelude) turn.stream.push(event);
    for (const part of prepared.input) if (typeof part === "string") turn.count(part);
    for (const result of prepared.results) void turn.checkLength(result);
    const settings = {
      model: options.model,
      reasoningEffort: options.reasoningEffort,
      mode: options.mode,
      outputSchema: format?.schema,
      late,
    };
    const ask: Ask = (input, receipt, accepted) =>
      loaded.thread.startTurn(
        input,
        receipt ?? (loaded.session.seams && record.id),
        { ...settings, extra: this.#setup.extra(turn.key, options.context) },
        (id) => {
          accepted?.();
          turn.confirm(id);
        },
      );
    try {
      if (prepared.review) await loaded.thread.startReview?.(prepared.review, (id) => turn.confirm(id));
      else
        await ask(prepared.input, prepared.receipt).catch((refusal) => this.#sendFewer(turn, prepared, refusal, ask));
      this.#refused = undefined;
      inbox.catchUp();
    } catch (cause) {
      // Only the answer was lost, and the turn has been found on the new connection.
      if (turn.id !== "" && Object(cause).code === "connectionDropped") return inbox.catchUp();
      const error = asAdapterError(cause, "Protocol", "the turn could not start");
      if (error.kind === "Timeout") turns.disownNext();
      turn.conclude({ status: "failed", error: error.kind === "Timeout" ? unretryable(error) : error });
      if (error.code === "threadMissing") thread.forget();
    }
  }

  /** Sends a refused turn again without the entry that is at fault, and sets that aside. */
  async #sendFewer(
    turn: RunningTurn,
    { messages, own, receipt, woken }: Prepared,
    refusal: unknown,
    ask: Ask,
  ): Promise<void> {
    const { inbox } = this.#parts;
    const [first] = messages;
    if (!first || !mayBeAboutInput(refusal)) throw refusal;
    const times = this.#refused?.id === first.id ? this.#refused.times + 1 : 1;
    this.#refused = { id: first.id, times };
    // A refusal that does not say why may be a passing one, and a wake tries again by itself.
    if (refusal.code !== "inputRefused" && times < (woken ? 4 : 2)) throw refusal;
    let sent = receipt;
    for (const { entries, culprit } of trials(messages)) {
      sent = await inbox.exchange(turn, sent, entries);
      const blame = (): void => culprit && turn.emit(inbox.setAside(culprit, refusal));
      if (entries.length + own.length === 0) blame();
      else {
        const input = joinInputs([...entries.map((entry) => entry.input), own]);
        const accepted = await ask(input, sent, blame).then(
          () => true,
          (error) => !mayBeAboutInput(error) && Promise.reject(error),
        );
        if (accepted) return;
      }
    }
    throw refusal;
  }
}

type Prepared = Opening & {
  own: Parts;
  prelude: Progress[];
  format: AnswerFormat | undefined;
  woken: boolean;
  review: ReviewTarget | undefined;
  before: Before | undefined;
};
type Ask = (input: Parts, receipt: string | undefined, accepted?: () => void) => Promise<void>;

const NO_OPENING: Opening = {
  input: [],
  receipt: undefined,
  late: undefined,
  results: [],
  messages: [],
  warnings: [],
  deliveries: [],
};

function startsFollowUp({ status, completionReason }: { status: string; completionReason?: string }): boolean {
  return status === "completed" && completionReason !== "wait_user";
}

function mayBeAboutInput(error: unknown): error is AdapterError {
  if (!(error instanceof AdapterError) || error.retryable) return false;
  return (
    error.code === "inputRefused" ||
    (error.code === undefined && (error.rpcCode === -32600 || error.rpcCode === -32602))
  );
}

function nothingToSay(): AdapterError {
  return new AdapterError("InvalidArgument", "the input is empty, and so is the key's inbox");
}
