import { AsyncLocalStorage } from "node:async_hooks";
import { context, ROOT_CONTEXT, SpanStatusCode } from "@opentelemetry/api";
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { expect, test } from "vitest";
import { onCodex, onFake } from "../support/open.js";
import { failureOf, nextEvent } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

const storage = new AsyncLocalStorage();
context.setGlobalContextManager({
  active: () => storage.getStore() ?? ROOT_CONTEXT,
  with: (own, work, _, ...args) => storage.run(own, work, ...args),
});

function tracing() {
  const exporter = new InMemorySpanExporter();
  const tracer = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).getTracer("test");
  const spans = () => exporter.getFinishedSpans();
  const parentOf = (span) => spans().find((other) => other.spanContext().spanId === span.parentSpanContext?.spanId);
  return { tracer, spans, tree: () => spans().map((span) => [span.name, parentOf(span)?.name]) };
}

test("a turn's span is a child of the host's, its calls are its children, and a tool's own spans are theirs", async () => {
  const { tracer, spans, tree } = tracing();
  const tools = [{ ...lookup, execute: () => tracer.startSpan("query").end() }];
  const script = [
    { toolCall: "exec", arguments: { code: "await tools.lookup({ id: 'PRIVATE' })" }, callId: "c1" },
    "PRIVATE",
  ];
  const { adapter } = await onCodex(script, { tracer, tools, toolMode: "code" });
  const { threadId, turnId } = await tracer.startActiveSpan("request", (span) =>
    adapter.run("alpha", "PRIVATE").finally(() => span.end()),
  );

  expect(tree()).toEqual([
    ["query", "execute_tool lookup"],
    ["execute_tool lookup", "execute_tool exec"],
    ["execute_tool exec", "invoke_agent codex"],
    ["invoke_agent codex", "request"],
    ["request", undefined],
  ]);
  expect(spans()[2].attributes).toMatchObject({ "gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": "c1" });
  expect(spans()[3].attributes).toMatchObject({
    "gen_ai.operation.name": "invoke_agent",
    "gen_ai.provider.name": "openai",
    "gen_ai.conversation.id": threadId,
    "gen_ai.response.id": turnId,
    "gen_ai.request.model": "gpt-6.3-astra",
    "gen_ai.usage.input_tokens": 20,
  });
  expect(JSON.stringify(spans().map(({ attributes }) => attributes))).not.toContain("PRIVATE");
});

test("a failed call and a failed turn are error spans", async () => {
  const { tracer, spans } = tracing();
  const { adapter } = await onCodex((_, index) => (index === 0 ? { toolCall: "lookup" } : { httpError: 401 }), {
    tracer,
    tools: [{ ...lookup, execute: () => JSON.parse("{") }],
  });
  await failureOf(adapter.run("alpha", "go"));
  expect(spans().map(({ status, attributes }) => [status.code, attributes["error.type"]])).toEqual([
    [SpanStatusCode.ERROR, "tool_error"],
    [SpanStatusCode.ERROR, "unauthorized"],
  ]);
});

test("stats gives what is running, waiting, open and loaded, and counts crashes", async () => {
  const job = {
    ...lookup,
    name: "job",
    background: true,
    execute: (_, { signal }) => new Promise((end) => signal.addEventListener("abort", end)),
  };
  const { adapter, start, fake } = await onFake({ tools: [lookup, job] });
  const { turn, server } = await start();
  await server.callTool("job");
  void server.callTool("lookup");
  await nextEvent(turn[Symbol.asyncIterator](), "toolCall");
  const queued = adapter.startTurn("alpha", "next", { whenBusy: "queue" });
  expect(adapter.stats()).toEqual({
    runningTurns: 1,
    waitingTurns: 1,
    openCalls: 1,
    jobs: 1,
    loadedThreads: 1,
    crashes: 0,
    pid: fake.children[0].pid,
  });
  await fake.exit(1);
  await queued;
  expect(adapter.stats()).toMatchObject({
    runningTurns: 1,
    waitingTurns: 0,
    openCalls: 0,
    crashes: 1,
    pid: fake.children[1].pid,
  });
});
