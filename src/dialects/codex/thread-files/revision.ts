// A thread's tools are fixed by its first line, and its instructions are items of its history. So new ones take a copy
// of the thread without the old. The server gives the model its settings afresh wherever it finds no trace of them.

import { AdapterError } from "../../../errors.js";
import { isFromUser, type RolloutLine, textsOf } from "./rollout.js";
import { exportThread, writeThread } from "./transfer.js";

type Said = Record<string, unknown>;

/** The lines in which the server notes what it has told the model of its settings. */
const SETTINGS_TOLD = ["turn_context", "world_state"];

/** How a copy differs from its thread. */
export interface Revision {
  id: string;
  /** Members of its first line. */
  opening: Record<string, unknown>;
  /** Reasoning and a remote compaction are encrypted for their provider, and no other can read them. */
  sameProvider: boolean;
}

/** Writes a copy of a thread, with all its turns under their ids. */
export async function reviseThread(home: string, path: string, { id, opening, sameProvider }: Revision): Promise<void> {
  const isSealed = ({ type }: Said): boolean => !sameProvider && String(type).includes("compaction");
  const kept = (item: Said): Said[] => {
    if (isSetting(item)) return [];
    if (sameProvider) return [item];
    if (item.type === "reasoning" || item.type === "agent_message") return [];
    return [{ ...item, id: undefined, encrypted_content: undefined, encrypted_function_args: undefined }];
  };
  const revise = (line: RolloutLine): RolloutLine[] => {
    const { type = "", payload = {} } = line;
    if (SETTINGS_TOLD.includes(type)) return [];
    if (type === "session_meta") return [{ ...line, payload: { ...payload, ...opening } }];
    if (type === "response_item" && isSealed(payload)) throw encrypted();
    if (type === "response_item") return kept(payload).map((item) => ({ ...line, payload: item }));
    const { replacement_history: summary, replacement_history_metadata: notes } = payload;
    if (type !== "compacted" || !Array.isArray(summary)) return [line];
    // A compaction repeats the tools, as the server reads no further back.
    const resumed = payload.resume_metadata && {
      ...Object(payload.resume_metadata),
      dynamic_tools: { thread_id: id, tools: opening.dynamic_tools },
    };
    // Without the compaction, the model gets what was compacted.
    if (summary.some(isSealed)) return [];
    const left = Array.isArray(notes) ? notes.filter((_, at) => kept(summary[at] ?? {})[0]) : notes;
    const shorter = { replacement_history: summary.flatMap(kept), replacement_history_metadata: left };
    return [{ ...line, payload: { ...payload, ...shorter, resume_metadata: resumed } }];
  };
  await writeThread(home, id, await exportThread(path, id, revise));
}

function isSetting(item: Said): boolean {
  const opensWith = (words: RegExp): boolean => textsOf(item.content).some((said) => words.test(said));
  if (item.type === "configuration_update" || item.role === "system") return true;
  if (item.role === "developer") return !opensWith(/^<turn_aborted>/);
  // A user may type the same words, which a file from before the server marked its messages cannot tell.
  const isTyped = isFromUser(item) && Object(item.internal_chat_message_metadata_passthrough).content_item_kinds;
  return item.role === "user" && !isTyped && opensWith(/^(<environment_context>|# AGENTS\.md instructions)/);
}

function encrypted(): AdapterError {
  const message =
    "this conversation holds a summary that only its present provider can read, so it cannot move to another. Keep the provider, or call closeConversation to start afresh";
  return new AdapterError("Unsupported", message, { code: "encryptedHistory" });
}
