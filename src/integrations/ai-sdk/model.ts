import type {
  LanguageModelV3,
  LanguageModelV3CallOptions,
  LanguageModelV3Content,
  LanguageModelV3GenerateResult,
  LanguageModelV3StreamPart,
} from "@ai-sdk/provider";
import { AdapterError } from "../../index.js";
import { Bridge, type Shared } from "./bridge.js";
import { type Call, type ModelSettings, readCall } from "./call.js";
import { checkFiles } from "./files.js";
import { answeredCount } from "./matching.js";
import { toParts, toUsage } from "./parts.js";
import { PROVIDER } from "./stamps.js";

type Part = LanguageModelV3StreamPart;

/** A key's conversation as a model of specification 3, which `ai` 6 and 7 both take. */
export function languageModel(shared: Shared, key: string, settings: ModelSettings): LanguageModelV3 {
  async function enter(options: LanguageModelV3CallOptions, streams: boolean): Promise<{ call: Call; bridge: Bridge }> {
    const call = readCall(options, settings, shared.adapter.server, streams);
    const latest = call.messages.slice(answeredCount(call.messages));
    checkFiles(latest);
    return { call, bridge: await Bridge.enter(shared, key, call) };
  }
  return {
    specificationVersion: "v3",
    provider: PROVIDER,
    modelId: settings.model ?? "default",
    // The server takes inline files, so the AI SDK is left to download the rest.
    supportedUrls: {},
    async doGenerate(options) {
      const { call, bridge } = await enter(options, false);
      return {
        ...(await collect(toParts(bridge, call, { answerOnly: true, raw: false }))),
        warnings: call.warnings,
      };
    },
    async doStream(options) {
      const { call, bridge } = await enter(options, true);
      const parts = toParts(bridge, call, { answerOnly: call.json, raw: options.includeRawChunks === true });
      return { stream: toStream(parts, call, bridge) };
    },
  };
}

async function collect(parts: AsyncIterable<Part>): Promise<Omit<LanguageModelV3GenerateResult, "warnings">> {
  const content: LanguageModelV3Content[] = [];
  for await (const part of parts) {
    const last = content.at(-1);
    if (part.type === "text-start") content.push({ type: "text", text: "", providerMetadata: part.providerMetadata });
    else if (part.type === "reasoning-start")
      content.push({ type: "reasoning", text: "", providerMetadata: part.providerMetadata });
    else if (part.type === "tool-call" || part.type === "tool-result") content.push(part);
    else if ("delta" in part && last && "text" in last) last.text += part.delta;
    else if (part.type === "finish") {
      const { finishReason, usage, providerMetadata } = part;
      return { content, finishReason, usage, providerMetadata };
    }
  }
  throw new AdapterError("Protocol", "the step ended without finishing");
}

/** Reads the step to its end whether or not anybody reads the stream, so that an abandoned one holds up no turn. */
function toStream(parts: AsyncIterable<Part>, { warnings, signal }: Call, bridge: Bridge): ReadableStream<Part> {
  let cancelled = false;
  async function pump(controller: ReadableStreamDefaultController<Part>): Promise<void> {
    controller.enqueue({ type: "stream-start", warnings });
    try {
      for await (const part of parts) if (!cancelled) controller.enqueue(part);
    } catch (error) {
      if (cancelled) return;
      if (signal?.aborted) return controller.error(error);
      controller.enqueue({ type: "error", error });
      controller.enqueue({ type: "finish", finishReason: { unified: "error", raw: undefined }, usage: toUsage() });
    }
    if (!cancelled) controller.close();
  }
  return new ReadableStream({
    start: (controller) => void pump(controller),
    cancel() {
      cancelled = true;
      return bridge.stop();
    },
  });
}
