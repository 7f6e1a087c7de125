import type { Usage } from "../../conversations/usage.js";
import { defined } from "../../defined.js";
import type { Usage as Reported } from "./generated/protocol.js";
import type { Preset } from "./preset.js";

/**
 * What one prompt has spent, by the count in its answer. `before` is the count in the answer before, and `madeCalls`
 * says that the prompt took more than one model request.
 */
export function spentOn(
  { inputTokens, outputTokens, totalTokens, cachedReadTokens, cachedWriteTokens, thoughtTokens }: Reported,
  covers: Preset["usage"],
  before: [input: number, output: number] = [0, 0],
  madeCalls = false,
): Usage | undefined {
  if (!Number.isFinite(inputTokens + outputTokens)) return undefined;
  if (covers === "unknown") {
    // Taken as a running total, as the protocol defines it. Were it the prompt's own count, this is still not too much.
    const [input, output] = inputTokens >= before[0] && outputTokens >= before[1] ? before : [0, 0];
    return { inputTokens: inputTokens - input, outputTokens: outputTokens - output, partial: true };
  }
  const [read, written, thought] = [cachedReadTokens ?? 0, cachedWriteTokens ?? 0, thoughtTokens ?? 0];
  // Neither preset counts thoughts as output. One counts cached tokens apart from the input, which its total shows.
  const isApart = totalTokens > inputTokens + outputTokens + thought;
  return defined({
    inputTokens: inputTokens + (isApart ? read + written : 0),
    outputTokens: outputTokens + thought,
    cachedInputTokens: cachedReadTokens ?? undefined,
    cacheWriteInputTokens: written || undefined,
    reasoningOutputTokens: thought || undefined,
    partial: (covers === "lastRequest" && madeCalls) || undefined,
  });
}
