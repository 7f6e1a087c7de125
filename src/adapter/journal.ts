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

/** A key's tool calls, ended or not. */
export async function journal({ ledger }: Core, key: string): Promise<JournalEntry[]> {
  // Open calls are read first: one that ends in between is then found twice, rather than not at all.
  const entries = (await Promise.all([ledger.list("launch", key), ledger.list("journal", key)])).flat();
  const latest = new Map(entries.map((entry) => [entry.id, entry]));
  // A cell ends after the calls that it made, and may start in the same millisecond.
  return [...latest.values()].sort((a, b) => a.startedAt - b.startedAt || Number(!!a.parentId) - Number(!!b.parentId));
}
