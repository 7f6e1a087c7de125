// Reads the events that workers stored in format 1, under the kind `events`, for a watcher that was reading them.

import type { Store, TurnEvent, WatchEntry } from "../../index.js";
import { unseal } from "../../store/envelope.js";
import { fromFailure } from "./failures.js";
import type { Failure } from "./messages.js";

/** In this format a message's id, its phase and a withdrawal are beside the event. */
interface Entry {
  turnId: string;
  event: TurnEvent<unknown> | { type: "failed"; error: Failure };
  messageId?: string;
  phase?: "commentary" | "final";
  withdrawn?: string;
}

/** The last page is in the row `tip`, and each earlier one in a row named by its number. */
type Tip = { log: string; page: number; entries: Entry[] };

/** The stored entries that follow the id `after`. There are none if it is not an id of this format. */
export async function releasedEventsAfter(store: Store, key: string, after = ""): Promise<WatchEntry[]> {
  const [, log, firstPage, firstIndex] = /^(.*):(\d+):(\d+)$/.exec(after) ?? [];
  if (log === undefined) return [];
  const session = await store.open();
  const read = async <Value>(id: string): Promise<Value | undefined> => {
    const row = await session.get("events", key, id);
    return row === undefined ? undefined : unseal<Value>(row, 1, { kind: "events", key }, (value) => value != null);
  };
  try {
    const tip = await read<Tip>("tip");
    const found: WatchEntry[] = [];
    for (let page = Number(firstPage); tip?.log === log && page <= tip.page; page++) {
      const entries = page === tip.page ? tip.entries : await read<Entry[]>(String(page));
      // A page that is no longer kept would leave a hole.
      if (!entries) return [];
      const skipped = page === Number(firstPage) ? Number(firstIndex) : 0;
      for (const [index, entry] of entries.entries())
        if (index >= skipped) found.push(...convert(entry, `${log}:${page}:`, index));
    }
    return found;
  } finally {
    await session.close();
  }
}

/** An entry's id names the place after it. */
function convert({ turnId, event, withdrawn, ...label }: Entry, stem: string, index: number): WatchEntry[] {
  const own: WatchEntry = {
    id: `${stem}${index + 1}`,
    turnId,
    event: event.type === "failed" ? { type: "failed", error: fromFailure(event.error) } : { ...event, ...label },
  };
  return withdrawn
    ? [{ id: `${stem}${index}`, turnId, event: { type: "withdrawn", messageId: withdrawn } }, own]
    : [own];
}
