import * as z from "zod";
import type { Usage } from "../../../conversations/usage.js";
import { linesOf, type RolloutLine } from "./rollout.js";

/** Reads token counts as a thread's file has them. */
export const counts = z
  .object({
    input_tokens: z.number(),
    output_tokens: z.number(),
    cached_input_tokens: z.number().catch(0),
    cache_write_input_tokens: z.number().catch(0),
    reasoning_output_tokens: z.number().catch(0),
  })
  .transform(
    (usage): Usage => ({
      inputTokens: usage.input_tokens,
      outputTokens: usage.output_tokens,
      cachedInputTokens: usage.cached_input_tokens,
      ...(usage.cache_write_input_tokens > 0 && { cacheWriteInputTokens: usage.cache_write_input_tokens }),
      ...(usage.reasoning_output_tokens > 0 && { reasoningOutputTokens: usage.reasoning_output_tokens }),
    }),
  );
const record = z.object({ root_turn_id: z.string(), usage: counts });

/** What each model call in a thread has spent on behalf of a turn. */
export async function spendingOf(path: string, rootTurnId: string): Promise<Usage[]> {
  const calls: Usage[] = [];
  for await (const line of linesOf(path)) calls.push(...spendingIn([line], rootTurnId));
  return calls;
}

/** What each model call in some lines of a thread has spent on behalf of a turn. */
export function spendingIn(lines: RolloutLine[], rootTurnId: string | undefined): Usage[] {
  return lines.flatMap(({ type, payload }) => {
    const call = type === "token_usage_record" ? record.safeParse(payload).data : undefined;
    return call && call.root_turn_id === rootTurnId ? call.usage : [];
  });
}
