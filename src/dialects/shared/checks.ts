// What the dialects that take only text and images refuse.

import type { Parts } from "../../conversations/input.js";
import { AdapterError } from "../../errors.js";

/** Names each part of an input that is neither text nor an image, such as "audio input". */
export function otherThanImages(input: Parts): string[] {
  return input.flatMap((part) => (typeof part === "string" || /image/i.test(part.type) ? [] : `${part.type} input`));
}

/** Refuses an image that the agent would have to download. `agent` is its name in the error. */
export function refuseRemoteImages(input: Parts, agent: string): void {
  if (!input.some((part) => typeof part === "object" && part.type === "image" && !/^data:/i.test(part.url))) return;
  const message = `${agent} takes the \`url\` of an image only as a data: URL. Download the file, and pass it so or as a localImage`;
  throw new AdapterError("InvalidArgument", message);
}
