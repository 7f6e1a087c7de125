// The parts of the AI SDK's messages, as the text and images that the server takes.

import type { LanguageModelV3ToolResultOutput, LanguageModelV3ToolResultPart, SharedV3Warning } from "@ai-sdk/provider";
import type { ImagePart } from "../../index.js";
import type { Message } from "./call.js";
import { stampOf } from "./stamps.js";

/** Text or an image. */
export type Piece = string | ImagePart;

type Attachment = { type: string; mediaType?: string; data?: unknown; url?: string };

/** What a message says. Tool calls and results become labelled text, and reasoning and withdrawn text are left out. */
export function piecesOf({ content }: Message, warnings: SharedV3Warning[]): Piece[] {
  return content.flatMap((part): Piece[] => {
    if (part.type === "text") return stampOf(part).withdrawn ? [] : [part.text];
    if (part.type === "file") return [toImage(part, warnings)];
    if (part.type === "tool-call") return [`[Call ${part.toolCallId}: ${part.toolName} ${JSON.stringify(part.input)}]`];
    if (part.type !== "tool-result") return [];
    const { success, output, images } = answerOf(part.output, warnings);
    return [`[${success ? "Result" : "Failure"} of call ${part.toolCallId} to ${part.toolName}]\n${output}`, ...images];
  });
}

/** The tool results that some messages end with. */
export function closingResults(messages: Message[]): LanguageModelV3ToolResultPart[] {
  return messages
    .slice(messages.findLastIndex(({ role }) => role !== "tool") + 1)
    .flatMap(({ content }) => content.filter((part) => part.type === "tool-result"));
}

/** A tool's result, as `respond` takes it, and the images that it cannot take. */
export function answerOf(
  result: LanguageModelV3ToolResultOutput,
  warnings: SharedV3Warning[],
): { success: boolean; output: string; images: ImagePart[] } {
  switch (result.type) {
    case "text":
    case "error-text":
      return { success: result.type === "text", output: result.value, images: [] };
    case "json":
    case "error-json":
      return { success: result.type === "json", output: JSON.stringify(result.value ?? null), images: [] };
    case "execution-denied":
      return { success: false, output: `the call was denied${result.reason ? `: ${result.reason}` : ""}`, images: [] };
    case "content": {
      const pieces = result.value.map((part) => (part.type === "text" ? part.text : toImage(part, warnings)));
      const output = pieces.filter((piece) => typeof piece === "string").join("\n");
      return { success: true, output, images: pieces.filter((piece) => typeof piece !== "string") };
    }
  }
}

/** An inline image, or else a note that tells the model of the gap. */
function toImage({ type, mediaType, data, url }: Attachment, warnings: SharedV3Warning[]): Piece {
  if (url?.startsWith("data:image/")) return { type: "image", url };
  const base64 = data instanceof Uint8Array ? Buffer.from(data).toString("base64") : data;
  if (typeof base64 === "string" && /^image\/(png|jpe?g|gif|webp)$/.test(mediaType ?? ""))
    return { type: "image", url: `data:${mediaType};base64,${base64}` };
  const feature = `${mediaType ?? type} content`;
  warnings.push({ type: "unsupported", feature, details: "Only inline PNG, JPEG, GIF and WebP images are sent." });
  return `[${feature} was left out]`;
}
