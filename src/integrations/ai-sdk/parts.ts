import type { JSONObject, LanguageModelV3StreamPart, LanguageModelV3Usage } from "@ai-sdk/provider";
import type { MessageLabel } from "../../conversations/events.js";
import { addUsage } from "../../conversations/usage.js";
import { AdapterError, type Item, type TurnResult, type Usage } from "../../index.js";
import { Blocks } from "./blocks.js";
import type { Bridge } from "./bridge.js";
import type { Call } from "./call.js";
import { PROVIDER, type Source, stamped } from "./stamps.js";

type Part = LanguageModelV3StreamPart;

/**
 * One step's events as the AI SDK's stream parts. With `answerOnly`, text is held to the step's end, where
 * commentary can be told from the answer, and one with a schema is in its final form. With `raw`, each event is
 * passed on as well.
 */
export async function* toParts(
  bridge: Bridge,
  { turnOptions, toolless }: Call,
  { answerOnly, raw }: { answerOnly: boolean; raw: boolean },
): AsyncGenerator<Part> {
  const { source } = bridge;
  const blocks = new Blocks(source);
  const calls: Part[] = [];
  let held: { text: string; label?: MessageLabel }[] = [];
  let usage: Usage | undefined;
  let result: TurnResult<unknown> | undefined;
  let answer: string | undefined;
  try {
    for await (const event of bridge.step()) {
      if (raw) yield { type: "raw", rawValue: event };
      if (event.type === "withdrawn" && answerOnly)
        held = held.filter(({ label }) => label?.messageId !== event.messageId);
      else if (event.type === "withdrawn") blocks.withdraw();
      else if (event.type === "text" && answerOnly) {
        const last = held.at(-1);
        if (last && last.label?.messageId === event.messageId) last.text += event.delta;
        else held.push({ text: event.delta, label: event });
      } else if (event.type === "text") yield* blocks.text(event.delta, event);
      else if (event.type === "reasoning") yield* blocks.reasoning(event.delta);
      else if (event.type === "retry") yield* blocks.endReasoning();
      // The AI SDK would take a call that was refused for a breach of `toolChoice`.
      else if (event.type === "item" && toolless && event.item.status !== "completed") continue;
      else if (event.type === "item") yield* [...blocks.pause(), ...activity(event.item, source)];
      else if (event.type === "usage") usage = addUsage(usage, event.usage);
      else if (event.type === "done") result = event.result;
      else if (event.type === "toolCall") {
        const { callId, name, arguments: input = {} } = event.call;
        const call = { toolCallId: callId, toolName: name, input: JSON.stringify(input) };
        calls.push({ type: "tool-call", ...call, ...stamped(source) });
      }
    }
    answer = result?.text;
  } catch (error) {
    // The AI SDK checks the answer itself, and its callers expect its own error.
    if (!(error instanceof AdapterError && error.kind === "InvalidOutput")) {
      yield* blocks.end();
      throw error;
    }
    answer = error.text;
  }
  const final = turnOptions.outputSchema
    ? held.at(-1)
    : held.findLast(({ text }) => answer && (text.endsWith(answer) || answer.endsWith(text)));
  if (answer && final) held = [{ ...final, text: answer }];
  for (const { text, label } of held) yield* blocks.text(text, label);
  yield* [...blocks.end(), ...calls];
  const unified = calls.length > 0 ? "tool-calls" : result?.status === "interrupted" ? "other" : "stop";
  yield {
    type: "finish",
    finishReason: { unified, raw: result?.completionReason ?? result?.status },
    usage: toUsage(usage),
    providerMetadata: result && { [PROVIDER]: { threadId: result.threadId, turnId: result.turnId } },
  };
}

/** Our usage in the AI SDK's shape. */
export function toUsage(usage?: Usage): LanguageModelV3Usage {
  const cacheRead = usage?.cachedInputTokens;
  const { cacheWriteInputTokens: cacheWrite, reasoningOutputTokens: reasoning = usage && 0 } = usage ?? {};
  const noCache = usage && cacheRead !== undefined ? usage.inputTokens - cacheRead - (cacheWrite ?? 0) : undefined;
  return {
    inputTokens: { total: usage?.inputTokens, noCache, cacheRead, cacheWrite },
    outputTokens: { total: usage?.outputTokens, text: usage && usage.outputTokens - (reasoning ?? 0), reasoning },
  };
}

/** Work that the caller does not run. It is shown once it has ended, so that a call and its result share a step. */
function activity({ id, type, status, ...rest }: Item, source: Source): Part[] {
  if (status === "running") return [];
  const { output, exitCode, ...input } = rest as JSONObject;
  const call = { toolCallId: id, toolName: `codex_${type}`, providerExecuted: true, dynamic: true };
  const result = JSON.parse(JSON.stringify({ status, output, exitCode }));
  return [
    { type: "tool-call", ...call, input: JSON.stringify(input), ...stamped(source) },
    { type: "tool-result", ...call, result, isError: status !== "completed" },
  ];
}
