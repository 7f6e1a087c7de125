import * as z from "zod";
import type { Usage } from "../../../conversations/usage.js";
import { linesOf } from "./rollout.js";

const record = z.object({
  root_turn_id: z.string(),
  usage: z.object({
    input_tokens: z.number(),
    output_tokens: z.number(),
    cached_input_tokens: z.number().catch(0),
    cache_write_input_tokens: z.number().catch(0),
    reasoning_output_tokens: z.number().catch(0),
  }),
});

/** What each model call in a thread has spent on behalf of a turn. */
export async function spendingOf(path: string, rootTurnId: string): Promise<Usage[]> {
  const calls: Usage[] = [];
  for await (const { type, payload } of linesOf(path)) {
    const { usage, root_turn_id: root } = (type === "token_usage_record" && record.safeParse(payload).data) || {};
    if (!usage || root !== rootTurnId) continue;
    calls.push({
      inputTokens: usage.input_tokens,
      outputTokens: usage.output_tokens,
      cachedInputTokens: usage.cached_input_tokens,
      ...(usage.cache_write_input_tokens > 0 && { cacheWriteInputTokens: usage.cache_write_input_tokens }),
      ...(usage.reasoning_output_tokens > 0 && { reasoningOutputTokens: usage.reasoning_output_tokens }),
    });
  }
  return calls;
}
