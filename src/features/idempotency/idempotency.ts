// A repeat of an idempotency key gets what came of the first turn, and runs nothing.

import { setTimeout as sleep } from "node:timers/promises";
import { type AdapterError, unlessMissing } from "../../errors.js";
import type { KeyRecords } from "../../keys/records.js";
import type { KeyRunner } from "../../keys/runner.js";
import { type KeyThread, type Loaded, ownThreads } from "../../keys/thread.js";
import type { SettingsSource } from "../../settings/settings.js";
import type { RecordStore } from "../../store/record-store.js";
import type { Remembered, TurnRecord } from "../../store/records.js";
import { unlessAborted } from "../../waiting.js";

const POLL_MS = 100;

/**
 * Takes the key, and gives what came of the first turn with this idempotency key. It gives nothing if there was
 * none, or if that did nothing that must not be repeated. While another process is running it, this waits.
 */
export async function recall(
  { runner, records, thread }: { runner: KeyRunner; records: KeyRecords; thread: KeyThread },
  { store, settings }: { store: RecordStore; settings: SettingsSource },
  idempotencyKey: string,
  signal: AbortSignal,
): Promise<Remembered | undefined> {
  const { key } = records;
  for (;;) {
    const refusal = await records.own().catch((error: AdapterError) => error);
    if (refusal && refusal.kind !== "Busy") throw refusal;
    // Taking the key may have picked up the first turn.
    if (runner.active?.record.idempotencyKey === idempotencyKey) await unlessAborted(runner.turnOver(), signal);
    // In this order, because a turn's record goes as its result is remembered.
    const running = refusal ? await store.list("turn", key) : [];
    const remembered = await store.get("receipt", key, idempotencyKey);
    if (remembered && !("cutOff" in remembered)) return remembered;
    if (!refusal) {
      const { conversation } = records;
      if (!remembered) return undefined;
      const { cutOff } = remembered;
      const named = cutOff.turnId !== undefined && conversation;
      const found = named && (await lookUp(await thread.reopen(await settings(key)), ownThreads(conversation), cutOff));
      return found || (cutOff.toolStarted ? remembered : undefined);
    }
    if (!running.some((turn) => turn.idempotencyKey === idempotencyKey)) throw refusal;
    await unlessAborted(sleep(POLL_MS), signal);
  }
}

/** The server may have finished a turn that was cut off, or begun a command, without our hearing of it. */
async function lookUp(
  { session, thread, settings }: Loaded,
  threads: string[],
  cutOff: TurnRecord,
): Promise<Remembered | undefined> {
  const { turnId = "" } = cutOff;
  // Another turn may have migrated the key since.
  for (const threadId of threads) {
    const page = await session.client
      .history?.(threadId, { limit: 20, order: "newest" }, thread.memo)
      .catch(unlessMissing);
    const { status, items = [] } = page?.turns.find(({ id }) => id === turnId) ?? {};
    if (status === "completed") {
      const texts = items.flatMap((item) => (item.type === "message" && item.role === "assistant" ? item.text : []));
      return { outcome: { status, summary: { text: texts.at(-1) ?? "", threadId, turnId } } };
    }
    // The host's own calls are journalled before they start, so `toolStarted` has the last word on those.
    const unjournalled = items.filter((item) => item.type !== "tool" || !settings.toolbox.has(item.name));
    if (unjournalled.some(({ type }) => type !== "message" && type !== "webSearch")) return { cutOff };
  }
}
