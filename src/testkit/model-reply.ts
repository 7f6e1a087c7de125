import type { ServerResponse } from "node:http";
import { setTimeout as delay } from "node:timers/promises";
import { inspect } from "node:util";
import { ignore } from "../waiting.js";

/** One thing the scripted model does. A bare string is short for `{ text }`. */
export type ModelStep =
  | string
  /** A message. An array is streamed one delta per element; `whole` sends no deltas at all. */
  | { text: string | readonly string[]; phase?: "commentary" | "final"; whole?: boolean }
  /** A reasoning summary, streamed like text. */
  | { reasoning: string | readonly string[] }
  /** A tool call. String `arguments` are sent as they are, so they can be invalid JSON. */
  | { toolCall: string; arguments?: unknown; callId?: string }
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

type ModelUsage = { inputTokens: number; outputTokens?: number; cachedInputTokens?: number };
type ResponseEvent = { type: string; [member: string]: unknown };

/** Plays a reply as server-sent events. `serial` keeps its ids apart from other responses'. */
export async function playReply(reply: ModelReply, response: ServerResponse, serial: number): Promise<void> {
  const id = `resp_${serial}`;
  const gone = new AbortController();
  response.once("close", () => gone.abort());
  const open = () => {
    if (response.headersSent) return;
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.write(encode([{ type: "response.created", response: { id } }]));
  };
  const send = (events: ResponseEvent[]) => {
    open();
    response.write(encode(events));
  };

  let usage: ModelUsage | null = { inputTokens: 10 };
  for (const [index, given] of [reply].flat().entries()) {
    const step = typeof given === "string" ? { text: given } : given;
    const suffix = `${serial}_${index}`;
    if (response.destroyed) return;
    if (typeof step !== "object" || step === null) throw unknownStep(step);
    if ("text" in step) send(messageEvents(step, `msg_${suffix}`));
    else if ("reasoning" in step) send(reasoningEvents([step.reasoning].flat(), `rs_${suffix}`));
    else if ("toolCall" in step) send([callEvent(step, `call_${suffix}`)]);
    else if ("raw" in step) send([step.raw]);
    else if ("usage" in step) usage = step.usage;
    else if ("delayMs" in step) await delay(step.delayMs, undefined, { signal: gone.signal }).catch(ignore);
    else if ("waitFor" in step) await step.waitFor;
    else if ("stall" in step) return open();
    else if ("cut" in step) {
      open();
      // Ending the socket, unlike destroying it, lets the earlier steps arrive first.
      return void response.socket?.end();
    } else if ("httpError" in step) {
      if (response.headersSent) throw new TypeError("An httpError step must come before any output; use { cut: true }");
      const body = step.body ?? { error: { message: `Scripted HTTP ${step.httpError}` } };
      response.writeHead(step.httpError, { "content-type": "application/json", ...step.headers });
      return void response.end(JSON.stringify(body));
    } else throw unknownStep(step);
  }
  send([{ type: "response.completed", response: { id, usage: usage ? wireUsage(usage) : undefined } }]);
  response.end();
}

/** Fails a response in a way that the server doesn't retry, so the turn's error carries `message`. */
export function failReply(response: ServerResponse, message: string): void {
  const error = { code: "invalid_prompt", message };
  if (!response.headersSent) response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(encode([{ type: "response.failed", response: { error } }]));
}

function unknownStep(step: unknown): TypeError {
  return new TypeError(`${inspect(step)} is not a step; give a string, { text }, { toolCall } or another ModelStep`);
}

function encode(events: ResponseEvent[]): string {
  return events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join("");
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
    itemDone({ id, type: "reasoning", summary: [{ type: "summary_text", text: deltas.join("") }] }),
  ];
}

function callEvent(step: Extract<ModelStep, { toolCall: string }>, defaultId: string): ResponseEvent {
  const { toolCall: name, arguments: input = {}, callId = defaultId } = step;
  const encoded = typeof input === "string" ? input : JSON.stringify(input);
  return itemDone({ type: "function_call", name, call_id: callId, arguments: encoded });
}

function itemDone(item: object): ResponseEvent {
  return { type: "response.output_item.done", item };
}

function wireUsage({ inputTokens, outputTokens = 5, cachedInputTokens = 0 }: ModelUsage): object {
  return {
    input_tokens: inputTokens,
    output_tokens: outputTokens,
    total_tokens: inputTokens + outputTokens,
    input_tokens_details: { cached_tokens: cachedInputTokens },
  };
}
