import type { JSONObject, LanguageModelV3StreamPart, LanguageModelV3Usage } from "@ai-sdk/provider";
import { addUsage } from "../../conversations/usage.js";
import { AdapterError, type Item, type TurnEvent, type TurnResult, type Usage } from "../../index.js";

type Part = LanguageModelV3StreamPart;

/**
 * One step's events as the AI SDK's stream parts. With `answerOnly`, text is held to the step's end, where
 * commentary can be told from the answer, and one that `hasSchema` is in its final form. With `raw`, each event is passed on as well.
 */
export async function* toParts(
  events: AsyncIterable<TurnEvent<unknown>>,
  { answerOnly, hasSchema, raw }: { answerOnly: boolean; hasSchema: boolean; raw: boolean },
): AsyncGenerator<Part> {
  const blocks = new Blocks();
  const calls: Part[] = [];
  let held = "";
  let usage: Usage | undefined;
  let result: TurnResult<unknown> | undefined;
  let answer: string | undefined;
  try {
    for await (const event of events) {
      if (raw) yield { type: "raw", rawValue: event };
      if (event.type === "text" && answerOnly) held += event.delta;
      else if (event.type === "text" || event.type === "reasoning") yield* blocks.add(event.type, event.delta);
      else if (event.type === "item") yield* [...blocks.end(), ...activity(event.item)];
      else if (event.type === "usage") usage = addUsage(usage, event.usage);
      else if (event.type === "done") result = event.result;
      else if (event.type === "toolCall") {
        const { callId, name, arguments: input = {} } = event.call;
        calls.push({ type: "tool-call", toolCallId: callId, toolName: name, input: JSON.stringify(input) });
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
  if (held) yield* blocks.add("text", answer && (hasSchema || held.endsWith(answer)) ? answer : held);
  yield* [...blocks.end(), ...calls];
  const unified = calls.length > 0 ? "tool-calls" : result?.status === "interrupted" ? "other" : "stop";
  yield {
    type: "finish",
    finishReason: { unified, raw: result?.completionReason ?? result?.status },
    usage: toUsage(usage),
    providerMetadata: result && { "codex-host": { threadId: result.threadId, turnId: result.turnId } },
  };
}

/** Our usage in the AI SDK's shape. */
export function toUsage(usage?: Usage): LanguageModelV3Usage {
  const cacheRead = usage?.cachedInputTokens;
  const { cacheWriteInputTokens: cacheWrite, reasoningOutputTokens: reasoning } = usage ?? {};
  const noCache = usage && cacheRead !== undefined ? usage.inputTokens - cacheRead - (cacheWrite ?? 0) : undefined;
  return {
    inputTokens: { total: usage?.inputTokens, noCache, cacheRead, cacheWrite },
    outputTokens: { total: usage?.outputTokens, text: usage && reasoning && usage.outputTokens - reasoning, reasoning },
  };
}

/** Work that the caller does not run. It is shown once it has ended, so that a call and its result share a step. */
function activity({ id, type, status, ...rest }: Item): Part[] {
  if (status === "running") return [];
  const { output, exitCode, ...input } = rest as JSONObject;
  const call = { toolCallId: id, toolName: `codex_${type}`, providerExecuted: true, dynamic: true };
  const result = JSON.parse(JSON.stringify({ status, output, exitCode }));
  return [
    { type: "tool-call", ...call, input: JSON.stringify(input) },
    { type: "tool-result", ...call, result, isError: status !== "completed" },
  ];
}

/** Brackets each run of text or of reasoning. */
class Blocks {
  #open: "text" | "reasoning" | undefined;
  #id = "";

  *add(kind: "text" | "reasoning", delta: string): Generator<Part> {
    if (this.#open !== kind) {
      yield* this.end();
      this.#open = kind;
      this.#id = crypto.randomUUID();
      yield { type: `${kind}-start`, id: this.#id };
    }
    yield { type: `${kind}-delta`, id: this.#id, delta };
  }

  *end(): Generator<Part> {
    if (this.#open) yield { type: `${this.#open}-end`, id: this.#id };
    this.#open = undefined;
  }
}
