import type { LanguageModelV3, ProviderV3 } from "@ai-sdk/provider";
import * as z from "zod";
import { adapterOptionsIn } from "../../adapter/arguments.js";
import { check, checkKey, duration } from "../../checking.js";
import { Adapter, AdapterError, type AdapterOptions, type ConversationSettings } from "../../index.js";
import { Branches } from "./branching.js";
import type { Bridges } from "./bridge.js";
import { type Call, type ModelSettings, modelSettings } from "./call.js";
import { languageModel } from "./model.js";

/** The adapter's options, and how long a turn waits around the caller's tools. */
export interface CodexHostOptions extends AdapterOptions {
  /** How long a step that has a tool call waits for another before it ends. The default is 50. */
  gatherMs?: number;
  /** How long a turn waits for its tools' results before it is interrupted. The default is 10 minutes. */
  toolResultMs?: number;
}

/** Gives the AI SDK a language model for each key. */
export interface CodexHostProvider extends ProviderV3, AsyncDisposable {
  (key: string, settings?: ModelSettings): LanguageModelV3;
  /** A key's model, under the name that a provider registry calls. */
  languageModel(key: string, settings?: ModelSettings): LanguageModelV3;
  /** The adapter behind the models, for history, interrupts and the like. */
  readonly adapter: Adapter;
  /** Closes the adapter. */
  close: Adapter["close"];
}

const waitOptions = z.object({ gatherMs: duration.default(50), toolResultMs: duration.default(600_000) });

/** Opens an adapter, and offers its conversations as language models for `ai` 6 and 7. */
export async function createCodexHost(given: CodexHostOptions = {}): Promise<CodexHostProvider> {
  const waits = check(waitOptions, given, "option");
  const { gatherMs: _, toolResultMs: __, ...options } = adapterOptionsIn(given) as CodexHostOptions;
  const bridges: Bridges = new Map();
  const conversation = async (key: string): Promise<ConversationSettings> =>
    settingsFor(bridges.get(key)?.starting, options, await options.conversation?.(key));
  // Anything but a function is passed on, for the adapter to refuse.
  const wraps = options.conversation === undefined || typeof options.conversation === "function";
  const adapter = await Adapter.open(wraps ? { ...options, conversation } : options);

  const shared = { adapter, bridges, branches: new Branches(adapter), ...waits };
  const provider = (key: string, settings: ModelSettings = {}): LanguageModelV3 =>
    languageModel(shared, checkKey(key), check(modelSettings, settings, "model setting"));
  const close: Adapter["close"] = async (closeOptions) => {
    await adapter.close(closeOptions);
    await Promise.all(Array.from(bridges.values(), (bridge) => bridge.stop()));
  };
  return Object.assign(provider, {
    specificationVersion: "v3" as const,
    languageModel: provider,
    embeddingModel: () => lacks("embedding"),
    imageModel: () => lacks("image"),
    adapter,
    close,
    [Symbol.asyncDispose]: () => close(),
  });
}

function lacks(kind: string): never {
  throw new AdapterError("Unsupported", `codex-host has no ${kind} models. Use another provider for those`);
}

/** A key's own settings, with the tools and system prompt of the call that is starting its turn. */
function settingsFor(
  call: Call | undefined,
  defaults: ConversationSettings,
  own: ConversationSettings | undefined,
): ConversationSettings {
  const onSettingsChange = own?.onSettingsChange ?? defaults.onSettingsChange;
  // Direct use of the adapter, such as a compaction, must not cost the thread what the last call gave it.
  if (!call) return { ...own, onSettingsChange: onSettingsChange ?? "keep" };
  const instructions = [own?.developerInstructions ?? defaults.developerInstructions, call.system];
  return {
    ...own,
    onSettingsChange,
    tools: [...(own?.tools ?? defaults.tools ?? []), ...call.tools],
    ...(call.toolless && { tools: [], builtinTools: false }),
    developerInstructions: instructions.filter(Boolean).join("\n\n") || undefined,
  };
}
