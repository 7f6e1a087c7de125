// The parts of the AI SDK's messages, as the text, images and audio that the server takes.

import type { LanguageModelV3ToolResultOutput, LanguageModelV3ToolResultPart } from "@ai-sdk/provider";
import type { Message } from "./call.js";
import { type Attachment, type Piece, pieceOf } from "./files.js";
import { stampOf } from "./stamps.js";

/** What a message says. Tool calls and results become labelled text, and reasoning and withdrawn text are left out. */
export function piecesOf({ content }: Message): Piece[] {
  return content.flatMap((part): Piece[] => {
    if (part.type === "text") return stampOf(part).withdrawn ? [] : [part.text];
    if (part.type === "file") return [orNote(part)];
    if (part.type === "tool-call") return [`[Call ${part.toolCallId}: ${part.toolName} ${JSON.stringify(part.input)}]`];
    if (part.type !== "tool-result") return [];
    const { success, output, images } = answerOf(part.output);
    return [`[${success ? "Result" : "Failure"} of call ${part.toolCallId} to ${part.toolName}]\n${output}`, ...images];
  });
}

/** The tool results that some messages end with. */
export function closingResults(messages: Message[]): LanguageModelV3ToolResultPart[] {
  return messages
    .slice(messages.findLastIndex(({ role }) => role !== "tool") + 1)
    .flatMap(({ content }) => content.filter((part) => part.type === "tool-result"));
}

/** A tool's result, as `respond` takes it, and the images and audio that it cannot take. */
export function answerOf(result: LanguageModelV3ToolResultOutput): {
  success: boolean;
  output: string;
  images: Exclude<Piece, string>[];
} {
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
      const pieces = result.value.map((part) => (part.type === "text" ? part.text : orNote(part)));
      const output = pieces.filter((piece) => typeof piece === "string").join("\n");
      return { success: true, output, images: pieces.filter((piece) => typeof piece !== "string") };
    }
  }
}

/** `checkFiles` keeps the note from being sent. It is what earlier releases sent, so their turns are known by it. */
function orNote(file: Attachment): Piece {
  return pieceOf(file) ?? `[${file.mediaType ?? file.type} content was left out]`;
}
