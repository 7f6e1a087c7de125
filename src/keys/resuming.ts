// Work that this adapter did not add, and finds in the store when it opens or when another closes.

import type { Shared } from "./key.js";

const CLOSED_TOPIC = "closed";

/** Starts the turns that stored entries and decisions ask for, and later those that a closing adapter leaves. */
export async function resumeWaking(shared: Shared): Promise<void> {
  const { store, log } = shared;
  const again = (): void => {
    if (shared.state === "open") wake(shared, []).catch((err) => log("warn", { err }, "the inboxes could not be read"));
  };
  // Where the store is polled, this would read every inbox twice a second.
  if (!store.notices.isPolled) store.notices.on(CLOSED_TOPIC, again);
  await wake(shared, await store.rows("decision"));
}

/** Has the other adapters start the turns that this one, which is closing, will not. */
export function leaveWaking({ store, sharesStore }: Shared): void {
  if (sharesStore) store.notices.send(CLOSED_TOPIC);
}

/** Tells the owners of the keys that have a `"wake"` entry, and of the keys of these rows. */
async function wake(shared: Shared, rows: { key: string }[]): Promise<void> {
  const waking = (await shared.store.scan("inbox")).filter(({ record }) => record.deliver === "wake");
  for (const key of new Set([...waking, ...rows].map(({ key }) => key))) void tellOwner(shared, key);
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
