// Spans by the OpenTelemetry GenAI conventions. They hold names, ids and counts, and never what was said.

import type { Attributes, Context, Span, Tracer } from "@opentelemetry/api";
import { addUsage, type Usage } from "../conversations/usage.js";
import type { Feature } from "../keys/feature.js";
import { notInstalled } from "../optional.js";

/** Loads the OpenTelemetry API for the host's tracer. Each turn gets a span, as a child of the one that is active. */
export async function openTracing(given: object, agent: string, provider: string): Promise<Feature> {
  const tracer = given as Tracer;
  const { context, trace, SpanKind, SpanStatusCode } = await import("@opentelemetry/api").catch(
    notInstalled("@opentelemetry/api"),
  );
  const start = (operation: string, name: string, attributes: Attributes, parent: Context): Span =>
    tracer.startSpan(
      `${operation} ${name}`,
      { kind: SpanKind.INTERNAL, attributes: { "gen_ai.operation.name": operation, ...attributes } },
      parent,
    );
  const end = (span: Span, fault: string | undefined): void => {
    if (fault) span.setAttribute("error.type", fault).setStatus({ code: SpanStatusCode.ERROR });
    span.end();
  };

  const turn: Feature["turn"] = ({ name: key }) => {
    const named = { "gen_ai.agent.name": agent, "gen_ai.provider.name": provider, "codex_host.key": key };
    const span = start("invoke_agent", agent, named, context.active());
    const own = trace.setSpan(context.active(), span);
    let usage: Usage | undefined;
    const calls = new Map<string | undefined, Context>();
    return {
      async around({ call: { name, callId }, parent }, work) {
        const attributes = { "gen_ai.tool.name": name, "gen_ai.tool.call.id": callId, "gen_ai.tool.type": "function" };
        const child = start("execute_tool", name, attributes, calls.get(parent?.callId) ?? own);
        const active = trace.setSpan(own, child);
        calls.set(callId, active);
        const result = await context.with(active, work);
        calls.delete(callId);
        end(child, result.ok ? undefined : result.code);
        return result;
      },
      sent: ({ thread, model }) =>
        void span.setAttributes({ "gen_ai.conversation.id": thread.id, "gen_ai.request.model": model }),
      metered({ spent, subAgent }) {
        if (spent && !subAgent) usage = addUsage(usage, spent);
      },
      settled(conclusion) {
        if (!span.isRecording()) return;
        span.setAttributes({
          "gen_ai.usage.input_tokens": usage?.inputTokens,
          "gen_ai.usage.output_tokens": usage?.outputTokens,
          "gen_ai.usage.cache_read.input_tokens": usage?.cachedInputTokens,
        });
        if (conclusion.error) return end(span, conclusion.error.code ?? conclusion.error.kind);
        const { turnId, status } = conclusion.result;
        span.setAttributes({
          "gen_ai.response.id": turnId,
          "gen_ai.response.finish_reasons": [status === "completed" ? "stop" : status],
        });
        end(span, undefined);
      },
    };
  };
  return { turn };
}
