import { randomUUID } from "node:crypto";
import type { Progress } from "../../conversations/events.js";
import {
  type ApprovalRequest,
  type Inquiry,
  type Proposal,
  type UserInputAnswer,
  type UserInputRequest,
  type Verdict,
  verdictOf,
} from "../../conversations/requests.js";
import { type AdapterError, asAdapterError } from "../../errors.js";
import type { Log } from "../../log.js";
import type { ApprovalRecord } from "../../store/records.js";
import { unlessAborted } from "../../waiting.js";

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

/** Where a turn's requests wait once they are deferred. */
export interface Desk {
  /** A stored request for the same action, which no turn waits on. */
  earlier(proposal: Proposal): ApprovalRecord | undefined;
  useGrant(id: string): Promise<void>;
  /** Has `handler` answer or defer, and waits for the verdict. It gives none for a request that outlives the turn. */
  ask(
    request: ApprovalRequest,
    handler: () => Promise<Verdict | "defer">,
    signal: AbortSignal,
  ): Promise<Verdict | undefined>;
}

/** The turn on whose behalf the host is asked. */
export interface Asker {
  key: string;
  id: string;
  context: unknown;
  rules: Handlers;
  emit(event: Progress): void;
  desk(): Desk;
  stop(error?: AdapterError): void;
}

const DECLINED: Verdict = { decision: "decline" };

/** Asks `onApproval`. Whatever goes wrong, the answer is to decline. */
export async function decide(asker: Asker, proposal: Proposal, signal: AbortSignal): Promise<Verdict> {
  const { key, context, rules } = asker;
  if (signal.aborted) return DECLINED;
  const desk = asker.desk();
  const earlier = desk.earlier(proposal);
  const offered = [...proposal.decisions];
  const unstored = (error: unknown): Verdict => {
    asker.stop(asAdapterError(error, "Store", "a request for approval could not be stored"));
    return DECLINED;
  };
  if (earlier?.granted)
    return desk.useGrant(earlier.request.id).then(() => verdictOf(earlier.granted, offered) ?? DECLINED, unstored);
  if (!rules.onApproval && !earlier && proposal.type !== "tool") return DECLINED;

  const request = { id: earlier?.request.id ?? randomUUID(), key, turnId: asker.id, ...proposal };
  const handler = async (): Promise<Verdict | "defer"> => {
    // An adapter with no handler leaves open what another has deferred.
    if (!rules.onApproval) return earlier ? "defer" : DECLINED;
    const answer = await consult(asker, "onApproval", signal, () => rules.onApproval?.(request, { signal, context }));
    const verdict = answer === "defer" ? answer : verdictOf(answer, offered);
    if (!verdict) rules.log("warn", { key, offered }, "onApproval gave no decision that was on offer; declined");
    return verdict ?? DECLINED;
  };
  asker.emit({ type: "approval", request });
  const verdict = await desk.ask(request, handler, signal).catch(unstored);
  if (!verdict) return DECLINED;
  // The server ends the turn on a `cancel` that it offered. Any other is ours to carry out.
  const oursToStop = verdict.decision === "cancel" && !offered.includes("cancel");
  const decision = oursToStop ? "decline" : verdict.decision;
  asker.emit({ type: "decision", requestId: request.id, decision });
  if (oursToStop) asker.stop();
  return { decision, reason: verdict.reason };
}

/** Asks `onUserInput`. Whatever goes wrong, the answer is to decline. */
export async function inquire(
  asker: Asker,
  inquiry: Inquiry & { id?: string },
  signal: AbortSignal,
): Promise<UserInputAnswer> {
  const { key, context, rules } = asker;
  const request = { id: randomUUID(), key, turnId: asker.id, ...inquiry };
  const answer = await consult(asker, "onUserInput", signal, async () => {
    return JSON.parse(JSON.stringify((await rules.onUserInput?.(request, { signal, context })) ?? null));
  });
  return typeof answer === "object" && answer !== null && !Array.isArray(answer)
    ? (answer as UserInputAnswer)
    : "decline";
}

async function consult(
  { key, rules }: Asker,
  name: string,
  signal: AbortSignal,
  handler: () => unknown,
): Promise<unknown> {
  try {
    return await unlessAborted(handler(), signal);
  } catch (err) {
    if (!signal.aborted) rules.log("error", { key, err }, `${name} failed; declined`);
    return "decline";
  }
}
