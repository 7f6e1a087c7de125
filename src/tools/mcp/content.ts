import { isDeepStrictEqual } from "node:util";
import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/sdk/types.js";
import type { ImagePart } from "../../conversations/input.js";
import { isImage, toText } from "../results.js";

/** Shorter text may be repeated, and can be part of another by chance. */
const LONG = 64;
const OMITTED = "[binary data omitted]";

/** An MCP result as a host tool's value. It throws the text of one that is an error. */
export function toValue({ content = [], structuredContent, isError }: CallToolResult, inCell: boolean): unknown {
  if (inCell && structuredContent && !isError) return structuredContent;
  const parts = content.map(toPart);
  const images = parts.filter(isImage);
  const texts = parts.filter((part) => typeof part === "string");
  // Structured content goes as text: as a value it could pass for an image part, and name one of the host's files.
  const rest =
    structuredContent &&
    withoutRepeats(structuredContent, possibleRepeats(content, texts, structuredContent), content.length === 1);
  if (rest) texts.push(JSON.stringify(rest, withoutBinary(content)));
  const text = content
    .map(bytesOf)
    .reduce<string>(
      (all, bytes) => (typeof bytes === "string" && bytes.length >= LONG ? all.replaceAll(bytes, OMITTED) : all),
      texts.join("\n"),
    );
  if (isError) throw new Error(text || "the MCP tool failed and gave no reason");
  return images.length === 0 ? text : [...(text ? [text] : []), ...images];
}

function toPart(block: ContentBlock): string | ImagePart {
  switch (block.type) {
    case "text":
      return block.text;
    case "image":
    case "audio":
      return binary(block.type, block.mimeType, block.data);
    case "resource": {
      const { resource } = block;
      return "text" in resource ? resource.text : binary(resource.uri, resource.mimeType, resource.blob);
    }
    default:
      return toText(block);
  }
}

function binary(what: string, mimeType = "binary", base64: string): string | ImagePart {
  return /^image\/(png|jpeg|gif|webp)$/.test(mimeType)
    ? { type: "image", url: `data:${mimeType};base64,${base64}` }
    : `[${what} omitted: ${mimeType} cannot be shown]`;
}

/** Every form in which structured content may repeat the blocks: a block, its text, or the JSON in its text. */
function possibleRepeats(content: ContentBlock[], texts: string[], structured: object): unknown[] {
  const parsed = texts.flatMap((text) => {
    try {
      return [JSON.parse(text)];
    } catch {
      return [];
    }
  });
  // Among several members, a number or a flag may match by chance.
  const isWrapper = Object.keys(structured).length === 1;
  return [...content, ...texts, ...parsed.filter((value) => isWrapper || isObject(value))];
}

/**
 * Structured content without what the blocks have said already, or nothing if it only repeats them. Member names stay,
 * as they say what is what, and so do short repeats that tell blocks apart.
 */
function withoutRepeats(value: object, said: unknown[], isOneBlock: boolean): unknown {
  const isSaid = (part: unknown): boolean => said.some((each) => isDeepStrictEqual(each, part));
  const isRepeat = (part: unknown): boolean => {
    if (isSaid(part)) return true;
    const members = isObject(part) ? Object.values(part) : [];
    return (Array.isArray(part) ? members.length > 0 : members.length === 1) && members.every(isRepeat);
  };
  const shorten = (part: unknown): unknown => {
    if (isSaid(part) && (isOneBlock || JSON.stringify(part).length >= LONG)) return "[given above]";
    if (Array.isArray(part)) return part.map(shorten);
    return isObject(part)
      ? Object.fromEntries(Object.entries(part).map(([name, each]) => [name, shorten(each)]))
      : part;
  };
  return isRepeat(value) ? undefined : shorten(value);
}

/** The base64 of something in the shape of a binary block. */
function bytesOf(block: unknown): unknown {
  const { type, data, mimeType, uri, blob, resource } = Object(block);
  return (["image", "audio"].includes(type) && mimeType && data) || (uri && blob) || resource?.blob;
}

/** A JSON replacer that leaves out the blocks' base64, and that of anything else in the shape of a binary block. */
function withoutBinary(content: ContentBlock[]): (this: unknown, name: string, value: unknown) => unknown {
  const shown = new Set(content.map(bytesOf));
  return function (_, value) {
    const isBinary = typeof value === "string" && value !== "" && (shown.has(value) || value === bytesOf(this));
    return isBinary ? OMITTED : value;
  };
}

function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}
