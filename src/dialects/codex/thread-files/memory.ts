import { AdapterError } from "../../../errors.js";
import { linesOf, textsOf } from "./rollout.js";

/**
 * What the model would be sent of a thread, less the instructions and reasoning that belong to its settings. A remote
 * compaction is encrypted for its provider, so another provider gets what was compacted in its place.
 */
export async function memoryOf(path: string, sameProvider: boolean): Promise<Record<string, unknown>[]> {
  const isSealed = ({ type }: Record<string, unknown>): boolean => !sameProvider && String(type).includes("compaction");
  let items: Record<string, unknown>[] = [];
  for await (const { type, payload } of linesOf(path)) {
    const replacement = type === "compacted" && payload?.replacement_history;
    if (type === "response_item" && payload) items.push(payload);
    else if (Array.isArray(replacement) && !replacement.some(isSealed)) items = replacement;
  }
  if (items.some(isSealed)) {
    const message =
      "this conversation holds a summary that only its present provider can read, so it cannot move to another. Keep the provider, or call closeConversation to start afresh";
    throw new AdapterError("Unsupported", message, { code: "encryptedHistory" });
  }
  return items
    .filter((item) => item.type !== "reasoning" && !isSetting(item) && (sameProvider || item.type !== "agent_message"))
    .map(({ id, internal_chat_message_metadata_passthrough, ...item }) =>
      sameProvider ? item : { ...item, encrypted_content: undefined, encrypted_function_args: undefined },
    );
}

function isSetting(item: Record<string, unknown>): boolean {
  if (item.type === "configuration_update") return true;
  if (item.role !== "user") return item.role === "developer" || item.role === "system";
  return textsOf(item.content).some((said) => /^(<environment_context>|# AGENTS\.md instructions for )/.test(said));
}
