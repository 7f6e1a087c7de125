// The server's own tools, on their way past the host: ruled on, approved where we must ask, journalled, reported.

import { randomUUID } from "node:crypto";
import type { Action, Admission, Call } from "../../conversations/actions.js";
import type { Proposal } from "../../conversations/requests.js";
import type { JournalEntry } from "../../store/records.js";
import { ignore } from "../../waiting.js";
import type { KeyRecords } from "../records.js";
import type { KeyRunner } from "../runner.js";
import type { KeyThread } from "../thread.js";
import { decide } from "./approvals.js";
import { type Hooks, report, rule } from "./hooks.js";
import type { RunningTurn } from "./running-turn.js";

type KeyParts = { runner: KeyRunner; records: KeyRecords; thread: KeyThread };

const STOPPED = { decline: "the turn is being stopped" };

/** Decides whether an action may run. If it rejects, the action does not. */
export async function admit(
  parts: KeyParts,
  hooks: Hooks & { isClosed(): boolean },
  action: Action,
): Promise<Admission> {
  const { runner, records, thread } = parts;
  const { key } = records;
  const turn = runner.active?.running;
  // The action comes by another way than the reply that names its turn, and can overtake that.
  await turn?.named.promise;
  if (turn && !turn.steerable) return STOPPED;
  const { context } = turn ?? {};
  const signal = turn ? AbortSignal.any([action.signal, turn.cutShort]) : action.signal;

  const ruling = await rule(hooks, action.call, { key, context, signal });
  if (ruling && "decline" in ruling) return ruling;
  const call = ruling ? withArguments(action.call, ruling.arguments) : action.call;
  if (!call) {
    hooks.log(
      "error",
      { key, type: action.call.type },
      "beforeTool gave arguments that this action cannot take; declined",
    );
    return { decline: "the host changed this action's arguments, and they are not valid" };
  }
  const { isolation, approvalPolicy } = thread.loaded?.settings.thread ?? {};
  // The server takes an approval as leave to run outside the sandbox, so for an isolated key it is we who ask.
  if (isolation && approvalPolicy === "untrusted" && call.type !== "tool") {
    const refusal = await approve(
      turn,
      call.type === "command"
        ? { type: "command", command: call.command }
        : { type: "fileChange", changes: action.changes ?? [] },
      signal,
    );
    if (refusal) return refusal;
  }
  if (signal.aborted) return STOPPED;
  if (!hooks.beforeTool && !hooks.afterTool) return {};

  const { id, type, ...details } = call;
  const entry: JournalEntry = {
    id: randomUUID(),
    turnId: turn?.id ?? action.turnId,
    callId: id,
    ...(call.type === "tool"
      ? { name: call.name, arguments: call.arguments }
      : { name: type === "command" ? "exec_command" : "apply_patch", arguments: details }),
    status: "started",
    startedAt: Date.now(),
  };
  const first = turn && runner.active?.running === turn && turn.steerable && !turn.record.toolStarted;
  await records.startCall(entry, first ? { ...turn.record, toolStarted: true } : undefined).catch((error) => {
    turn?.stop(error);
    throw error;
  });
  if (turn) turn.record.toolStarted = true;
  return {
    arguments: ruling?.arguments,
    async ended(end) {
      // One that the adapter's closing cut off stays open, to be reported after the restart.
      if (!end && hooks.isClosed()) return;
      const status = end ? (end.success ? "completed" : "failed") : "unknown";
      await Promise.all([
        records.endCalls([{ ...entry, status }]).catch(ignore),
        report(hooks, call, { key, context }, end),
      ]);
    },
  };
}

/** The call with other arguments, if it can take these. */
function withArguments(call: Call, changed: unknown): Call | undefined {
  const { command } = Object(changed);
  if (call.type === "command") return typeof command === "string" ? { ...call, command } : undefined;
  return call.type === "tool" && changed?.constructor === Object ? { ...call, arguments: changed } : undefined;
}

async function approve(
  turn: RunningTurn | undefined,
  what: DistributiveOmit<Proposal, "decisions">,
  signal: AbortSignal,
): Promise<{ decline: string } | undefined> {
  const proposal = { ...what, decisions: ["accept", "decline", "cancel"] } satisfies Proposal;
  const { decision, reason } = turn ? await decide(turn, proposal, signal) : { decision: "decline", reason: undefined };
  if (decision === "cancel") turn?.stop();
  return decision === "accept" ? undefined : { decline: reason ?? "the user declined" };
}

type DistributiveOmit<Union, Name extends PropertyKey> = Union extends unknown ? Omit<Union, Name> : never;
