import type { LanguageModelV3CallOptions, LanguageModelV3Message, SharedV3Warning } from "@ai-sdk/provider";
import { AdapterError, type Tool, type TurnOptions } from "../../index.js";

/** What holds for each turn of one model. */
export type ModelSettings = Pick<TurnOptions, "model" | "reasoningEffort" | "context">;

/** A message of the conversation itself. */
export type Message = Exclude<LanguageModelV3Message, { role: "system" }>;

/** One request of the AI SDK, in the adapter's terms. */
export interface Call {
  messages: Message[];
  system: string;
  tools: Tool[];
  turnOptions: TurnOptions;
  /** Whether the answer must be JSON, with or without a schema. */
  json: boolean;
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
export function readCall(options: Options, settings: ModelSettings): Call {
  const { prompt, responseFormat, reasoning } = options;
  const messages = prompt.filter((message) => message.role !== "system");
  if (messages.length === 0 || messages.at(-1)?.role === "assistant") {
    throw new AdapterError(
      "InvalidArgument",
      "the server cannot continue an assistant message. End the messages with a user message or with tool results",
    );
  }
  const format = responseFormat?.type === "json" ? responseFormat : undefined;
  return {
    messages,
    system: prompt.flatMap(({ role, content }) => (role === "system" ? content : [])).join("\n\n"),
    tools: (options.tools ?? [])
      .filter((tool) => tool.type === "function")
      .map(({ name, description = "", inputSchema }) => ({ name, description, inputSchema: { ...inputSchema } }))
      // The same tools in another order are no reason for a new thread.
      .sort((a, b) => (a.name < b.name ? -1 : 1)),
    turnOptions: {
      ...settings,
      ...(reasoning && reasoning !== "provider-default" && { reasoningEffort: reasoning }),
      ...(format?.schema && { outputSchema: { ...format.schema } }),
    },
    json: format !== undefined,
    signal: options.abortSignal,
    warnings: unsupported(options).map((feature) => ({ type: "unsupported", feature })),
  };
}

function unsupported(options: Options): string[] {
  const { toolChoice, headers = {}, tools = [] } = options;
  // The AI SDK adds a user agent of its own to every call.
  const hasHeaders = Object.keys(headers).some((header) => header.toLowerCase() !== "user-agent");
  return [
    ...UNSUPPORTED.filter((setting) => options[setting] !== undefined),
    ...(toolChoice && toolChoice.type !== "auto" ? ["toolChoice"] : []),
    ...(hasHeaders ? ["headers"] : []),
    ...tools.flatMap((tool) => {
      if (tool.type === "provider") return `provider tool ${tool.id}`;
      return [tool.strict && "strict", tool.inputExamples && "inputExamples"].flatMap((setting) =>
        setting ? `${setting} on the tool ${tool.name}` : [],
      );
    }),
  ];
}
