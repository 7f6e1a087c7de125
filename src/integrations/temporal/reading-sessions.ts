// Clients only read, so all that use one store share one session, which is open only while one of them needs it.

import { type AdapterError, asAdapterError } from "../../errors.js";
import type { Store, StoreSession } from "../../index.js";
import { ignore } from "../../waiting.js";

/** One reader's use of the shared session. */
interface Loan {
  opening: Promise<StoreSession>;
  /** Has later readers open another session, and gives the error to throw. */
  fail(error: unknown): AdapterError;
  giveBack(): void;
}

const inUse = new WeakMap<Store, { opening: Promise<StoreSession>; readers: number }>();

/** The store's shared session, opened if need be. */
export function borrow(store: Store): Loan {
  const shared = inUse.get(store) ?? { opening: (async () => store.open())(), readers: 0 };
  inUse.set(store, shared);
  shared.readers++;
  const retire = (): boolean => inUse.get(store) === shared && inUse.delete(store);
  return {
    opening: shared.opening,
    fail(error) {
      retire();
      return asAdapterError(error, "Store", "the store could not be read");
    },
    giveBack() {
      if (--shared.readers > 0) return;
      retire();
      shared.opening.then((session) => session.close()).catch(ignore);
    },
  };
}
