// A key's events in the store, where a worker writes them and clients read them. They are kept in numbered pages.
// The page being filled is part of the tip, so that writing and polling each touch one small row.

import type { Change, StoreSession, TurnEvent, WatchEntry } from "../../index.js";
import { seal, unseal } from "../../store/envelope.js";
import type { Failure } from "./messages.js";

/** A watcher's entry, as JSON. Its id follows from its place. */
export type StoredEntry = Omit<WatchEntry, "id" | "event"> & {
  event: TurnEvent<unknown> | { type: "failed"; error: Failure };
};

/** The place of one entry. */
export interface Place {
  page: number;
  index: number;
}

/** The newest end of a key's events. */
export interface Tip {
  /** Tells these events from those of a deleted conversation on the same key. */
  log: string;
  /** The oldest page that is kept. */
  first: number;
  /** The page being filled, and what it has so far. */
  page: number;
  entries: StoredEntry[];
  /** The latest turn. */
  turn?: { id: string; start: Place; ended: boolean };
}

const KIND = "events";
const FORMAT = 1;
const TIP = "tip";

/** A key's tip, unless it has had no event. */
export function readTip(session: StoreSession, key: string): Promise<Tip | undefined> {
  return read(session, key, TIP, (tip) => Array.isArray(Object(tip).entries));
}

/** A full page, unless it is no longer kept. */
export function readPage(session: StoreSession, key: string, page: number): Promise<StoredEntry[] | undefined> {
  return read(session, key, String(page), Array.isArray);
}

/** The change that stores a tip. */
export function putTip(key: string, tip: Tip): Change {
  return { op: "put", kind: KIND, key, id: TIP, value: seal(FORMAT, tip) };
}

/** The change that stores a full page, or deletes one. */
export function putPage(key: string, page: number, entries: StoredEntry[] | undefined): Change {
  const row = { kind: KIND, key, id: String(page) };
  return entries ? { op: "put", ...row, value: seal(FORMAT, entries) } : { op: "delete", ...row };
}

async function read<Value>(
  session: StoreSession,
  key: string,
  id: string,
  sound: (value: unknown) => boolean,
): Promise<Value | undefined> {
  const row = await session.get(KIND, key, id);
  return row === undefined ? undefined : unseal<Value>(row, FORMAT, { kind: KIND, key }, sound);
}
