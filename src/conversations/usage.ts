/** Tokens spent. A count that the server did not report is absent, not 0. */
export interface Usage {
  inputTokens: number;
  outputTokens: number;
  /** The part of `inputTokens` that was read from the provider's cache. */
  cachedInputTokens?: number;
  /** The part of `inputTokens` that was written to that cache. Absent when 0. */
  cacheWriteInputTokens?: number;
  /** The part of `outputTokens` that was reasoning. Absent when 0. */
  reasoningOutputTokens?: number;
  /** How the cache count was obtained, where the server says. */
  cacheStatus?: string;
  /** Set where the agent may not have counted every model request, so that at least this much was spent. */
  partial?: true;
}

/** What one turn may use, with its sub-agents. `tokens` are input and output together. */
export interface Budget {
  modelCalls?: number;
  toolCalls?: number;
  tokens?: number;
}

/** The sum of two counts. */
export function addUsage(sum: Usage | undefined, more: Usage): Usage {
  return sum ? combine(sum, more, 1) : { ...more };
}

/** What was spent between two of a thread's running totals, or nothing when the second only repeats the first. */
export function spentSince(before: Usage, total: Usage): Usage | undefined {
  const spent = combine(total, before, -1);
  return spent.inputTokens > 0 || spent.outputTokens > 0 ? spent : undefined;
}

function combine(base: Usage, other: Usage, sign: 1 | -1): Usage {
  const merge = (a = 0, b = 0): number => Math.max(0, a + sign * b);
  const cached = base.cachedInputTokens !== undefined || other.cachedInputTokens !== undefined;
  const cacheWriteInputTokens = merge(base.cacheWriteInputTokens, other.cacheWriteInputTokens);
  const reasoningOutputTokens = merge(base.reasoningOutputTokens, other.reasoningOutputTokens);
  return {
    inputTokens: merge(base.inputTokens, other.inputTokens),
    outputTokens: merge(base.outputTokens, other.outputTokens),
    ...(cached && { cachedInputTokens: merge(base.cachedInputTokens, other.cachedInputTokens) }),
    ...(cacheWriteInputTokens > 0 && { cacheWriteInputTokens }),
    ...(reasoningOutputTokens > 0 && { reasoningOutputTokens }),
    ...((base.partial || other.partial) && { partial: true }),
  };
}
