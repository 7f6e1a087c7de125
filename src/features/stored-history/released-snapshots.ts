// Reads what the Temporal workers of earlier releases stored under the kinds `snapshot` and `piece`.

import type { Input } from "../../conversations/input.js";
import type { Key } from "../../keys/key.js";
import { allThreads } from "../../keys/thread.js";
import { unseal } from "../../store/envelope.js";
import { decode } from "../../store/record-store.js";
import type { ConversationRecord, InboxEntry } from "../../store/records.js";
import { checksum, type Snapshot, unpack } from "../snapshots/snapshot.js";
import { saidIn } from "./recap.js";
import type { Past } from "./restoring.js";

/** In format 2 the row `history` is this, and the threads' text is in the pieces. In format 1 it is a whole snapshot. */
type Index = { conversation: ConversationRecord; lengths: number[]; sha256: string };
type Head = { unsaved?: { id: string; input: Input; startedAt: number } };

/** A key's last snapshot and what was sent since, if it has been on such a worker. */
export async function readReleased({ name: key, shared }: Key, now: ConversationRecord): Promise<Past | undefined> {
  const rows = new Map((await shared.store.rows("snapshot", key)).map(({ id, value }) => [id, value]));
  const read = <Value>(text: string, format = 1, sound = (value: unknown): boolean => value != null): Value =>
    unseal(text, format, { kind: "snapshot", key }, sound);
  const [head, history] = [rows.get("head"), rows.get("history")];
  if (head === undefined) return undefined;

  let [record, texts]: [ConversationRecord, string[]] = [now, []];
  if (history?.startsWith("[1,")) ({ conversation: record, threads: texts } = unpack(read<Snapshot>(history)));
  else if (history) {
    const all = (await shared.store.rows("piece", key)).map(({ value }) => read<string>(value, 2)).join("");
    const { conversation, lengths } = read<Index>(history, 2, (index) => Object(index).sha256 === checksum(all));
    const endOf = (count: number): number => lengths.slice(0, count).reduce((sum, length) => sum + length, 0);
    [record, texts] = [conversation, lengths.map((_, index) => all.slice(endOf(index), endOf(index + 1)))];
  }
  const ids = allThreads(record).slice(-texts.length);
  const { unsaved } = read<Head>(head);
  const entries: InboxEntry[] = [];
  for (const [id, value] of rows) if (id.startsWith("inbox/")) entries.push(decode("inbox", key, read(value)));
  return {
    record,
    threads: texts.map((text, index) => ({ id: ids[index] ?? "", text })),
    deliveries: [],
    entries,
    turns: unsaved ? [{ said: saidIn(unsaved.input), startedAt: unsaved.startedAt, idempotencyKey: unsaved.id }] : [],
  };
}
