// Work that this adapter did not add: an earlier one did, or one that runs beside it.

import type { Log } from "../../log.js";
import type { RecordStore } from "../../store/record-store.js";
import { ignore } from "../../waiting.js";
import type { KeyRegistry } from "../registry.js";

const POLL_MS = 500;

/** Starts the turns that were asked for before this adapter opened. */
export async function wakeStored(store: RecordStore, keys: KeyRegistry, log: Log): Promise<void> {
  const waking = (await store.scan("inbox")).filter(({ record }) => record.deliver === "wake");
  for (const key of new Set(waking.map(({ key }) => key))) void takeOver(keys, key, true, log);
}

/** Finishes the rewinds that were cut off before this adapter opened. */
export async function mendStored(store: RecordStore, keys: KeyRegistry, log: Log): Promise<void> {
  for (const { key } of await store.rows("rewinding")) await takeOver(keys, key, false, log);
}

/** Takes a key if it is free. One that is not has an owner to see to it. */
export function takeOver(keys: KeyRegistry, key: string, wake: boolean, log: Log): Promise<void> {
  return keys
    .use(key, (it) => it.takeOver(wake))
    .catch((err) => log("debug", { key, err }, "a key could not be taken over"));
}

/**
 * An adapter that cannot start a key's turn, because another owns the key, leaves a nudge in the store. This looks
 * for nudges: on our own keys, and with `adopting` on those whose owner has gone. It returns the way to stop.
 */
export function followNudges(store: RecordStore, keys: KeyRegistry, log: Log, adopting: boolean): () => void {
  let looking = false;
  const look = async (): Promise<void> => {
    if (looking) return;
    looking = true;
    const nudged = await store.scan("nudge").catch(() => []);
    const ours = nudged.filter(({ key }) => adopting || keys.peek(key)?.records.owned);
    const answers = ours.map(({ key }) =>
      keys.use(key, async (it) => {
        await it.takeOver(false);
        await it.records.nudgeOwner(false);
        // Again, for what was added just before the nudge went.
        await it.takeOver(true);
      }),
    );
    for (const answer of await Promise.allSettled(answers))
      if (answer.status === "rejected") log("debug", { err: answer.reason }, "a nudge is left for later");
    looking = false;
  };
  const timer = setInterval(look, POLL_MS).unref();
  return () => clearInterval(timer);
}

/** Takes the keys whose turns have lost their host, now and whenever one does. It returns the way to stop. */
export async function followTurns(store: RecordStore, keys: KeyRegistry, log: Log): Promise<() => void> {
  const look = async (): Promise<void> => {
    for (const key of new Set((await store.rows("turn")).map(({ key }) => key)))
      if (!keys.peek(key)?.records.owned) void takeOver(keys, key, false, log);
  };
  await look();
  const timer = setInterval(() => look().catch(ignore), POLL_MS).unref();
  return () => clearInterval(timer);
}
