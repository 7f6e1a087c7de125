import { randomUUID } from "node:crypto";
import {
  type ApprovalRequest,
  type Inquiry,
  type Proposal,
  type UserInputAnswer,
  type UserInputRequest,
  type Verdict,
  verdictOf,
} from "../../conversations/requests.js";
import { asAdapterError } from "../../errors.js";
import type { Log } from "../../log.js";
import { unlessAborted } from "../../waiting.js";
import type { RunningTurn } from "./running-turn.js";

/** What a handler gets beside the request. */
export interface RequestContext<Context = unknown> {
  /** Aborts when the answer is no longer wanted. */
  signal: AbortSignal;
  /** The turn's `context`. */
  context: Context | undefined;
}

/** Who answers for the host. */
export interface Handlers {
  onApproval: ((request: ApprovalRequest, context: RequestContext) => unknown) | undefined;
  onUserInput: ((request: UserInputRequest, context: RequestContext) => unknown) | undefined;
  log: Log;
}

const DECLINED: Verdict = { decision: "decline" };

/** Asks `onApproval`. Whatever goes wrong, the answer is to decline. */
export async function decide(turn: RunningTurn, proposal: Proposal, signal: AbortSignal): Promise<Verdict> {
  const { key, context, shared } = turn;
  if (signal.aborted) return DECLINED;
  const { approvals } = shared;
  const earlier = approvals.earlier(turn, proposal);
  const offered = [...proposal.decisions];
  const unstored = (error: unknown): Verdict => {
    turn.stop(asAdapterError(error, "Store", "a request for approval could not be stored"));
    return DECLINED;
  };
  if (earlier?.granted)
    return turn.parts.records
      .closeApprovals([earlier.request.id])
      .then(() => verdictOf(earlier.granted, offered) ?? DECLINED, unstored);
  if (!shared.onApproval && !earlier && proposal.type !== "tool") return DECLINED;

  const request = { id: earlier?.request.id ?? randomUUID(), key, turnId: turn.id, ...proposal };
  const handler = async (): Promise<Verdict | "defer"> => {
    // An adapter with no handler leaves open what another has deferred.
    if (!shared.onApproval) return earlier ? "defer" : DECLINED;
    const answer = await consult(turn, "onApproval", signal, () => shared.onApproval?.(request, { signal, context }));
    const verdict = answer === "defer" ? answer : verdictOf(answer, offered);
    if (!verdict) shared.log("warn", { key, offered }, "onApproval gave no decision that was on offer; declined");
    return verdict ?? DECLINED;
  };
  turn.emit({ type: "approval", request });
  const verdict = await approvals.ask(turn, request, handler, signal).catch(unstored);
  if (!verdict) return DECLINED;
  // The server ends the turn on a `cancel` that it offered. Any other is ours to carry out.
  const oursToStop = verdict.decision === "cancel" && !offered.includes("cancel");
  const decision = oursToStop ? "decline" : verdict.decision;
  turn.emit({ type: "decision", requestId: request.id, decision });
  if (oursToStop) turn.stop();
  return { decision, reason: verdict.reason };
}

/** Asks `onUserInput`. Whatever goes wrong, the answer is to decline. */
export async function inquire(
  turn: RunningTurn,
  inquiry: Inquiry & { id?: string },
  signal: AbortSignal,
): Promise<UserInputAnswer> {
  const { key, context, shared } = turn;
  const request = { id: randomUUID(), key, turnId: turn.id, ...inquiry };
  const answer = await consult(turn, "onUserInput", signal, async () => {
    return JSON.parse(JSON.stringify((await shared.onUserInput?.(request, { signal, context })) ?? null));
  });
  if (typeof answer !== "object" || answer === null || Array.isArray(answer)) return "decline";
  // Any object accepts an elicitation, so one such as `{ declined: true }` must not pass for the form's content.
  const fields = inquiry.type === "elicitation" && Object(Object(inquiry.schema).properties);
  const isRefusal =
    fields &&
    Object.keys(answer).some((name) => /^(decision|declined?|action)$/.test(name) && !Object.hasOwn(fields, name));
  return isRefusal ? "decline" : (answer as UserInputAnswer);
}

async function consult(
  { key, shared }: RunningTurn,
  name: string,
  signal: AbortSignal,
  handler: () => unknown,
): Promise<unknown> {
  try {
    return await unlessAborted(handler(), signal);
  } catch (err) {
    if (!signal.aborted) shared.log("error", { key, err }, `${name} failed; declined`);
    return "decline";
  }
}
