// A server's history lacks some of what a user saw: the text of an answer that was stopped, and work that was declined,
// which it leaves out or calls failed. These items are kept in the store, and `history` puts them in their places.

import type { Item } from "../../conversations/events.js";
import type { HistoryItem, HistoryTurn } from "../../conversations/history.js";
import { defined } from "../../defined.js";
import type { Feature } from "../../keys/feature.js";
import type { Key } from "../../keys/key.js";
import type { RunningTurn } from "../../keys/turn/running-turn.js";
import { put, remove, trim } from "../../store/record-store.js";
import type { Unrecorded } from "../../store/records.js";
import { ignore } from "../../waiting.js";

/** How many such items a key keeps. The oldest go first. */
const MOST_ITEMS = 1000;

/** Keeps stopped answers and declined work for `history`. A turn that has neither stores nothing. */
export const unrecorded: Feature = {
  turn: (key, request) => ({
    event(event) {
      if (event.type === "item" && event.item.status === "declined" && request.running)
        keepDeclined(key, request.running.id, event.item);
    },
    after(turn, { status }) {
      const item = status === "completed" ? undefined : shownIn(turn).at(-1);
      if (item?.type === "message") keep(key, { turnId: turn.id, item: { ...item, partial: true } });
      return undefined;
    },
  }),

  declined: keepDeclined,

  async history({ name, records, shared }, turns) {
    await records.flush()?.catch(ignore);
    const kept = await shared.store.scan("unrecorded", name);
    return turns.map((turn) => kept.reduce((sofar, { record }) => withItem(sofar, record), turn));
  },

  async forked({ name, shared }, fork) {
    const kept = await shared.store.scan("unrecorded", name);
    return kept.map(({ id, record }) => put("unrecorded", fork.name, id, record));
  },

  async rewound({ name, shared }, turnIds) {
    const kept = await shared.store.scan("unrecorded", name);
    return kept.flatMap(({ id, record }) => (turnIds.includes(record.turnId) ? remove("unrecorded", name, id) : []));
  },

  discard: ({ name }) => [trim("unrecorded", name, 0)],
};

function keepDeclined(key: Key, turnId: string, item: Item): void {
  const turn = key.runner.active?.running;
  const before = turn?.id === turnId ? shownIn(turn).flatMap(({ id }) => (id && id !== item.id ? id : [])) : undefined;
  keep(key, { turnId, item, after: before?.slice(-10) });
}

function keep({ name, records }: Key, record: Unrecorded): void {
  const added = put("unrecorded", name, `${record.turnId} ${record.item.id}`, record);
  // If this fails, it is written later.
  records.write("fact", [added, trim("unrecorded", name, MOST_ITEMS)]).catch(ignore);
}

/** The messages and the work that a turn's events have shown, in the order in which they began. */
function shownIn({ stream: { log } }: RunningTurn): Unrecorded["item"][] {
  const items = new Map<string | undefined, Unrecorded["item"]>();
  for (const { event, more } of log.runsFrom({ span: log.first, offset: 0 })) {
    if (event.type === "item") items.set(event.item.id, event.item);
    if (event.type === "withdrawn") items.delete(event.messageId);
    // Text with no id could not be told from what the server has recorded.
    if (event.type !== "text" || event.messageId === undefined) continue;
    const { messageId: id, phase, delta } = event;
    const known = items.get(id);
    const text = (known?.type === "message" ? known.text : "") + delta + more.join("");
    items.set(id, defined({ type: "message", role: "assistant", id, phase, text }));
  }
  return [...items.values()];
}

function withItem(turn: HistoryTurn, { turnId, item, after }: Unrecorded): HistoryTurn {
  if (turn.id !== turnId) return turn;
  const { items } = turn;
  const index = items.findIndex((other) => idOf(other) === item.id);
  const recorded = items[index];
  if (!recorded) return { ...turn, items: items.toSpliced(placeAfter(items, after), 0, item) };
  if (item.type === "message" || !("status" in recorded)) return turn;
  return { ...turn, items: items.with(index, { ...recorded, status: item.status }) };
}

/** The place behind the items with these ids, the turn's input and earlier declined work. With no ids, it is the end. */
function placeAfter(items: HistoryItem[], ids: string[] | undefined): number {
  if (!ids) return items.length;
  const start = items.findLastIndex((item) => ids.includes(idOf(item) ?? "")) + 1;
  const isEarlier = (item: HistoryItem): boolean =>
    "status" in item ? item.status === "declined" : start === 0 && (item.type === "note" || item.role === "user");
  const next = items.findIndex((item, index) => index >= start && !isEarlier(item));
  return next < 0 ? items.length : next;
}

function idOf(item: HistoryItem): string | undefined {
  return item.type === "note" ? undefined : item.id;
}
