// A recap reaches an agent through the inbox, as notes.

import { randomUUID } from "node:crypto";
import type { HistoryTurn } from "../../conversations/history.js";
import { recapOf } from "../../conversations/recap.js";
import { toNote } from "../../keys/inbox/notes.js";
import type { InboxEntry } from "../../store/records.js";

/** How the inbox ids of a recap's notes begin, and those of one that leaves something out. */
const [RECAP, SHORTENED] = ["recap ", "recap shortened "];
/** A note is short enough for any server to pass on whole. It is cut at the end of a line wherever one is near. */
const NOTE = /[\s\S]{1,3000}(?:\n|$)|[\s\S]{1,3000}/gu;

/** The notes that tell an agent these turns. */
export function notesOn(turns: HistoryTurn[]): InboxEntry[] {
  const { text, isShortened } = recapOf(turns);
  return (text.match(NOTE) ?? []).map((part) => toNote((isShortened ? SHORTENED : RECAP) + randomUUID(), part, "next"));
}

/** The host may give its own entries any id, but none of them is a result. */
export function isRecap({ id, result }: InboxEntry): boolean {
  return result !== undefined && id.startsWith(RECAP);
}

/** Whether an entry is part of a recap that leaves something out. */
export function isOfShortenedRecap(entry: InboxEntry): boolean {
  return isRecap(entry) && entry.id.startsWith(SHORTENED);
}
