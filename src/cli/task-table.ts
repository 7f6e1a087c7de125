// How tasks are stored, and how they are read.

import { join, resolve } from "node:path";
import envPaths from "env-paths";
import type { Database } from "../store/sqlite/database.js";
import { isPresent } from "../store/sqlite/presence.js";
import type { Component } from "../store/sqlite/schema.js";

/** The command line's tables, in the same file as the conversations. */
export const TASKS: Component = {
  name: "tasks",
  migrations: [
    `CREATE TABLE tasks (
       handle TEXT NOT NULL UNIQUE, workspace TEXT NOT NULL, conversation TEXT NOT NULL,
       prompt TEXT NOT NULL, flags TEXT NOT NULL,
       state TEXT NOT NULL DEFAULT 'open', outcome TEXT, driver TEXT,
       runs INTEGER NOT NULL DEFAULT 0, cancelling INTEGER NOT NULL DEFAULT 0,
       input_tokens INTEGER NOT NULL DEFAULT 0, output_tokens INTEGER NOT NULL DEFAULT 0,
       started_at INTEGER NOT NULL, active_at INTEGER
     );
     CREATE INDEX tasks_by_workspace ON tasks (workspace);
     CREATE INDEX tasks_with_driver ON tasks (conversation) WHERE driver IS NOT NULL;
     CREATE TABLE task_events (position INTEGER PRIMARY KEY, handle TEXT NOT NULL, event TEXT NOT NULL);
     CREATE INDEX task_events_by_task ON task_events (handle);
     CREATE TABLE task_messages (position INTEGER PRIMARY KEY, handle TEXT NOT NULL, text TEXT NOT NULL, stage TEXT NOT NULL);
     CREATE INDEX task_messages_by_task ON task_messages (handle)`,
  ],
};

/** `running` means that a live process holds the task. */
export type State = "resumable" | "running" | "succeeded" | "failed" | "cancelled" | "unknown";

/** A task, as `list` shows it. */
export interface Row {
  handle: string;
  conversation: string;
  prompt: string;
  state: State;
  /** How often it has been sent to the model. */
  runs: number;
  usage: { input_tokens: number; output_tokens: number };
  activeAt: number;
}

type Cells = [string, string, string | null, string, string | null, number, number, number, number];

// Texts are stored as JSON, which keeps a NUL or a lone surrogate whole. A record that is not sound has no state.
const CELLS = `json_array(handle, conversation,
  iif(json_valid(prompt), json(prompt), NULL),
  iif(json_valid(flags) AND json_valid(coalesce(outcome, '{}')), CAST(state AS TEXT), ''),
  CAST(driver AS TEXT), runs + 0, input_tokens + 0, output_tokens + 0, coalesce(active_at, started_at) + 0)`;

/** The file that holds all tasks and their conversations. */
export function storePath(): string {
  return join(resolve(process.env.CODEX_HOST_DATA_DIR || envPaths("codex-host", { suffix: "" }).data), "store.sqlite");
}

/** The tasks of a workspace, or the one with a handle. The most recently active comes first. */
export function rowsOf({ db, file }: Database, column: "workspace" | "handle", value: string): Row[] {
  // One text for all rows is several times quicker to bring out of SQLite than their cells are.
  const { cells } = db.prepare(`SELECT json_group_array(${CELLS}) AS cells FROM tasks WHERE ${column} = ?`).get(value);
  const rows = (JSON.parse(cells) as Cells[]).map((cell): Row => {
    const [handle, conversation, prompt, stored, driver, runs, input_tokens, output_tokens, activeAt] = cell;
    const state = typeof prompt === "string" ? stateOf(stored, driver !== null && isPresent(file, driver)) : "unknown";
    return {
      handle,
      conversation,
      prompt: String(prompt ?? ""),
      state,
      runs,
      usage: { input_tokens, output_tokens },
      activeAt,
    };
  });
  // The sort is stable, so that of two tasks from one millisecond the later comes first.
  return rows.reverse().sort((a, b) => b.activeAt - a.activeAt);
}

/** Whether a task has a history to go on from. */
export function wasDriven({ state, runs }: Row): boolean {
  return state === "running" || (state !== "unknown" && runs > 0);
}

function stateOf(stored: string, held: boolean): State {
  if (stored === "open") return held ? "running" : "resumable";
  return stored === "succeeded" || stored === "failed" || stored === "cancelled" ? stored : "unknown";
}
