// A key's snapshot in the store. Threads only grow, so their text is kept in pieces, and a turn adds one piece.

import { type Contents, checksum, pack, unpack } from "../../features/snapshots/snapshot.js";
import type { Change, Snapshot, StoreSession } from "../../index.js";
import { seal, unseal } from "../../store/envelope.js";

/** What turns the pieces back into a snapshot. */
interface Index extends Pick<Contents, "dialect" | "conversation"> {
  /** Of each thread's text. */
  lengths: number[];
  /** Of the pieces, joined. */
  sha256: string;
}

const [KIND, ID] = ["snapshot", "history"];
const PIECE = "piece";
/** In format 1 the row is the whole snapshot. In this one it is an `Index`. */
const FORMAT = 2;

/** The key's last snapshot, if it has one. */
export async function readHistory(session: StoreSession, key: string): Promise<Snapshot | undefined> {
  const row = await session.get(KIND, key, ID);
  if (row === undefined) return undefined;
  if (isWhole(row)) return unseal<Snapshot>(row, 1, { kind: KIND, key }, (value) => value != null);
  const pieces = await session.list(PIECE, key);
  const text = pieces
    .map(({ value }) => unseal<string>(value, FORMAT, { kind: PIECE, key }, (piece) => typeof piece === "string"))
    .join("");
  const sha256 = checksum(text);
  const { dialect, conversation, lengths } = unseal<Index>(
    row,
    FORMAT,
    { kind: KIND, key },
    (index) => isIndex(index) && index.sha256 === sha256,
  );
  const threads = lengths.map((_, n) => text.slice(sum(lengths.slice(0, n)), sum(lengths.slice(0, n + 1))));
  // The inbox, the journal and the idempotency keys are in the shared store already.
  return pack({ dialect, conversation, threads, records: [] });
}

/** The changes that make `snapshot` the key's last. */
export async function writeHistory(session: StoreSession, key: string, snapshot: Snapshot): Promise<Change[]> {
  const { dialect, conversation, threads } = unpack(snapshot);
  const text = threads.join("");
  const kept = await lengthStored(session, key, text);
  const index: Index = { dialect, conversation, lengths: threads.map(({ length }) => length), sha256: checksum(text) };
  return [
    { op: "trim", kind: PIECE, key, keep: kept > 0 ? Number.POSITIVE_INFINITY : 0 },
    { op: "put", kind: PIECE, key, id: String(kept), value: seal(FORMAT, text.slice(kept)) },
    { op: "put", kind: KIND, key, id: ID, value: seal(FORMAT, index) },
  ];
}

/** The changes that leave a key with no snapshot. */
export function dropHistory(key: string): Change[] {
  return [
    { op: "delete", kind: KIND, key, id: ID },
    { op: "trim", kind: PIECE, key, keep: 0 },
  ];
}

/** How much of `text` the pieces hold: none, if the history has changed and not only grown. */
async function lengthStored(session: StoreSession, key: string, text: string): Promise<number> {
  const row = await session.get(KIND, key, ID);
  if (row === undefined) return 0;
  try {
    const { lengths, sha256 } = unseal<Index>(row, FORMAT, { kind: KIND, key }, isIndex);
    return checksum(text.slice(0, sum(lengths))) === sha256 ? sum(lengths) : 0;
  } catch {
    // This worker has the true history, so a row that is whole or damaged is replaced.
    return 0;
  }
}

function isWhole(row: string): boolean {
  return row.startsWith("[1,");
}

function isIndex(value: unknown): value is Index {
  return Array.isArray(Object(value).lengths);
}

function sum(numbers: number[]): number {
  return numbers.reduce((total, each) => total + each, 0);
}
