// The AI SDK hands a part's provider metadata back with that part in later messages, which tells where it came from.

import type { JSONObject, SharedV3ProviderMetadata } from "@ai-sdk/provider";
import type { MessageLabel } from "../../conversations/events.js";
import { defined } from "../../defined.js";

/** Our name in `providerOptions` and `providerMetadata`. */
export const PROVIDER = "codex-host";

/** The turn that a part came from. It is `alone` if its call had a question and no history. */
export type Source = { turnId: string; alone?: true };

/** What a part of an answer says about itself, as its metadata. */
export function stamped(
  source: Source,
  message?: MessageLabel,
  withdrawn?: true,
): { providerMetadata: SharedV3ProviderMetadata } {
  const stamp = defined({ ...source, messageId: message?.messageId, phase: message?.phase, withdrawn });
  return { providerMetadata: { [PROVIDER]: stamp } };
}

/** The stamp of a part that has come back, unless the caller has dropped it. */
export function stampOf(part: { providerOptions?: Record<string, JSONObject> }): JSONObject {
  return part.providerOptions?.[PROVIDER] ?? {};
}
