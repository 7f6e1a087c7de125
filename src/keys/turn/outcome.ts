import type { Outcome } from "../../conversations/effects.js";
import { AdapterError } from "../../errors.js";
import type { Remembered } from "../../store/records.js";
import type { AnswerFormat } from "../../tools/answer-format.js";
import type { Conclusion } from "./event-log.js";

/** What an outcome means to the caller, with the answer checked against the turn's schema. */
export async function conclude(outcome: Outcome, format: AnswerFormat | undefined): Promise<Conclusion> {
  if (outcome.status === "failed") return { error: outcome.error };
  const { status, summary } = outcome;
  if (status === "interrupted") return { result: { status, ...summary } };
  if (!format) return { result: { status, ...summary, output: undefined } };
  const { text, output, fault, cause } = await format.read(summary.text);
  if (fault === undefined) return { result: { status, ...summary, text, output } };
  return {
    error: new AdapterError("InvalidOutput", `the answer does not fit outputSchema: ${fault}`, { cause, text }),
  };
}

/** An outcome, as it is kept for a repeat of its idempotency key. */
export function toRemembered(outcome: Outcome): Remembered {
  if (outcome.status !== "failed") return { outcome };
  const { kind, message, code } = outcome.error;
  return { failure: { kind, message, code } };
}

/** What a remembered turn means to the caller of a repeat. */
export async function concludeRepeat(remembered: Remembered, format: AnswerFormat | undefined): Promise<Conclusion> {
  if ("outcome" in remembered) return conclude(remembered.outcome, format);
  const cutOff = { kind: "Interrupted" as const, message: "its host stopped", code: "cutOff" };
  const { kind, message, code } = "failure" in remembered ? remembered.failure : cutOff;
  const account = `the first turn with this idempotency key was cut off after a tool had started, so it is not run again (${message}). Check what the tool did, and go on under a new idempotency key`;
  return { error: new AdapterError(kind, account, { code, retryable: false }) };
}
