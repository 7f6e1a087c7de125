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
  if (structuredContent && !texts.some((text) => spells(text, structuredContent)))
    texts.push(toText(structuredContent));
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

/** Servers are meant to repeat structured content as text, and the model need not read it twice. */
function spells(text: string, value: unknown): boolean {
  try {
    return isDeepStrictEqual(JSON.parse(text), value);
  } catch {
    return false;
  }
}
