// The one path of every action, whether of a host tool or of a built-in:
//
//   beforeTool → approval → journalled as started → (it runs) → journalled as ended, afterTool

import { randomUUID } from "node:crypto";
import type { Call } from "../../conversations/actions.js";
import type { Artifact } from "../../conversations/events.js";
import type { Proposal, Verdict } from "../../conversations/requests.js";
import type { AdapterError } from "../../errors.js";
import type { JournalEntry } from "../../store/records.js";
import type { Begun, Gate, Screening } from "../../tools/dispatch.js";
import { type CallResult, type FailureCode, outputOf, toJson } from "../../tools/results.js";
import type { Key } from "../key.js";
import { decide } from "./approvals.js";
import { report, rule } from "./hooks.js";
import type { RunningTurn } from "./running-turn.js";

const MAY_HAVE_RUN: FailureCode[] = ["aborted", "timeout", "unanswered"];

/** The actions of one turn or, with none, those of a sub-agent that has outlived its turn. */
export class Actions implements Gate {
  readonly #key: Key;
  readonly #turn: RunningTurn | undefined;

  constructor(key: Key, turn: RunningTurn | undefined) {
    this.#key = key;
    this.#turn = turn;
  }

  get seesEveryCall(): boolean {
    return this.#key.shared.beforeTool !== undefined;
  }

  async screen(given: Call, signal: AbortSignal, { revise, proposal }: Screening): ReturnType<Gate["screen"]> {
    const { name: key, shared } = this.#key;
    const asks = shared.beforeTool && !signal.aborted;
    const ruling = asks ? await rule(shared, given, { key, context: this.#turn?.context, signal }) : undefined;
    const decline = (work: Call | Proposal, reason: string | undefined): { declined: string | undefined } => {
      if (this.#turn) this.#key.declined(this.#turn.id, given.id, work);
      return { declined: reason };
    };
    if (ruling && "decline" in ruling)
      return signal.aborted ? { declined: ruling.decline } : decline(given, ruling.decline);
    const call = ruling ? await revise(ruling.arguments) : given;
    const proposed = proposal(call);
    const verdict = proposed && (await this.approve(proposed, signal));
    if (!proposed || !verdict || verdict.decision === "accept") return { call };
    // A request that a stop has withdrawn was declined by nobody.
    return signal.aborted && verdict.decision !== "cancel"
      ? { declined: verdict.reason }
      : decline(proposed, verdict.reason);
  }

  async approve(proposal: Proposal, signal: AbortSignal): Promise<Verdict> {
    const turn = this.#turn;
    const verdict: Verdict = turn ? await decide(turn, proposal, signal) : { decision: "decline" };
    if (verdict.decision === "cancel") turn?.stop();
    return verdict;
  }

  /** If the journal cannot be written, the turn fails. */
  begin(call: Call, more: Parameters<Gate["begin"]>[1]): Begun {
    const { name: key, shared, records, jobs } = this.#key;
    const turn = this.#turn;
    const entry: JournalEntry = {
      id: randomUUID(),
      turnId: turn?.id ?? more.turnId ?? "",
      callId: call.id,
      name: call.type === "tool" ? call.name : call.type === "command" ? "exec_command" : "apply_patch",
      arguments: call.type === "tool" ? call.arguments : detailsOf(call),
      parentId: more.parentId,
      background: more.background || undefined,
      status: "started",
      startedAt: Date.now(),
    };
    const tell = (result: CallResult): Promise<void> | undefined =>
      shared.afterTool &&
      report(shared, call, { key, context: turn?.context }, { output: outputOf(result), success: result.ok });
    // The record of a turn that has ended must not come back.
    const first =
      turn?.steerable && !turn.request.record.toolStarted ? { ...turn.request.record, toolStarted: true } : undefined;
    return {
      written: records.startCall(entry, first).then(this.#markStarted, this.#fail),
      finish: async (result, artifacts) => {
        // A call that the adapter's closing cut off stays open, to be reported after the restart.
        if (!(shared.state === "closed" && isCutOff(result)))
          await records.endCalls([ended(entry, result, artifacts)]).catch(this.#fail);
        await tell(result);
      },
      detach(run, job) {
        const runAndTell: typeof run = async (stop) => {
          const result = await run(stop);
          await tell(result);
          return result;
        };
        jobs.start(entry, { ...job, run: runAndTell, context: () => turn?.request.storeContext() });
      },
    };
  }

  /** The server has begun a piece of work that did not pass through here. */
  noteWork(): void {
    const request = this.#turn?.request;
    if (!request || request.record.toolStarted) return;
    this.#markStarted();
    this.#key.records.saveTurn(request.record).catch((error) => this.#turn?.stop(error));
  }

  /** From here on the turn has acted, and must not be run again. */
  readonly #markStarted = (): void => {
    if (!this.#turn?.request.record.toolStarted) this.#turn?.request.note({ toolStarted: true });
  };

  readonly #fail = (error: AdapterError): never => {
    this.#turn?.stop(error);
    throw error;
  };
}

function detailsOf({ id: _id, type: _type, ...details }: Call): object {
  return details;
}

/** A call's entry once it has ended. */
export function ended(entry: JournalEntry, result: CallResult, artifacts: Artifact[]): JournalEntry {
  const status = result.ok ? "completed" : MAY_HAVE_RUN.includes(result.code) ? "unknown" : "failed";
  return artifacts.length > 0
    ? { ...entry, status, artifacts: JSON.parse(toJson(artifacts) ?? "[]") }
    : { ...entry, status };
}

/** Whether a call was stopped. */
export function isCutOff(result: CallResult): boolean {
  return !result.ok && result.code === "aborted";
}
