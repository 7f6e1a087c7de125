import type { LanguageModelV3CallOptions, LanguageModelV3Message, SharedV3Warning } from "@ai-sdk/provider";
import * as z from "zod";
import { check } from "../../checking.js";
import { defined } from "../../defined.js";
import { AdapterError, type ServerInfo, type Tool, type TurnOptions } from "../../index.js";
import { PROVIDER } from "./stamps.js";

/** What holds for each turn of one model. A call's `providerOptions["codex-host"]` takes the same. */
export interface ModelSettings extends Pick<TurnOptions, "model" | "reasoningEffort" | "context"> {
  /**
   * What a call's messages are. With `"all"` they are the whole conversation, and the key drops the turns that they
   * leave out. With `"new"` it never drops any. By default it does where the messages show an edit or a regeneration,
   * and a call that could be one is refused.
   */
  messages?: "all" | "new";
}

const name = z.string().min(1);
/** The shape of `ModelSettings`. */
export const modelSettings = z
  .strictObject({ model: name, reasoningEffort: name, context: z.unknown(), messages: z.enum(["all", "new"]) })
  .partial();

/** Asks for JSON where there is no schema to hold the model to. */
export const AS_JSON = "Answer with JSON and nothing else.";

/** A message of the conversation itself. */
export type Message = Exclude<LanguageModelV3Message, { role: "system" }>;

/** One request of the AI SDK, in the adapter's terms. */
export interface Call {
  messages: Message[];
  scope: ModelSettings["messages"];
  /** Whether its last message has the form that a chat's back end gives it, and not that of a `prompt`. */
  isFromChat: boolean;
  system: string;
  tools: Tool[];
  /** Whether no tool may run, not even the key's own or the server's. */
  toolless: boolean;
  turnOptions: TurnOptions;
  /** Whether the answer must be JSON, with or without a schema. */
  json: boolean;
  /** What the input says about that, if there is no schema. */
  jsonRequest: string | undefined;
  signal: AbortSignal | undefined;
  warnings: SharedV3Warning[];
}

/** `ai` 7 adds `reasoning`, and passes it to models of the earlier specification too. */
type Options = LanguageModelV3CallOptions & { reasoning?: string };

const UNSUPPORTED = [
  "maxOutputTokens",
  "temperature",
  "topP",
  "topK",
  "presencePenalty",
  "frequencyPenalty",
  "stopSequences",
  "seed",
] as const;

/** Reads a request, with a warning for each setting that the server has no place for. */
export function readCall(options: Options, settings: ModelSettings, server: ServerInfo, streams: boolean): Call {
  const { prompt, responseFormat, reasoning, toolChoice, providerOptions } = options;
  const messages = prompt.filter((message) => message.role !== "system");
  if (messages.length === 0 || messages.at(-1)?.role === "assistant") {
    throw new AdapterError(
      "InvalidArgument",
      "the server cannot continue an assistant message. End the messages with a user message or with tool results",
    );
  }
  const format = responseFormat?.type === "json" ? responseFormat : undefined;
  const known = Object.entries(providerOptions?.[PROVIDER] ?? {}).filter(([name]) => isSetting(name));
  const { messages: scope, ...turnOptions }: ModelSettings = {
    ...settings,
    ...(reasoning && reasoning !== "provider-default" && { reasoningEffort: reasoning }),
    ...defined(check(modelSettings, Object.fromEntries(known), "provider option")),
  };
  // Only codex lets its own tools be taken away.
  const toolless = toolChoice?.type === "none" && server.dialect === "codex";
  const { name: title, description: purpose, schema } = format ?? {};
  const description = [purpose, schema?.description].filter(Boolean).join("\n") || undefined;
  return {
    messages,
    scope,
    isFromChat: isFromChat(messages.at(-1), streams),
    system: prompt.flatMap(({ role, content }) => (role === "system" ? content : [])).join("\n\n"),
    tools: (options.tools ?? [])
      .filter((tool) => tool.type === "function")
      .map(({ name, description = "", inputSchema }) => ({ name, description, inputSchema: { ...inputSchema } }))
      // The same tools in another order are no reason for a new thread.
      .sort((a, b) => (a.name < b.name ? -1 : 1)),
    toolless,
    turnOptions: { ...turnOptions, ...(schema && { outputSchema: { ...schema, ...defined({ title, description }) } }) },
    json: format !== undefined,
    jsonRequest: format && !schema ? [AS_JSON, title, description].filter(Boolean).join("\n") : undefined,
    signal: options.abortSignal,
    warnings: unsupported(options, toolless).map((feature) => ({ type: "unsupported", feature })),
  };
}

/**
 * `convertToModelMessages` writes a message as a list of parts, and a `prompt` is a string. The AI SDK makes a list of
 * both, but only a part that the caller wrote has the member `providerOptions`, if only as `undefined`. A program that
 * sends a file must write parts too, so such a message counts only if it is streamed, as `useChat` requires.
 */
function isFromChat(message: Message | undefined, streams: boolean): boolean {
  const parts = message?.content ?? [];
  return parts.every((part) => "providerOptions" in part && (streams || part.type === "text"));
}

function unsupported(options: Options, toolless: boolean): string[] {
  const { toolChoice, headers = {}, tools = [] } = options;
  // The AI SDK adds a user agent of its own to every call.
  const hasHeaders = Object.keys(headers).some((header) => header.toLowerCase() !== "user-agent");
  return [
    ...UNSUPPORTED.filter((setting) => options[setting] !== undefined),
    ...(toolChoice && toolChoice.type !== "auto" && !toolless ? ["toolChoice"] : []),
    ...(hasHeaders ? ["headers"] : []),
    ...unknownOptions(options),
    ...tools.flatMap((tool) => {
      if (tool.type === "provider") return `provider tool ${tool.id}`;
      return [tool.strict && "strict", tool.inputExamples && "inputExamples"].flatMap((setting) =>
        setting ? `${setting} on the tool ${tool.name}` : [],
      );
    }),
  ];
}

/** The provider options that are not applied. Those on an answer are its own metadata come back, and ask for nothing. */
function unknownOptions({ providerOptions = {}, prompt, tools = [] }: Options): Set<string> {
  const { [PROVIDER]: own = {}, ...others } = providerOptions;
  const parts = prompt.flatMap((message) => (message.role === "user" ? message.content : []));
  const holders = [...prompt, ...parts, ...tools.filter((tool) => tool.type === "function")];
  const names = [
    ...Object.keys(own).flatMap((name) => (isSetting(name) ? [] : `${PROVIDER}.${name}`)),
    ...Object.keys(others),
    ...holders.flatMap((holder) => Object.keys(holder.providerOptions ?? {}).filter((name) => name !== PROVIDER)),
  ];
  return new Set(names.map((name) => `providerOptions.${name}`));
}

function isSetting(name: string): boolean {
  return Object.hasOwn(modelSettings.shape, name);
}
