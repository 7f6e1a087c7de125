// The flags that fail a task although the model has answered.

import type { ApprovalRequest, Review } from "../index.js";
import { describeRequest } from "./requests.js";
import type { Flags, Outcome } from "./task.js";

/** The outcome under `--fail-on-decline` and a review's `--fail-on`. A task that they fail keeps its answer. */
export function judged(outcome: Outcome, { failOnDecline, failOn }: Flags, declined: ApprovalRequest[]): Outcome {
  if (outcome.state !== "succeeded") return outcome;
  const failed = (code: string, error: string): Outcome => ({ ...outcome, state: "failed", error, code });
  if (failOnDecline && declined[0]) {
    const what = `${describeRequest(declined[0])}${andMore(declined)}`;
    return failed(
      "declined",
      `the agent was not allowed to ${what}. Allow more with --sandbox, or decide later with --approval wait`,
    );
  }
  if (failOn === undefined) return outcome;
  const review = outcome.output as Review | undefined;
  if (!review || (!review.correct && review.findings.length === 0))
    return failed(
      "findings",
      "the review neither passes the change nor has findings with a priority. Read its verdict",
    );
  const serious = review.findings.filter(({ priority }) => priority <= failOn);
  if (!serious[0]) return outcome;
  return failed("findings", `the review has a finding at P${failOn} or worse: ${serious[0].title}${andMore(serious)}`);
}

function andMore({ length }: unknown[]): string {
  return length > 1 ? `, and ${length - 1} more` : "";
}
