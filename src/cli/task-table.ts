// How tasks are stored, and how they are read.

import { type Component, claimsIn, type Database } from "../store/sqlite/index.js";

/**
 * The command line's tables, in the same file as the conversations. Texts are stored as JSON, which keeps a NUL or a
 * lone surrogate whole. SQLite judges a record's `standing` at every write, whoever makes it, so readers need not.
 * `task_messages` has what people `send` to a task. Nothing reads the column `driver` or messages at the stage `asking`.
 */
export const TASKS: Component = {
  name: "tasks",
  migrations: [
    `CREATE TABLE tasks (
       handle TEXT NOT NULL UNIQUE, workspace TEXT NOT NULL, conversation TEXT NOT NULL,
       prompt TEXT NOT NULL, title TEXT NOT NULL DEFAULT '', flags TEXT NOT NULL,
       state TEXT NOT NULL DEFAULT 'open', outcome TEXT, driver TEXT,
       runs INTEGER NOT NULL DEFAULT 0, cancelling INTEGER NOT NULL DEFAULT 0,
       input_tokens INTEGER NOT NULL DEFAULT 0, output_tokens INTEGER NOT NULL DEFAULT 0,
       started_at INTEGER NOT NULL, active_at INTEGER,
       activity INTEGER AS (coalesce(active_at, started_at) + 0) STORED,
       standing TEXT AS (CASE
         WHEN NOT (json_valid(prompt) AND json_valid(flags)) THEN 'unknown'
         WHEN json_type(prompt) <> 'text' OR json(prompt) <> prompt THEN 'unknown'
         WHEN typeof(flags) <> 'text' OR json_type(flags, '$.folder') IS NOT 'text' THEN 'unknown'
         WHEN state = 'open' THEN 'resumable'
         WHEN state IN ('succeeded', 'failed', 'cancelled') AND json_valid(outcome) AND outcome ->> '$.state' = state
           THEN state
         ELSE 'unknown'
       END) STORED
     );
     CREATE INDEX tasks_by_workspace ON tasks (workspace, activity);
     CREATE INDEX tasks_with_driver ON tasks (conversation) WHERE driver IS NOT NULL;
     CREATE TABLE task_events (position INTEGER PRIMARY KEY, handle TEXT NOT NULL, event TEXT NOT NULL);
     CREATE INDEX task_events_by_task ON task_events (handle);
     CREATE TABLE task_messages (position INTEGER PRIMARY KEY, handle TEXT NOT NULL, text TEXT NOT NULL, stage TEXT NOT NULL);
     CREATE INDEX task_messages_by_task ON task_messages (handle)`,
  ],
};

/** The ids of each task's turns, and the requests that it was declined. `list` reads a store that lacks this. */
export const MARKS: Component = {
  name: "task marks",
  migrations: [
    `CREATE TABLE task_marks (position INTEGER PRIMARY KEY, handle TEXT NOT NULL, kind TEXT NOT NULL, value TEXT NOT NULL);
     CREATE INDEX task_marks_by_task ON task_marks (handle)`,
  ],
};

/** `running` means that a live process holds the task. */
export type State = "resumable" | "running" | "succeeded" | "failed" | "cancelled" | "unknown";

/** A task, without its flags and outcome. */
export interface Row {
  handle: string;
  conversation: string;
  prompt: string;
  state: State;
  /** How often it has been sent to the model. */
  runs: number;
  /** Whether it has a history to go on from. */
  driven: boolean;
  usage: { input_tokens: number; output_tokens: number };
}

/** Which tasks to read: one, those of a workspace, or all. */
export type Scope = "handle" | "workspace" | "all";

const WITHIN = { handle: "handle = :value", workspace: "workspace = :value", all: ":value NOTNULL" };

/** The rows of a scope, most recently active first, as a subquery with its parameters. */
export interface Selection {
  sql: string;
  parameters: { value: string; live: string };
}

/** The start of the name that a task's driver claims in the store. The rest is the task's handle. */
export const LOCK = "task ";

/** The handles of the tasks that a live process holds. */
export function heldTasks(database: Database): string[] {
  return claimsIn(database, LOCK).map((name) => name.slice(LOCK.length));
}

/** Selects tasks with their `state` as it is now, and whether each was `driven`, and so has a history to go on from. */
export function select(database: Database, scope: Scope, value: string): Selection {
  // Locks are read before tasks, or a driver that ended in between would make its finished task look resumable.
  const live = heldTasks(database);
  const held = "standing = 'resumable' AND handle IN (SELECT value FROM json_each(:live))";
  return {
    sql: `(SELECT handle, workspace, conversation, title, runs + 0 AS runs, activity,
             iif(standing = 'unknown', json_quote(CAST(title AS TEXT)), prompt) AS prompt,
             iif(${held}, 'running', standing) AS state,
             (standing <> 'unknown' AND runs > 0) OR (${held}) AS driven,
             input_tokens + 0 AS input_tokens, output_tokens + 0 AS output_tokens
           FROM tasks WHERE ${WITHIN[scope]} ORDER BY activity DESC, rowid DESC)`,
    parameters: { value, live: JSON.stringify(live) },
  };
}

/** The first of the selected tasks that meets an SQL condition. */
export function firstOf({ db }: Database, { sql, parameters }: Selection, condition = "TRUE"): Row | undefined {
  const found = db.prepare(`SELECT * FROM ${sql} WHERE ${condition} LIMIT 1`).get(parameters);
  if (!found) return undefined;
  const { handle, conversation, prompt, state, runs, driven, input_tokens, output_tokens } = found;
  const usage = { input_tokens, output_tokens };
  return { handle, conversation, prompt: JSON.parse(prompt), state, runs, driven: driven === 1, usage };
}
