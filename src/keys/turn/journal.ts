import { randomUUID } from "node:crypto";
import type { Artifact } from "../../conversations/events.js";
import type { AdapterError } from "../../errors.js";
import type { JournalEntry, TurnRecord } from "../../store/records.js";
import type { Invocation, JournalledCall } from "../../tools/dispatch.js";
import { type CallResult, type FailureCode, toJson } from "../../tools/results.js";
import type { Stop } from "../../tools/stop.js";

const MAY_HAVE_RUN: FailureCode[] = ["aborted", "timeout", "unanswered"];

/** A call that goes on as a job. */
export interface Detached {
  run(stop: Stop): Promise<CallResult>;
  artifacts: Artifact[];
  wake: boolean;
  fromCell: boolean;
}

/** Where a turn's calls are journalled. */
export interface Journal {
  startCall(call: JournalEntry, turn: TurnRecord | undefined): Promise<void>;
  endCalls(calls: JournalEntry[]): Promise<void>;
  startJob(call: JournalEntry, job: Detached): void;
  isClosed(): boolean;
}

/** Journals a call as started. If that or its end cannot be written, the turn fails. */
export function journalCall(
  journal: Journal,
  turn: { id: string; record: TurnRecord; stop(error: AdapterError): void },
  { call, parent, inCell }: Invocation,
  background: boolean,
): JournalledCall {
  const { record } = turn;
  const entry: JournalEntry = {
    id: randomUUID(),
    turnId: turn.id,
    callId: call.callId,
    name: call.name,
    arguments: call.arguments,
    parentId: parent?.callId,
    background: background || undefined,
    status: "started",
    artifacts: undefined,
    startedAt: Date.now(),
  };
  const fail = (error: AdapterError): never => {
    turn.stop(error);
    throw error;
  };
  return {
    written: journal.startCall(entry, record.toolStarted ? undefined : { ...record, toolStarted: true }).then(() => {
      record.toolStarted = true;
    }, fail),
    async finish(result, artifacts) {
      if (!(journal.isClosed() && isCutOff(result)))
        await journal.endCalls([ended(entry, result, artifacts)]).catch(fail);
    },
    detach: (run, artifacts, wake) => journal.startJob(entry, { run, artifacts, wake, fromCell: !!(parent || inCell) }),
  };
}

/** A call's entry once it has ended. */
export function ended(entry: JournalEntry, result: CallResult, artifacts: Artifact[]): JournalEntry {
  const status = result.ok ? "completed" : MAY_HAVE_RUN.includes(result.code) ? "unknown" : "failed";
  return { ...entry, status, artifacts: artifacts.length > 0 ? JSON.parse(toJson(artifacts) ?? "[]") : undefined };
}

/** An entry whose arguments take at most about `maxBytes`. */
export function clipped(entry: JournalEntry, maxBytes: number): JournalEntry {
  const json = toJson(entry.arguments) ?? "";
  if (3 * json.length <= maxBytes || Buffer.byteLength(json) <= maxBytes) return entry;
  return { ...entry, arguments: Buffer.from(json.slice(0, maxBytes)).toString("utf8", 0, maxBytes), clipped: true };
}

/** Whether a call was stopped. If the adapter's closing did that, it stays open, to be reported after the restart. */
export function isCutOff(result: CallResult): boolean {
  return !result.ok && result.code === "aborted";
}
