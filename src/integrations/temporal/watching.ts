// A client hears a key as any other process does: through an adapter on the workers' store. It starts no server.

import { Adapter, type Store, type WatchEntry, type WatchOptions } from "../../index.js";
import { ignore } from "../../waiting.js";
import { releasedEventsAfter } from "./released-events.js";

/** All clients that use one store share one adapter, which is open only while one of them watches. */
const inUse = new WeakMap<Store, { opening: Promise<Adapter>; watchers: number }>();

/** Starts watching a key at once. `ready` resolves once no later turn can be missed. */
export function watchKey(
  store: Store,
  key: string,
  options: WatchOptions,
): { ready: Promise<unknown>; entries: AsyncIterable<WatchEntry> } {
  // Without `keepsHistory`, as it has no home to put a history in.
  const open = (): Promise<Adapter> => Adapter.open({ store: { open: () => store.open() }, lazy: true });
  const shared = inUse.get(store) ?? { opening: open(), watchers: 0 };
  inUse.set(store, shared);
  shared.watchers++;
  let hasLeft = false;
  const leave = (): void => {
    if (!hasLeft && --shared.watchers === 0) {
      inUse.delete(store);
      shared.opening.then((adapter) => adapter.close()).catch(ignore);
    }
    hasLeft = true;
  };
  const watching = shared.opening.then((adapter) => ({ adapter, watcher: adapter.watch(key, options) }));
  watching.then(() => options.signal?.aborted && leave(), leave);
  options.signal?.addEventListener("abort", leave, { once: true });
  async function* entries(): AsyncGenerator<WatchEntry> {
    try {
      yield* await releasedEventsAfter(store, key, options.after);
      yield* (await watching).watcher;
    } finally {
      leave();
    }
  }
  // A store takes calls in order, so it has the watcher once this later call has come back.
  return { ready: watching.then(({ adapter }) => adapter.inbox(key).size()), entries: entries() };
}
