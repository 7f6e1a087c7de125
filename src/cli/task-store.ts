import { openSession } from "../store/sqlite/session.js";
import type { Store } from "../store/store.js";
import { storePath } from "./store-path.js";

/** The store of the tasks' conversations. `Tasks` has opened its file already, so it is not scanned again. */
export function taskStore(): Store {
  return { open: () => openSession(storePath(), 0) };
}
