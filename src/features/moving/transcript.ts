// The history of an agent that cannot be relied on for its own is written down here, from the events of its turns.

import type { Progress } from "../../conversations/events.js";
import type { HistoryItem, HistoryTurn } from "../../conversations/history.js";
import type { ImagePart, LateResult, Parts } from "../../conversations/input.js";
import { defined } from "../../defined.js";
import type { Feature } from "../../keys/feature.js";
import type { Key } from "../../keys/key.js";
import { put } from "../../store/record-store.js";
import type { InboxEntry } from "../../store/records.js";
import type { Change } from "../../store/store.js";
import { toJson } from "../../tools/results.js";
import { ignore } from "../../waiting.js";
import { isRecap } from "./recap-notes.js";

/** The turn that each key is running. */
const running = new WeakMap<Key, { turn(): HistoryTurn; answer(result: LateResult): void }>();

/**
 * Stores each turn of a dialect that `needsTranscript`: as it starts, at each piece of work, and as it ends. It lists
 * those, and the ones that a move has stored.
 */
export const transcribing: Feature = {
  turn(key, request) {
    let items: HistoryItem[] | undefined;
    let status: HistoryTurn["status"] = "interrupted";
    let endedAt: number | undefined;
    const turnOf = (): HistoryTurn => {
      const { turnId = "", startedAt } = request.record;
      // A tool's artifacts may hold what JSON cannot.
      return JSON.parse(toJson({ id: turnId, status, items, startedAt, endedAt }) ?? "");
    };
    const changes = (): Change[] =>
      items && request.record.turnId ? [put("past", key.name, request.record.turnId, turnOf())] : [];
    const save = (): Promise<void> | undefined =>
      items && request.record.turnId ? key.records.write("fact", changes()).catch(ignore) : undefined;
    let own: HistoryItem | undefined;
    let opening: readonly InboxEntry[] | undefined;
    return {
      sent() {
        if (!key.server.current.dialect.needsTranscript) return;
        own = request.input.length > 0 ? said(request.input) : undefined;
        items = own ? [own] : [];
      },
      took(entries) {
        opening ??= entries;
      },
      // An entry is written down as it leaves the inbox. One that was in both after a crash would be told twice.
      recorded(entries) {
        const more = entries.filter((entry) => !isRecap(entry));
        if (!items || more.length === 0) return [];
        const goesFirst = own && opening?.some(({ id }) => id === more[0]?.id);
        items.splice(own && goesFirst ? items.indexOf(own) : items.length, 0, ...more.map(toItem));
        return changes();
      },
      named() {
        const answer = ({ callId, success, output }: LateResult): void => {
          const call = items?.find((item) => item.type === "tool" && item.id === callId && item.status === "running");
          if (call && Object.assign(call, { status: success ? "completed" : "failed", output })) void save();
        };
        if (items) running.set(key, { turn: () => ({ ...turnOf(), status: "running" }), answer });
        return save();
      },
      handedOver({ callId: id, name, arguments: given }) {
        if (items?.push({ type: "tool", id, name, status: "running", arguments: given })) void save();
      },
      event(event) {
        if (items && write(items, event)) void save();
      },
      after(_, outcome) {
        status = outcome.status;
        endedAt = Date.now();
        running.delete(key);
        return save()?.then(() => outcome);
      },
    };
  },
  // A call that the host answers itself has no `item` event to end it.
  result: (key, result) => void running.get(key)?.answer(result),
  async earlier(key) {
    const live = running.get(key)?.turn();
    const stored = await key.shared.store.list("past", key.name);
    return live ? [...stored.filter(({ id }) => id !== live.id), live] : stored;
  },
};

function toItem(entry: InboxEntry): HistoryItem {
  if (!entry.result) return said(entry.input);
  const { id } = entry;
  const { note, name, callId, success, output } = entry.result;
  return note
    ? { type: "note", text: output }
    : { type: "tool", id, name, arguments: { resultOfCall: callId }, status: success ? "completed" : "failed", output };
}

function said(input: Parts): HistoryItem {
  const images = input.filter(
    (part): part is ImagePart => typeof part === "object" && /^(localI|i)mage$/.test(part.type),
  );
  const text = input.filter((part) => typeof part === "string").join("\n");
  return { type: "message", role: "user", text, ...(images[0] && { images }) };
}

/** Adds an event to a turn's items. True if it is work, of which a crash must leave a trace. */
function write(items: HistoryItem[], event: Progress): boolean {
  const last = items.at(-1);
  if (event.type === "text") {
    const { delta: text, messageId: id, phase } = event;
    if (last?.type === "message" && last.role === "assistant" && last.id === id) last.text += text;
    else items.push(defined({ type: "message", role: "assistant", text, id, phase }));
  } else if (event.type === "withdrawn") {
    const index = items.findIndex((item) => item.type === "message" && item.id === event.messageId);
    if (index >= 0) items.splice(index, 1);
  } else if (event.type === "item") {
    const index = items.findIndex((item) => item.type === event.item.type && item.id === event.item.id);
    items[index < 0 ? items.length : index] = event.item;
    return index < 0 || event.item.status !== "running";
  }
  return false;
}
