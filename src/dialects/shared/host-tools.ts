// The host's tools, for an agent that takes them as an MCP server.

import type { ToolAnswer } from "../../conversations/input.js";
import { READ_RESULT } from "../../tools/read-result.js";
import type { ThreadSettings } from "../contract/settings.js";
import { imageSource } from "./outgoing.js";

/** The name of that server. */
export const HOST_SERVER = "host";

/** How many bytes of a result the model is given at once. The agent would move a much longer one to a file. */
export const OUTPUT_LIMIT = 40_000;

/** Stands for no timeout on a call or a hook: about 23 days, which is nearly the most that an agent's timers can count. */
export const NO_TIMEOUT_MS = 2_000_000_000;

/** Whether the model gets `READ_RESULT` beside the host's tools. */
export function offersReader({ tools }: ThreadSettings): boolean {
  return tools.length > 0 && !tools.some(({ name }) => name === READ_RESULT.name);
}

/** The tools that the server lists. One schema with no `type` would make an agent drop the whole list. */
export function offeredTools(settings: ThreadSettings): ThreadSettings["tools"] {
  return [...settings.tools, ...(offersReader(settings) ? [READ_RESULT] : [])].map(
    ({ name, description, inputSchema }) => ({
      name,
      description,
      inputSchema: { ...Object(inputSchema), type: "object" },
    }),
  );
}

/** A tool's answer as the result of its call. */
export function toCallResult({ success, output, images = [] }: ToolAnswer): object {
  const pictures = images.map((url) => {
    const source = imageSource(url);
    return source
      ? { type: "image", data: source.data, mimeType: source.media_type }
      : { type: "text", text: "[an image was left out, as it is not a data: URL]" };
  });
  return { content: [{ type: "text", text: output }, ...pictures], isError: !success };
}
