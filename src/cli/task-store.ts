import { Adapter, type ConversationSettings } from "../index.js";
import { openSession } from "../store/sqlite/session.js";
import type { Store } from "../store/store.js";
import { storePath } from "./store-path.js";
import type { Flags } from "./tasks.js";

/** The command line's user is the server's operator. The key for `--base-url` goes over the pipe, so the child needs none. */
export const AS_OPERATOR = { inheritEnv: true, inheritConfig: true, env: { CODEX_HOST_API_KEY: undefined } };

/** The store of the tasks' conversations. `Tasks` has opened its file already, so it is not scanned again. */
export function taskStore(): Store {
  return { path: storePath(), open: () => openSession(storePath(), 0) };
}

/** The settings that a task's thread is loaded with, apart from its tools. */
export function settingsOf(flags: Flags): ConversationSettings {
  const { folder: cwd, model, sandbox, approvalPolicy, baseUrl, config, budget, checkpoints, isolate } = flags;
  return {
    ...{ cwd, model, sandbox, approvalPolicy, config, budget, checkpoints, isolation: isolate },
    provider: baseUrl ? { baseUrl, apiKey: process.env.CODEX_HOST_API_KEY || undefined } : undefined,
    onSettingsChange: "migrate",
  };
}

/** Runs `work` with an adapter on that store, which starts no turn. */
export async function withAdapter<Value>(
  work: (adapter: Adapter) => Promise<Value>,
  settings: ConversationSettings = {},
): Promise<Value> {
  const adapter = await Adapter.open({ ...settings, store: taskStore(), ...AS_OPERATOR });
  try {
    return await work(adapter);
  } finally {
    await adapter.close();
  }
}
