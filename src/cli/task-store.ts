import { Adapter, type ConversationSettings } from "../index.js";
import { openSession } from "../store/sqlite/session.js";
import type { Store } from "../store/store.js";
import { storePath } from "./store-path.js";

/** The store of the tasks' conversations. `Tasks` has opened its file already, so it is not scanned again. */
export function taskStore(): Store {
  return { open: () => openSession(storePath(), 0) };
}

/** Runs `work` with an adapter on that store, which starts no turn. */
export async function withAdapter<Value>(
  work: (adapter: Adapter) => Promise<Value>,
  settings: ConversationSettings = {},
): Promise<Value> {
  const adapter = await Adapter.open({ ...settings, store: taskStore(), inheritEnv: true });
  try {
    return await work(adapter);
  } finally {
    await adapter.close();
  }
}
