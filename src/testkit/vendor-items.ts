// What the translations of vendors' APIs have in common.

import type { InputItem } from "./model-request.js";

/** A message of the Responses API, with one text or one image. */
export function said(role: string | undefined, part: string | { url: string }): InputItem {
  const content =
    typeof part === "string"
      ? { type: role === "assistant" ? "output_text" : "input_text", text: part }
      : { type: "input_image", image_url: part.url };
  return { type: "message", role, content: [content] };
}

/** A server-sent event with no name. */
export function sse(data: object): string {
  return `data: ${JSON.stringify(data)}\n\n`;
}

/** Converts between the host's name for a tool and the one that an agent offers it under, which has a `prefix`. */
export function hostNames(prefix: string): {
  plain(name: string): string;
  offered(name: string, declared: { name: string }[]): string;
} {
  return {
    plain: (name) => (name.startsWith(prefix) ? name.slice(prefix.length) : name),
    offered: (name, declared) => (declared.some((tool) => tool.name === prefix + name) ? prefix + name : name),
  };
}
