import { Adapter, type AdapterOptions, type ConversationSettings } from "../index.js";
import { type Flags, taskStore } from "./tasks.js";

/** The command line's user is the server's operator. The key for `--base-url` goes over the pipe, so the child needs none. */
export const AS_OPERATOR = { inheritEnv: true, inheritConfig: true, env: { CODEX_HOST_API_KEY: undefined } };

/** The settings that a task's thread is loaded with, apart from its tools. */
export function settingsOf(flags: Flags): ConversationSettings {
  const { folder: cwd, model, sandbox, approvalPolicy, baseUrl, config, budget, checkpoints, isolate } = flags;
  return {
    ...{ cwd, model, sandbox, approvalPolicy, config, budget, checkpoints, isolation: isolate },
    provider: baseUrl ? { baseUrl, apiKey: process.env.CODEX_HOST_API_KEY || undefined } : undefined,
  };
}

/** Runs `work` with an adapter on the tasks' store, which starts no turn. */
export async function withAdapter<Value>(
  work: (adapter: Adapter) => Promise<Value>,
  settings: AdapterOptions = {},
): Promise<Value> {
  const adapter = await Adapter.open({ ...settings, store: taskStore(), ...AS_OPERATOR });
  try {
    return await work(adapter);
  } finally {
    await adapter.close();
  }
}

/** The same for work that only reads the store, or reaches the process that runs a task. */
export function withoutServer<Value>(work: (adapter: Adapter) => Promise<Value>): Promise<Value> {
  return withAdapter(work, { lazy: true });
}
