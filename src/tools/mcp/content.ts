import { isDeepStrictEqual } from "node:util";
import type { CallToolResult, ContentBlock } from "@modelcontextprotocol/sdk/types.js";
import type { ImagePart } from "../../conversations/input.js";
import { isImage, toText } from "../results.js";

/** An MCP result as a host tool's value. It throws the text of one that is an error. */
export function toValue({ content = [], structuredContent, isError }: CallToolResult, inCell: boolean): unknown {
  if (inCell && structuredContent && !isError) return structuredContent;
  const parts = content.map(toPart);
  const images = parts.filter(isImage);
  const texts = parts.filter((part) => typeof part === "string");
  // Structured content goes as text: as a value it could pass for an image part, and name one of the host's files.
  const rest = structuredContent && unsaid(structuredContent, sayings(content, texts, structuredContent));
  if (rest) texts.push(JSON.stringify(rest, withoutBinary(content)));
  const text = texts.join("\n");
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
function sayings(content: ContentBlock[], texts: string[], structured: object): unknown[] {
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

/** What is left of a value without the members that the model has read in the blocks. */
function unsaid(value: unknown, said: unknown[]): unknown {
  const isSaid = (part: unknown): boolean => said.some((each) => isDeepStrictEqual(each, part));
  if (isSaid(value)) return undefined;
  if (!isObject(value) || Object.keys(value).length === 0) return value;
  if (Array.isArray(value)) return value.every(isSaid) ? undefined : value;
  const members = Object.entries(value).map(([name, member]) => [name, unsaid(member, said)]);
  return members.some(([, member]) => member !== undefined) ? Object.fromEntries(members) : undefined;
}

/** A JSON replacer that leaves out the blocks' base64, and that of anything else in the shape of a binary block. */
function withoutBinary(content: ContentBlock[]): (this: unknown, name: string, value: unknown) => unknown {
  const bytesOf = (block: unknown): unknown => {
    const { type, data, mimeType, uri, blob, resource } = Object(block);
    return (["image", "audio"].includes(type) && mimeType && data) || (uri && blob) || resource?.blob;
  };
  const shown = new Set(content.map(bytesOf));
  return function (_, value) {
    const isBinary = typeof value === "string" && value !== "" && (shown.has(value) || value === bytesOf(this));
    return isBinary ? "[binary data omitted]" : value;
  };
}

function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}
