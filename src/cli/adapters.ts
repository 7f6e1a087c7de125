// The adapters that commands open on the tasks' store.

import { Adapter, type AdapterOptions } from "../index.js";
import type { Flags } from "./task.js";
import { taskStore } from "./tasks.js";

/**
 * The command line's user is the server's operator, whose set-up only codex can take. The key for `--base-url` goes
 * over the pipe, so the child needs none.
 */
export function asOperator({ dialect = "codex" }: Pick<AdapterOptions, "dialect">): AdapterOptions {
  return { dialect, inheritEnv: true, inheritConfig: dialect === "codex", env: { CODEX_HOST_API_KEY: undefined } };
}

/** The settings that a task's thread is loaded with, apart from its tools. */
export function settingsOf(flags: Flags): AdapterOptions {
  const { dialect, folder: cwd, model, sandbox, approvalPolicy, baseUrl, config, budget, checkpoints, isolate } = flags;
  return {
    dialect,
    cwd,
    model,
    sandbox,
    approvalPolicy,
    config,
    budget,
    checkpoints,
    isolation: isolate,
    provider: baseUrl ? { baseUrl, apiKey: process.env.CODEX_HOST_API_KEY || undefined } : undefined,
  };
}

/** Runs `work` with an adapter on the tasks' store, which starts no turn. */
export async function withAdapter<Value>(
  work: (adapter: Adapter) => Promise<Value>,
  settings: AdapterOptions = {},
): Promise<Value> {
  const adapter = await Adapter.open({ ...settings, store: taskStore(), ...asOperator(settings) });
  try {
    return await work(adapter);
  } finally {
    await adapter.close();
  }
}

/** Runs `work` with an adapter that starts no server: to read the store, or to reach the process that runs a task. */
export function withoutServer<Value>(work: (adapter: Adapter) => Promise<Value>): Promise<Value> {
  return withAdapter(work, { lazy: true });
}
