import type { Outcome } from "../../conversations/effects.js";
import { AdapterError } from "../../errors.js";
import type { Remembered } from "../../store/records.js";
import type { AnswerFormat } from "../../tools/answer-format.js";
import type { Conclusion } from "../feed/event-log.js";

/** What an outcome means to the caller, with the answer checked against the turn's schema. */
export async function conclude(outcome: Outcome, format: AnswerFormat | undefined): Promise<Conclusion> {
  if (outcome.status === "failed") return { error: outcome.error };
  const { status, summary } = outcome;
  if (status === "interrupted") return { result: { status, ...summary } };
  if (!format) return { result: { status, ...summary, output: summary.output } };
  const { text, output, fault, cause } = await format.read(summary.text);
  if (fault === undefined) return { result: { status, ...summary, text, output } };
  return { error: invalidOutput(fault, text, cause) };
}

/** The error for an answer that does not fit the turn's schema. */
export function invalidOutput(fault: string, text: string, cause?: unknown): AdapterError {
  return new AdapterError("InvalidOutput", `the answer does not fit outputSchema: ${fault}`, { cause, text });
}

/** An outcome, in the form that is stored. */
export function toRemembered(outcome: Outcome): Remembered {
  if (outcome.status !== "failed") return { outcome: { status: outcome.status, summary: outcome.summary } };
  const { kind, message, code } = outcome.error;
  return { failure: { kind, message, code } };
}
