import { randomUUID } from "node:crypto";
import type { Progress } from "../conversations/events.js";
import type { Decision, Inquiry, Proposal, UserInputAnswer } from "../conversations/requests.js";
import { unlessAborted } from "../waiting.js";
import type { Options } from "./arguments.js";
import type { Log } from "./log.js";

/** The turn on whose behalf the host is asked. */
export interface Asker {
  key: string;
  id: string;
  context: unknown;
  options: Options;
  log: Log;
  emit(event: Progress): void;
  interrupt(): void;
}

/** Asks `onApproval`. Whatever goes wrong, the answer is to decline. */
export async function decide(asker: Asker, proposal: Proposal, signal: AbortSignal): Promise<Decision> {
  const { key, context, options } = asker;
  if (signal.aborted || (!options.onApproval && proposal.type !== "tool")) return "decline";
  const offered = [...proposal.decisions];
  const request = { id: randomUUID(), key, turnId: asker.id, ...proposal };
  asker.emit({ type: "approval", request });
  const given = options.onApproval
    ? await consult(asker, "onApproval", signal, () => options.onApproval?.(request, { signal, context }))
    : "decline";
  // Where a standing approval is not on offer, the host has still said yes to this one.
  const decision =
    offered.find((each) => each === given) ??
    (given === "acceptForSession" && offered.includes("accept") ? "accept" : "decline");
  if (decision === "decline" && given !== "decline" && given !== "cancel")
    asker.log("warn", { key, offered }, "onApproval gave no decision that was on offer; declined");
  asker.emit({ type: "decision", requestId: request.id, decision });
  // The server ends the turn on a `cancel` that it offered. Any other is ours to carry out.
  if (given === "cancel" && decision !== "cancel") asker.interrupt();
  return decision;
}

/** Asks `onUserInput`. Whatever goes wrong, the answer is to decline. */
export async function inquire(
  asker: Asker,
  inquiry: Inquiry & { id?: string },
  signal: AbortSignal,
): Promise<UserInputAnswer> {
  const { key, context, options } = asker;
  const request = { id: randomUUID(), key, turnId: asker.id, ...inquiry };
  const answer = await consult(asker, "onUserInput", signal, async () => {
    return JSON.parse(JSON.stringify((await options.onUserInput?.(request, { signal, context })) ?? null));
  });
  return typeof answer === "object" && answer !== null && !Array.isArray(answer)
    ? (answer as UserInputAnswer)
    : "decline";
}

async function consult(
  { key, log }: Asker,
  name: string,
  signal: AbortSignal,
  handler: () => unknown,
): Promise<unknown> {
  try {
    return await unlessAborted(handler(), signal);
  } catch (err) {
    if (!signal.aborted) log("error", { key, err }, `${name} failed; declined`);
    return "decline";
  }
}
