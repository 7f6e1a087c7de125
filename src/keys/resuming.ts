// Work that this adapter did not add, and finds in the store when it opens, or when another closes or dies.

import { put, remove } from "../store/record-store.js";
import type { Change } from "../store/store.js";
import { ignore } from "../waiting.js";
import type { Shared } from "./key.js";

const [CLOSED_TOPIC, WAKER_TOPIC] = ["closed", "waker"];
/** The key of the `waker` rows. */
const WAKERS = "\0wakers";
/** A death sends no notice, so the processes that have a `waker` row are looked at this often. */
const LOOK_MS = 1000;

/** For each adapter that has a `waker` row, the writing of it. */
const enlisted = new WeakMap<Shared, Promise<void>>();

/** Starts the turns that stored entries and decisions ask for, and later those that another adapter leaves. */
export async function resumeWaking(shared: Shared): Promise<void> {
  const { store, log } = shared;
  const again = (): void => {
    if (shared.state === "open") wake(shared, []).catch((err) => log("warn", { err }, "the inboxes could not be read"));
  };
  // Where the store is polled, this would read every inbox twice a second.
  if (!store.notices.isPolled) store.notices.on(CLOSED_TOPIC, again);
  if (shared.sharesStore) watchWakers(shared);
  await wake(shared, await store.rows("decision"));
}

/** This process has an entry to start a turn for. From now on, the others notice if it dies. It never rejects. */
export function enlistAsWaker(shared: Shared): Promise<void> | undefined {
  const { store, mailbox, sharesStore } = shared;
  if (!sharesStore || enlisted.has(shared)) return enlisted.get(shared);
  const enlist = async (): Promise<void> => {
    await mailbox.showLife();
    await writeWakers(shared, [put("waker", WAKERS, mailbox.address, {})]);
    store.notices.send(WAKER_TOPIC);
  };
  enlisted.set(
    shared,
    enlist().catch(() => void enlisted.delete(shared)),
  );
  return enlisted.get(shared);
}

/** This process has lost its sign of life, so the others may delete its `waker` row. The next entry writes it again. */
export function forgetEnlisting(shared: Shared): void {
  enlisted.delete(shared);
}

/** Has the other adapters start the turns that this one, which is closing, will not. */
export async function leaveWaking(shared: Shared): Promise<void> {
  const { store, mailbox, sharesStore } = shared;
  if (sharesStore) store.notices.send(CLOSED_TOPIC);
  // Where the store is polled, the others learn of a close as they do of a death.
  if (enlisted.has(shared) && !store.notices.isPolled)
    await writeWakers(shared, [remove("waker", WAKERS, mailbox.address)]).catch(ignore);
}

/** For as long as other processes have `waker` rows, looks for one that has died, and starts the turns that it left. */
function watchWakers(shared: Shared): void {
  const { store, mailbox, log } = shared;
  let isDue = false;
  const lookSoon = (): void => {
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      isDue = false;
      if (shared.state !== "open") return;
      look().catch((err) => {
        log("debug", { err }, "the other processes could not be looked at");
        lookSoon();
      });
    }, LOOK_MS).unref();
  };
  async function look(): Promise<void> {
    const others = (await store.rows("waker", WAKERS)).filter(({ id }) => id !== mailbox.address);
    if (others.length > 0) lookSoon();
    const dead: Change[] = [];
    for (const { id } of others) if (!(await mailbox.isAlive(id))) dead.push(remove("waker", WAKERS, id));
    if (dead.length === 0) return;
    // This process takes the dead one's place, in case it dies too before it has started those turns.
    await enlistAsWaker(shared);
    await wake(shared, await store.rows("decision"));
    await writeWakers(shared, dead);
  }
  store.notices.on(WAKER_TOPIC, lookSoon);
  lookSoon();
}

function writeWakers({ keys }: Shared, changes: Change[]): Promise<void> {
  return keys.use(WAKERS, ({ records }) => records.write("intent", changes));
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
