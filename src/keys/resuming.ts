// Work that this adapter did not add, and finds in the store when it opens.

import type { Shared } from "./key.js";

/** Starts the turns that entries and decisions asked for before this adapter opened. */
export async function wakeStored(shared: Shared): Promise<void> {
  const { store } = shared;
  const waking = (await store.scan("inbox")).filter(({ record }) => record.deliver === "wake");
  for (const key of new Set([...waking, ...(await store.rows("decision"))].map(({ key }) => key)))
    void tellOwner(shared, key);
}

/** Has a key's owner act on what is new in the store. With no owner, this process becomes it. */
export function tellOwner({ keys, log }: Shared, key: string): Promise<void> {
  return keys
    .use(key, (it) => it.tellOwner())
    .catch((err) => log("debug", { key, err }, "a key's owner could not be told"));
}

/** Takes a key if it is free, which ends or picks up what its last owner left. One that is not has an owner to see to it. */
export function takeOver({ keys, log }: Shared, key: string): Promise<void> {
  return keys
    .use(key, (it) => it.ownership.own().then(() => it.catchUp(false)))
    .catch((err) => log("debug", { key, err }, "a key could not be taken over"));
}
