import { randomUUID } from "node:crypto";
import type { Progress } from "../conversations/events.js";
import type {
  ApprovalRequest,
  Decision,
  Inquiry,
  Proposal,
  UserInputAnswer,
  UserInputRequest,
} from "../conversations/requests.js";
import type { Log } from "../log.js";
import { unlessAborted } from "../waiting.js";

/** What a handler gets beside the request. */
export interface RequestContext {
  /** Aborts when the answer is no longer wanted. */
  signal: AbortSignal;
  /** The turn's `context`. */
  context: unknown;
}

/** Who answers for the host. */
export interface Handlers {
  onApproval: ((request: ApprovalRequest, context: RequestContext) => unknown) | undefined;
  onUserInput: ((request: UserInputRequest, context: RequestContext) => unknown) | undefined;
  log: Log;
}

/** The turn on whose behalf the host is asked. */
export interface Asker {
  key: string;
  id: string;
  context: unknown;
  rules: Handlers;
  emit(event: Progress): void;
  stop(): void;
}

/** Asks `onApproval`. Whatever goes wrong, the answer is to decline. */
export async function decide(
  asker: Asker,
  proposal: Proposal,
  signal: AbortSignal,
): Promise<{ decision: Decision; reason?: string }> {
  const { key, context, rules } = asker;
  if (signal.aborted || (!rules.onApproval && proposal.type !== "tool")) return { decision: "decline" };
  const offered = [...proposal.decisions];
  const request = { id: randomUUID(), key, turnId: asker.id, ...proposal };
  asker.emit({ type: "approval", request });
  const answer = rules.onApproval
    ? await consult(asker, "onApproval", signal, () => rules.onApproval?.(request, { signal, context }))
    : "decline";
  const { decision: given = answer, reason } = Object(answer);
  // Where a standing approval is not on offer, the host has still said yes to this one.
  const decision =
    offered.find((each) => each === given) ??
    (given === "acceptForSession" && offered.includes("accept") ? "accept" : "decline");
  if (decision === "decline" && given !== "decline" && given !== "cancel")
    rules.log("warn", { key, offered }, "onApproval gave no decision that was on offer; declined");
  asker.emit({ type: "decision", requestId: request.id, decision });
  // The server ends the turn on a `cancel` that it offered. Any other is ours to carry out.
  if (given === "cancel" && decision !== "cancel") asker.stop();
  return {
    decision,
    reason: typeof reason === "string" && reason && !decision.startsWith("accept") ? reason : undefined,
  };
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
