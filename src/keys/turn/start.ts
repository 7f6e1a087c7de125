// How a turn comes to run: accepted at once, then in line for its key, then prepared, then sent.

import type { Progress } from "../../conversations/events.js";
import { joinInputs, type Parts } from "../../conversations/input.js";
import { offered } from "../../dialects/dialect.js";
import { DIALECTS } from "../../dialects/index.js";
import { AdapterError, asAdapterError, unretryable } from "../../errors.js";
import type { Settings } from "../../settings/settings.js";
import { type AnswerFormat, answerFormat } from "../../tools/answer-format.js";
import { ignore, unlessAborted, within } from "../../waiting.js";
import type { Conclusion } from "../feed/event-log.js";
import type { Opening } from "../inbox/inbox.js";
import { trials } from "../inbox/refusals.js";
import type { Key } from "../key.js";
import { runElsewhere } from "../mailbox/remote-turn.js";
import { tellOwner } from "../resuming.js";
import { busy } from "../runner.js";
import type { Loaded } from "../thread.js";
import { replay } from "./handle.js";
import { type Asked, TurnRequest } from "./request.js";
import type { RunningTurn } from "./running-turn.js";
import type { Turn } from "./turn.js";

/** Accepts and prepares one key's turns. */
export class TurnStarter {
  readonly #key: Key;
  /** How often in a row the server has refused a turn that had this entry first. */
  #refused: { id: string; times: number } | undefined;

  constructor(key: Key) {
    this.#key = key;
  }

  /** The outcome of a turn that need not run, if a feature knows it. */
  answer(asked: Asked): Promise<Conclusion> | undefined {
    for (const feature of this.#key.shared.features) {
      const known = feature.answer?.(this.#key, asked);
      if (known) return known;
    }
  }

  /** Accepts a turn or refuses it, in the caller's own tick, and resolves once the server has named it. */
  async start(asked: Asked): Promise<Turn<unknown>> {
    const { name, runner, shared } = this.#key;
    const { limits, keys } = shared;
    const { requests } = runner;
    const { options, input } = asked;
    const known = this.answer(asked);
    if (known) return replay(name, await known, shared);
    if (requests.length > 0 && options.whenBusy !== "queue") throw busy(name);
    if (requests.length > limits.maxQueuedTurns) {
      const message = `${limits.maxQueuedTurns} turns are waiting on this key already (limits.maxQueuedTurns)`;
      throw new AdapterError("LimitExceeded", message, { retryable: true });
    }
    const work = new TurnRequest(this.#key, asked);
    const ahead = requests.at(-1);
    // In the server's line a turn cannot be taken back, recognised as a repeat, or counted among the running ones.
    const mayFollow = ahead && input.length > 0 && !options.signal && !options.idempotencyKey;
    const takesFollowUps =
      mayFollow && this.#key.server.current.offers("followUp") && !Number.isFinite(limits.maxConcurrentTurns);
    const following = takesFollowUps ? this.#leaveWithServer(work, ahead) : undefined;
    following?.catch(ignore);
    const origin = asked.caller || keys.isInTool ? "tool" : "caller";
    work.run = async () => (following && (await following)) || this.#prepare(work, origin);
    runner.dispatch({ type: "accepted", kind: "turn", work });
    work.watch();
    return work.started;
  }

  /** Starts a turn for the first inbox entry that asks for one, and for those that may go with it. */
  wake(): void {
    const key = this.#key;
    const { name, runner, inbox, turns, ownership, shared } = key;
    const work = new TurnRequest(key, { input: [], options: {} });
    work.run = async () => {
      const first = await inbox.firstWaking();
      if (!first) throw nothingToSay();
      work.actFor(first.context);
      await ownership.own().catch((error) => {
        if (error.code === "keyOwned") {
          key.wantNoTurn();
          void tellOwner(shared, name);
        }
        throw error;
      });
      return this.#prepare(work, "inbox");
    };
    runner.dispatch({ type: "accepted", kind: "wake", work });
    work.started.then(
      (turn) => turns.announce(turn),
      (err) =>
        shared.log(
          err.kind === "Busy" ? "debug" : "warn",
          { key: name, err },
          "an inbox entry could not start its turn",
        ),
    );
  }

  /** Has the server start a queued turn once the one `ahead` completes. False if we must start it ourselves. */
  async #leaveWithServer(work: TurnRequest, ahead: TurnRequest): Promise<boolean> {
    const { runner, records, thread, turns, shared } = this.#key;
    await ahead.started.catch(ignore);
    // What the server would not do for a follow-up: apply new settings, and drain the inbox.
    const [settings, waiting] = await Promise.all([this.#settingsFor(work), records.inboxSize()]);
    const { loaded } = thread;
    const { running } = ahead;
    if (!running?.steerable || runner.state.queue[0]?.work !== work) return false;
    if (loaded?.settings.hash !== settings.hash || waiting > 0) return false;
    runner.dispatch({ type: "leftWithServer", work });
    try {
      return await turns.awaitServer(work, loaded, async (adopted) => {
        if (!(await loaded.thread.followUp?.(running.id, work.input))) return false;
        await ahead.result.catch(ignore);
        // A turn that we have given up on may yet complete, and then the server starts this one.
        const late = await thread.overrun(work.signal)?.catch((error) => {
          turns.disownNext();
          throw error;
        });
        if (late) return startsFollowUp(late);
        return ahead.result.then(
          startsFollowUp,
          // A turn that failed on our side may have completed on the server's.
          async ({ kind }: AdapterError) => {
            if (kind !== "Server") await within(adopted, shared.timeouts.graceMs);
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

  /** The key's settings. They may name the dialect, so this rejects if that cannot take the turn. */
  async #settingsFor({ options, input }: TurnRequest): Promise<Settings> {
    const { name, shared } = this.#key;
    const settings = await shared.settings(name);
    const dialect = settings.server?.dialect ?? shared.servers.own.setting.dialect;
    if (shared.hasKeySettings) DIALECTS[dialect].check(options, input);
    return settings;
  }

  async #prepare(work: TurnRequest, origin: "caller" | "tool" | "inbox"): Promise<void> {
    const key = this.#key;
    const { name, runner, records, inbox, thread, ownership, shared } = key;
    const { signal, input, review, options } = work;
    const { keys } = shared;
    signal.throwIfAborted();
    const format = options.outputSchema && (await answerFormat(options.outputSchema));
    if (origin !== "tool") await keys.admit(key, work);
    const elsewhere = (await ownership.claim()) ? undefined : await runElsewhere(key, work);
    if (elsewhere) return runner.conclude(work, elsewhere);
    await ownership.own();
    for (const { instead } of work.hooks) {
      const conclusion = instead && (await instead(format));
      if (!conclusion) continue;
      work.hand(replay(name, conclusion, shared));
      return runner.conclude(work, conclusion);
    }
    // The key's last owner may have died before it saw a decision.
    if (records.approvals.length > 0) await shared.approvals.carryOut(key);
    for (const { beforeWork } of shared.features) if (beforeWork) await beforeWork(key);
    if (!review && input.length === 0 && (await records.inboxSize()) === 0) throw nothingToSay();
    const settings = await unlessAborted(this.#settingsFor(work), signal);
    if (review && settings.thread.builtinTools === false)
      throw new AdapterError(
        "Unsupported",
        "a review needs the built-in tools, and this key has none. Give it a `cwd`, and leave out `builtinTools: false`",
      );
    const supervisor = await key.server.named(settings, signal);
    const prelude: Progress[] = [];
    const isIdle = (): boolean =>
      keys
        .all()
        .every(({ runner, server }) => server.current !== supervisor || !(runner.active || runner.state.leftovers));
    if (supervisor.needsNewLogin(isIdle))
      supervisor.replace(() => keys.drained(supervisor, shared.timeouts.requestMs)).catch(ignore);

    // The server may start a turn of its own at any await, and the child may be replaced. This turn waits for either.
    for (;;) {
      if (supervisor.replacing) await unlessAborted(supervisor.replacing, signal);
      if (runner.active) await unlessAborted(runner.turnOver(), signal);
      const overrun = thread.overrun(signal);
      if (overrun) {
        await overrun;
        continue;
      }
      try {
        const loaded = await thread.load(settings);
        const isClear = (): boolean =>
          !runner.active && thread.loaded === loaded && loaded.session.alive && !supervisor.replacing;
        if (review) offered(loaded.thread.startReview, "reviews", supervisor.info.dialect);
        for (const { before } of work.hooks) if (before && !signal.aborted && isClear()) await before(loaded, prelude);
        signal.throwIfAborted();
        if (!isClear()) continue;
        work.note({ startedAt: Date.now() });
        // A reviewer sees nothing of the conversation, so the inbox waits for the next turn.
        const opening = review
          ? await records.openDeliveries([], work.record).then(() => NO_OPENING)
          : await inbox.drain(loaded.thread, work, origin === "inbox");
        if (!opening) throw nothingToSay();
        prelude.push(...opening.warnings);
        if (isClear() && !signal.aborted)
          return this.#send(work, loaded, { ...opening, prelude, format, woken: origin === "inbox" });
        await records.closeDeliveries(
          opening.deliveries.map((delivery) => ({ delivery, recorded: false })),
          work.record,
        );
      } catch (error) {
        if (!["restarted", "connectionDropped"].includes(Object(error).code)) throw error;
      }
      signal.throwIfAborted();
    }
  }

  async #send(work: TurnRequest, loaded: Loaded, prepared: Prepared): Promise<void> {
    const { inbox, thread, turns, shared } = this.#key;
    const { options, record, review } = work;
    const { late, format } = prepared;
    const turn = turns.send(work, loaded, format);
    for (const delivery of prepared.deliveries) delivery.turn = turn;
    for (const event of prepared.prelude) turn.push(event);
    turn.count(prepared.input);
    for (const { took } of work.hooks) took?.(prepared.messages);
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
        receipt ?? (loaded.session.outlivesHosts ? record.id : undefined),
        { ...settings, extra: shared.extra("turn", turn.key, turn.context) },
        (id) => {
          accepted?.();
          turn.confirm(id);
        },
      );
    try {
      if (review) await loaded.thread.startReview?.(review, (id) => turn.confirm(id));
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
    { messages, receipt, woken }: Prepared,
    refusal: unknown,
    ask: Ask,
  ): Promise<void> {
    const { inbox } = this.#key;
    const own = turn.request.input;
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
  prelude: Progress[];
  format: AnswerFormat | undefined;
  woken: boolean;
};
type Ask = (input: Parts, receipt: string | undefined, accepted?: () => void) => Promise<void>;

const NO_OPENING: Opening = {
  input: [],
  receipt: undefined,
  late: undefined,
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
