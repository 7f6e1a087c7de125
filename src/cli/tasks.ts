// Every change to a task. Those that check something first are one transaction, as many processes share the file.

import { existsSync } from "node:fs";
import type { Adapter, AdapterOptions, ApprovalRequest, TurnEvent, Usage } from "../index.js";
import { transaction } from "../store/sqlite/connection.js";
import { type Database, openDatabase } from "../store/sqlite/database.js";
import { holdPresence, isPresent, type Presence } from "../store/sqlite/presence.js";
import { excerpt, Failure, printable, printableJson } from "./output.js";
import { storePath } from "./store-path.js";
import { firstOf, MARKS, type Row, requestsOf, select, TASKS } from "./task-table.js";
import { workspaceKeyOf } from "./workspace.js";

/** What a task was spawned with. It holds no secret. */
export interface Flags {
  folder: string;
  model?: string;
  baseUrl?: string;
  config?: AdapterOptions["config"];
  sandbox?: AdapterOptions["sandbox"];
  isolate?: boolean;
  checkpoints?: boolean;
  budget?: AdapterOptions["budget"];
  plan?: boolean;
  /** What the task reviews, in place of sending its prompt. */
  review?: Parameters<Adapter["review"]>[1];
  approvalPolicy?: AdapterOptions["approvalPolicy"];
  /** Who answers requests for approval. */
  approver?: "terminal" | "decline" | "wait";
  failOnDecline?: boolean;
  deadlineMs?: number;
  /** How long a driver may wait for rate and usage limits to pass. */
  sitOutMs?: number;
  /** The path of a module. */
  tools?: string;
  outputSchema?: Record<string, unknown>;
}

/** How a task ended. */
export type Outcome =
  | { state: "succeeded"; answer: string; output?: unknown }
  | { state: "failed"; error: string; code?: string; answer?: string }
  | { state: "cancelled" };

/** A whole task. */
export interface Task extends Row {
  flags: Flags;
  outcome: Outcome | undefined;
}

/** Something that happened in a task, with what `adapter.watch` says of the model's messages. */
export type TaskEvent = { messageId?: string; phase?: "commentary" | "final"; withdrawn?: string } & (
  | Exclude<TurnEvent, { type: "done" }>
  | { type: "prompt" | "message"; text: string }
  | { type: "gap" | "cut" }
);

/** How often one process looks for what another has written. */
export const POLL_MS = 50;

/** A larger store is scanned for damage only by `doctor`, or every command would slow down as it grows. */
const SCAN_BYTES = 2 * 1024 * 1024;

/** The tasks of all workspaces. */
export class Tasks {
  readonly #database: Database;
  #presence: Presence | undefined;

  private constructor(database: Database) {
    this.#database = database;
  }

  /** Runs `work` with the store open. With a `handle`, a store that is not there is not created. */
  static async use(handle: string | undefined, work: (tasks: Tasks) => Promise<void>): Promise<void> {
    if (handle !== undefined && workspaceKeyOf(handle) && !existsSync(storePath())) throw noSuchTask(handle);
    const tasks = new Tasks(await openDatabase(storePath(), [TASKS, MARKS], SCAN_BYTES));
    try {
      await work(tasks);
    } finally {
      tasks.#presence?.release();
      tasks.#database.db.close();
    }
  }

  /** Runs `work` with no other process writing. */
  atomically<Value>(work: () => Value): Value {
    const { db } = this.#database;
    return db.isTransaction ? work() : transaction(db, "IMMEDIATE", work);
  }

  /** The workspace's most recently active task among those with a history. */
  lastDriven(key: string): Row | undefined {
    return firstOf(this.#database, select(this.#database, "workspace", key), "driven");
  }

  /** The task with this handle. It throws if there is none, or if its record cannot be read. */
  get(handle: string): Task {
    const row = firstOf(this.#database, select(this.#database, "handle", handle));
    if (!row) throw noSuchTask(handle);
    if (row.state === "unknown") throw unreadable(handle);
    const [stored] = this.#all("SELECT flags, outcome FROM tasks WHERE handle = ?", handle);
    const open = row.state === "running" || row.state === "resumable";
    return {
      ...row,
      flags: JSON.parse(String(stored?.flags)),
      outcome: open ? undefined : JSON.parse(String(stored?.outcome)),
    };
  }

  /** The handle of the task that a live process is driving in a conversation. */
  runningIn(conversation: string): string | undefined {
    const held = this.#all(
      "SELECT handle, driver FROM tasks WHERE conversation = ? AND driver IS NOT NULL",
      conversation,
    );
    return held.find(({ driver }) => isPresent(this.#database.file, String(driver)))?.handle as string | undefined;
  }

  /** Records a task that has not run yet. */
  add(handle: string, conversation: string, prompt: string, flags: Flags): void {
    this.#run(
      "INSERT INTO tasks (handle, workspace, conversation, prompt, title, flags, started_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
      ...[handle, workspaceKeyOf(handle), conversation],
      ...[printableJson(prompt), excerpt(printable(prompt), 60), JSON.stringify(flags), Date.now()],
    );
  }

  /** Makes this process a task's driver, until it finishes the task or ends. False if it or its conversation has one. */
  claim(handle: string): boolean {
    this.#presence ??= holdPresence(this.#database.file);
    const { id } = this.#presence;
    return this.atomically(() => {
      const { state, conversation } = this.get(handle);
      if (state !== "resumable" || this.runningIn(conversation)) return false;
      this.#touch(handle, "driver = ?", id);
      return true;
    });
  }

  /** Counts a run, just before the model is asked. */
  countRun(handle: string): void {
    this.#touch(handle, "runs = runs + 1");
  }

  /** Adds one model call to a task's totals. */
  addUsage(handle: string, { inputTokens, outputTokens }: Usage): void {
    this.#touch(
      handle,
      "input_tokens = input_tokens + ?, output_tokens = output_tokens + ?",
      inputTokens,
      outputTokens,
    );
  }

  /** Stores a task's outcome and gives up driving it. */
  finish(handle: string, outcome: Outcome): void {
    this.#touch(handle, "state = ?, outcome = ?, driver = NULL", outcome.state, JSON.stringify(outcome));
    this.#run("DELETE FROM task_messages WHERE handle = ? AND stage = 'asking'", handle);
  }

  /** Leaves a request that the task's driver, in any process, acts on. */
  askToCancel(handle: string): void {
    this.#touch(handle, "cancelling = 1");
  }

  isCancelling(handle: string): boolean {
    return this.#all("SELECT 1 FROM tasks WHERE handle = ? AND cancelling", handle).length > 0;
  }

  /** Keeps a `send` for the task's driver. It counts as activity. */
  addMessage(handle: string, text: string): void {
    this.#run("INSERT INTO task_messages (handle, text, stage) VALUES (?, ?, 'new')", handle, JSON.stringify(text));
    this.#touch(handle, "runs = runs");
  }

  /** A task's messages: those that are `new`, or those that were `prompted` as part of a run's input. */
  messages(handle: string, stage: "new" | "prompted"): { position: number; text: string }[] {
    return this.#all(
      "SELECT position, text FROM task_messages WHERE handle = ? AND stage = ? ORDER BY position",
      handle,
      stage,
    ).map(({ position, text }) => ({ position: Number(position), text: JSON.parse(String(text)) }));
  }

  /** One that is `steered` is in the conversation's inbox, which sees it through from there. */
  moveMessage(position: number, stage: "prompted" | "steered"): void {
    this.#run("UPDATE task_messages SET stage = ? WHERE position = ?", stage, position);
  }

  /** Notes that a task waits for a request. The adapter has the request itself; this lets it be shown without one. */
  addRequest(handle: string, request: ApprovalRequest): void {
    this.atomically(() => {
      this.removeRequest(handle, request.id);
      const sql = "INSERT INTO task_messages (handle, text, stage) VALUES (?, ?, 'asking')";
      this.#run(sql, handle, JSON.stringify(request));
    });
  }

  /** The requests that a task waits for, oldest first. */
  requests(handle: string): ApprovalRequest[] {
    return requestsOf(this.#database, "handle", handle).get(handle) ?? [];
  }

  removeRequest(handle: string, id: string): void {
    this.#run("DELETE FROM task_messages WHERE handle = ? AND stage = 'asking' AND text ->> 'id' = ?", handle, id);
  }

  addTurn(handle: string, turnId: string): void {
    this.#mark(handle, "turn", turnId);
  }

  /** The handle of the task that each of a conversation's turns was run for, by turn id. */
  ownersOfTurns({ handle, conversation }: Row): Map<string, string> {
    const sql = `SELECT value, handle FROM tasks JOIN task_marks USING (handle)
      WHERE workspace = ? AND conversation = ? AND kind = 'turn'`;
    const rows = this.#all(sql, workspaceKeyOf(handle), conversation);
    return new Map(rows.map((row) => [String(row.value), String(row.handle)]));
  }

  addDeclined(handle: string, request: ApprovalRequest): void {
    this.#mark(handle, "declined", JSON.stringify(request));
  }

  /** The requests that a task was declined, in all its runs. */
  declined(handle: string): ApprovalRequest[] {
    const sql = "SELECT value FROM task_marks WHERE handle = ? AND kind = 'declined' ORDER BY position";
    return this.#all(sql, handle).map(({ value }) => JSON.parse(String(value)));
  }

  addEvents(handle: string, events: TaskEvent[]): void {
    if (events.length === 0) return;
    this.atomically(() => {
      for (const event of events)
        this.#run("INSERT INTO task_events (handle, event) VALUES (?, ?)", handle, JSON.stringify(event));
    });
  }

  /** A task's events after a position. */
  events(handle: string, after: number): { position: number; event: TaskEvent }[] {
    const sql =
      "SELECT position, event FROM task_events WHERE handle = ? AND position > ? AND json_valid(event) ORDER BY position";
    return this.#all(sql, handle, after).map(({ position, event }) => ({
      position: Number(position),
      event: JSON.parse(String(event)),
    }));
  }

  /** Has every write wait this long for another process's. */
  waitForLocks(ms: number): void {
    this.#database.db.exec(`PRAGMA busy_timeout = ${ms}`);
  }

  /** The tasks that ended before a time, in one workspace or all, by conversation. */
  finishedBefore(time: number, workspace: string | undefined): { conversation: string; handles: string[] }[] {
    const sql = `SELECT conversation, json_group_array(handle) AS handles FROM tasks
      WHERE standing IN ('succeeded', 'failed', 'cancelled') AND activity < ?1 AND (?2 = '' OR workspace = ?2)
      GROUP BY conversation`;
    return this.#all(sql, time, workspace ?? "").map(({ conversation, handles }) => ({
      conversation: String(conversation),
      handles: JSON.parse(String(handles)),
    }));
  }

  /** Whether these are all the tasks of a conversation, and one of them has run. */
  areAllOf(conversation: string, handles: string[]): boolean {
    const workspace = workspaceKeyOf(handles[0] ?? "");
    const all = this.#all("SELECT runs FROM tasks WHERE workspace = ? AND conversation = ?", workspace, conversation);
    return all.length === handles.length && all.some(({ runs }) => Number(runs) > 0);
  }

  delete(handles: string[]): void {
    this.atomically(() => {
      for (const table of ["task_events", "task_messages", "task_marks", "tasks"])
        this.#run(`DELETE FROM ${table} WHERE handle IN (SELECT value FROM json_each(?))`, JSON.stringify(handles));
    });
  }

  /** Gives the room of deleted rows back to the disk. */
  shrink(): void {
    try {
      this.#database.db.exec("VACUUM store; PRAGMA store.wal_checkpoint(TRUNCATE)");
    } catch {
      // The store is in use or its disk is full. Later tasks reuse the room.
    }
  }

  #mark(handle: string, kind: "turn" | "declined", value: string): void {
    this.#run("INSERT INTO task_marks (handle, kind, value) VALUES (?, ?, ?)", handle, kind, value);
  }

  #touch(handle: string, assignments: string, ...values: (string | number)[]): void {
    this.#run(`UPDATE tasks SET ${assignments}, active_at = ? WHERE handle = ?`, ...values, Date.now(), handle);
  }

  #run(sql: string, ...values: (string | number)[]): void {
    this.#database.db.prepare(sql).run(...values);
  }

  #all(sql: string, ...values: (string | number)[]): Record<string, unknown>[] {
    return this.#database.db.prepare(sql).all(...values);
  }
}

function noSuchTask(handle: string): Failure {
  return new Failure(`there is no task ${handle} in ${storePath()}`, "list");
}

function unreadable(handle: string): Failure {
  return new Failure(`the record of task ${handle} cannot be read. Start the task afresh`, "spawn <PROMPT>", {
    task: handle,
    state: "unknown",
  });
}
