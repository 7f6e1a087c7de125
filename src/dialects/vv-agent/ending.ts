import * as z from "zod";
import type { Ending } from "../../conversations/signals.js";
import type { Usage } from "../../conversations/usage.js";
import { defined } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import { maybe, text } from "../wire.js";

/** The reason that we give for an interrupt, and that the server quotes as the turn's error. */
export const INTERRUPT_REASON = "interrupted by the host";

const count = maybe(z.number().nonnegative());
const cache = maybe(z.object({ status: text, readInputTokens: count, read_tokens: count }));

/** A turn's usage, in snake case up to server 0.7.2 and camel case since. Null counts are unknown. */
export const usageShape = z
  .object({
    inputTokens: count,
    outputTokens: count,
    cacheUsage: cache,
    input_tokens: count,
    output_tokens: count,
    cache_usage: cache,
  })
  .transform((given): Usage | undefined => {
    const inputTokens = given.inputTokens ?? given.input_tokens;
    const outputTokens = given.outputTokens ?? given.output_tokens;
    if (inputTokens === undefined || outputTokens === undefined) return undefined;
    const { status, readInputTokens, read_tokens } = given.cacheUsage ?? given.cache_usage ?? {};
    return defined({
      inputTokens,
      outputTokens,
      cachedInputTokens: readInputTokens ?? read_tokens,
      cacheStatus: status,
    });
  });

/** What `turn/completed` and a recorded turn's `result` say beside the status. */
export const resultShape = z.object({
  runId: text,
  completionReason: text,
  finalOutput: text,
  partialOutput: text,
  error: text,
});

/** How a turn that is over ended. A status that we don't know is never taken for success. */
export function toEnding(turn: z.output<typeof resultShape> & { status: string }): Ending {
  const { status, runId, completionReason, finalOutput, partialOutput, error } = turn;
  // The server calls a question to the user "interrupted", and an interrupt "failed".
  if (status === "completed" || (status === "interrupted" && completionReason === "wait_user"))
    return defined({ status: "completed", text: finalOutput, runId, completionReason });
  if (status === "interrupted" || completionReason === "cancelled")
    return defined({ status: "interrupted", text: partialOutput, runId, completionReason });
  // Interrupted in some places, such as an approval, the run throws. Only our own words tell that from a failure.
  if (error === INTERRUPT_REASON) return { status: "interrupted", completionReason: "cancelled" };
  const reason =
    status === "failed"
      ? error || finalOutput || "the turn failed, and the server gave no reason"
      : error || `the turn ended with status ${JSON.stringify(status)}`;
  return { status: "failed", error: new AdapterError("Server", reason, { code: completionReason }) };
}
