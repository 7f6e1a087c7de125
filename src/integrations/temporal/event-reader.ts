import { setTimeout as sleep } from "node:timers/promises";
import type { StoreSession, WatchEntry } from "../../index.js";
import { ignore } from "../../waiting.js";
import { type Place, readPage, readTip, type StoredEntry, type Tip } from "./event-pages.js";
import { fromFailure } from "./failures.js";

/** How long a watcher waits before it asks the store again, during a turn and between turns. */
const [BUSY_MS, IDLE_MS] = [50, 250];

/** The next entry that a watcher wants. `log` is unknown until the key has had an event. */
export interface Cursor extends Place {
  log?: string;
  /** Set while the watcher has yet to hear that it missed something. */
  missed?: boolean;
}

/** Where a new watcher begins: after an id if that is still known, or else at the start of the running turn. */
export async function locate(session: StoreSession, key: string, after: string | undefined): Promise<Cursor> {
  const tip = await readTip(session, key);
  const [, log, page, index] = /^(.*):(\d+):(\d+)$/.exec(after ?? "") ?? [];
  const given = { log, page: Number(page), index: Number(index) };
  if (tip && log === tip.log) {
    const entries = await entriesOf(session, key, tip, given.page);
    if (entries && given.index <= entries.length) return given;
  }
  const missed = after !== undefined;
  if (!tip) return { page: 0, index: 0, missed };
  const end = { page: tip.page, index: tip.entries.length };
  return { log: tip.log, ...(tip.turn?.ended === false ? tip.turn.start : end), missed };
}

/** A key's entries from `start` on, until the signal aborts. */
export async function* follow(
  session: StoreSession,
  key: string,
  start: Cursor,
  signal: AbortSignal | undefined,
): AsyncGenerator<WatchEntry> {
  let at = start;
  while (!signal?.aborted) {
    const tip = await readTip(session, key);
    // The first turn of a key, or the first since it was deleted.
    if (tip && tip.log !== at.log) at = { log: tip.log, page: 0, index: 0, missed: at.missed };
    if (tip && at.page < tip.first) at = { log: tip.log, page: tip.first, index: 0, missed: true };
    if (at.missed) {
      at.missed = false;
      yield { id: idOf(at), turnId: tip?.turn?.id ?? "", event: { type: "gap" } };
    }
    while (tip && !at.missed && !signal?.aborted) {
      const entries = await entriesOf(session, key, tip, at.page);
      for (const entry of entries?.slice(at.index) ?? []) {
        if (signal?.aborted) return;
        at.index++;
        yield revive(entry, idOf(at));
      }
      if (at.page >= tip.page) break;
      at = { log: at.log, page: at.page + 1, index: 0, missed: !entries };
    }
    if (!at.missed) await sleep(tip?.turn?.ended === false ? BUSY_MS : IDLE_MS, undefined, { signal }).catch(ignore);
  }
}

async function entriesOf(
  session: StoreSession,
  key: string,
  tip: Tip,
  page: number,
): Promise<StoredEntry[] | undefined> {
  return page === tip.page ? tip.entries : readPage(session, key, page);
}

/** An entry's id names the place after it. */
function idOf({ log = "", page, index }: Cursor): string {
  return `${log}:${page}:${index}`;
}

function revive({ event, ...rest }: StoredEntry, id: string): WatchEntry {
  return { id, ...rest, event: event.type === "failed" ? { type: "failed", error: fromFailure(event.error) } : event };
}
