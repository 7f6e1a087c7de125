import type { Artifact } from "../conversations/events.js";
import { put, remove, trim } from "../store/ledger.js";
import type { JournalEntry } from "../store/records.js";
import type { Change } from "../store/store.js";
import { toJson } from "../tools/results.js";
import type { Core } from "./core.js";

/** The changes that move a call from the open launches to the journal. */
export function closeLaunch(
  core: Core,
  key: string,
  entry: JournalEntry,
  status: JournalEntry["status"],
  artifacts: Artifact[] = [],
): Change[] {
  const ended = {
    ...entry,
    status,
    artifacts: artifacts.length > 0 ? JSON.parse(toJson(artifacts) ?? "[]") : undefined,
  };
  return [
    remove("launch", key, entry.id),
    put("journal", key, entry.id, ended),
    trim("journal", key, core.options.limits.maxJournalEntries),
  ];
}
