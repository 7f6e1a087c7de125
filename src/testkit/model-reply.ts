import { setTimeout as delay } from "node:timers/promises";
import { inspect } from "node:util";
import { messageOf } from "../errors.js";
import { ignore } from "../waiting.js";
import { type CallStep, callItem } from "./model-calls.js";
import type { Channel, ResponseEvent } from "./model-channels.js";
import { compactionItem, type ModelRequest, offeredTools, wantsCompactionItem } from "./model-request.js";

/** One thing the scripted model does. A bare string is short for `{ text }`. */
export type ModelStep =
  | string
  /** A message. An array is streamed one delta per element; `whole` sends no deltas at all. */
  | { text: string | readonly string[]; phase?: "commentary" | "final"; whole?: boolean }
  /** A reasoning summary, streamed like text. */
  | { reasoning: string | readonly string[] }
  | CallStep
  /** The summary for a compaction, remote or local. Text does as well. */
  | { compaction: string }
  /** What this response reports; `null` reports nothing. The default is 10 tokens in and 5 out. */
  | { usage: ModelUsage | null }
  | { delayMs: number }
  /** Holds the response until the promise resolves. */
  | { waitFor: PromiseLike<unknown> }
  /** Leaves the response open for good. */
  | { stall: true }
  /** Drops the connection. */
  | { cut: true }
  /** Answers with this HTTP status. Only delays and waits may come before it. */
  | { httpError: number; body?: unknown; headers?: Record<string, string> }
  /** Any Responses API event. */
  | { raw: ResponseEvent };

/** One model response: a step, or several in order. */
export type ModelReply = ModelStep | readonly ModelStep[];

type ModelUsage = {
  inputTokens: number;
  outputTokens?: number;
  cachedInputTokens?: number;
  cacheWriteInputTokens?: number;
  reasoningOutputTokens?: number;
};

/**
 * Plays the reply that `choose` gives. `serial` keeps its ids apart from other responses'. A fault of the script
 * fails the response in a way that the server doesn't retry, so the turn's error names it.
 */
export async function playReply(
  choose: () => Promise<ModelReply>,
  { body }: ModelRequest,
  channel: Channel,
  serial: number,
): Promise<void> {
  const id = `resp_${serial}`;
  let opened = false;
  const send = (events: ResponseEvent[]): void => {
    channel.send(opened ? events : [{ type: "response.created", response: { id } }, ...events]);
    opened = true;
  };
  // Over a WebSocket the server can interrupt only a response that has begun, so one that waits begins first, unless it is to fail.
  const pause = (steps: ModelStep[], until: PromiseLike<unknown>): PromiseLike<unknown> => {
    if (channel.isSocket && !steps.some((step) => "httpError" in Object(step))) send([]);
    return until;
  };
  const summary = wantsCompactionItem(body) ? ([] as string[]) : undefined;
  let usage: ModelUsage | null = { inputTokens: 10 };
  try {
    const steps = [await choose()].flat();
    for (const [index, given] of steps.entries()) {
      const step = typeof given === "string" ? { text: given } : given;
      const suffix = `${serial}_${index}`;
      if (channel.signal.aborted) return;
      if (typeof step !== "object" || step === null) throw unknownStep(step);
      if ("text" in step || "compaction" in step) {
        const message = "text" in step ? step : { text: step.compaction };
        if (summary) summary.push(...[message.text].flat());
        else send(messageEvents(message, `msg_${suffix}`));
      } else if ("toolCall" in step || "cell" in step || "patch" in step) {
        if (!summary) send([itemDone(callItem(step, offeredTools(body), `call_${suffix}`))]);
      } else if ("reasoning" in step) send(reasoningEvents([step.reasoning].flat(), `rs_${suffix}`));
      else if ("raw" in step) send([step.raw]);
      else if ("usage" in step) usage = step.usage;
      else if ("delayMs" in step) await pause(steps, delay(step.delayMs, 0, { signal: channel.signal }).catch(ignore));
      else if ("waitFor" in step) await pause(steps, step.waitFor);
      else if ("stall" in step) return send([]);
      else if ("cut" in step) {
        send([]);
        return channel.cut();
      } else if ("httpError" in step) {
        if (opened) throw new TypeError("An httpError step must come before any output; use { cut: true }");
        const error = step.body ?? { error: { message: `Scripted HTTP ${step.httpError}` } };
        return channel.refuse(step.httpError, error, step.headers);
      } else throw unknownStep(step);
    }
    if (summary) send([itemDone(compactionItem(summary.join("")))]);
    send([{ type: "response.completed", response: { id, usage: usage ? wireUsage(usage) : undefined } }]);
  } catch (fault) {
    const error = { code: "invalid_prompt", message: `The model's script failed: ${messageOf(fault)}` };
    send([{ type: "response.failed", response: { error } }]);
  }
  channel.end();
}

function unknownStep(step: unknown): TypeError {
  return new TypeError(`${inspect(step)} is not a step; give a string, { text }, { toolCall } or another ModelStep`);
}

function messageEvents(step: Extract<ModelStep, { text: unknown }>, id: string): ResponseEvent[] {
  const deltas = [step.text].flat();
  const message = {
    id,
    type: "message",
    role: "assistant",
    phase: step.phase === "final" ? "final_answer" : step.phase,
  };
  const done = itemDone({ ...message, content: [{ type: "output_text", text: deltas.join("") }] });
  if (step.whole) return [done];
  return [
    { type: "response.output_item.added", item: { ...message, content: [] } },
    ...deltas.map((delta) => ({ type: "response.output_text.delta", item_id: id, delta })),
    done,
  ];
}

function reasoningEvents(deltas: string[], id: string): ResponseEvent[] {
  return [
    { type: "response.output_item.added", item: { id, type: "reasoning", summary: [] } },
    ...deltas.map((delta) => ({ type: "response.reasoning_summary_text.delta", item_id: id, summary_index: 0, delta })),
    { type: "response.reasoning_summary_text.done", item_id: id, summary_index: 0, text: deltas.join("") },
    itemDone({ id, type: "reasoning", summary: [{ type: "summary_text", text: deltas.join("") }] }),
  ];
}

function itemDone(item: object): ResponseEvent {
  return { type: "response.output_item.done", item };
}

function wireUsage({ inputTokens, outputTokens = 5, cachedInputTokens = 0, ...parts }: ModelUsage): object {
  return {
    input_tokens: inputTokens,
    output_tokens: outputTokens,
    total_tokens: inputTokens + outputTokens,
    input_tokens_details: { cached_tokens: cachedInputTokens, cache_write_tokens: parts.cacheWriteInputTokens },
    output_tokens_details: { reasoning_tokens: parts.reasoningOutputTokens ?? 0 },
  };
}
