// Every change to a task. Those that check something first are one transaction, as many processes share the file.

import { existsSync } from "node:fs";
import type { Adapter, ApprovalRequest, Store, StoreSession, Usage } from "../index.js";
import { type Database, openDatabase, sqliteStore, transaction } from "../store/sqlite/index.js";
import { excerpt, Failure, printable, printableJson, refusal } from "./output.js";
import { storePath } from "./store-path.js";
import type { Flags, Outcome, Recorded, Task, TaskEvent } from "./task.js";
import { firstOf, heldTasks, LOCK, MARKS, type Row, select, TASKS } from "./task-table.js";
import { workspaceKeyOf } from "./workspace.js";

/** How often one process looks for what another has written. */
export const POLL_MS = 50;

/** A larger store is scanned for damage only by `doctor`, or every command would slow down as it grows. */
const SCAN_BYTES = 2 * 1024 * 1024;

/** The store of the tasks' conversations. `Tasks` has opened its file already, so it is not scanned again. */
export function taskStore(): Store {
  return sqliteStore(storePath(), { scanBytes: 0 });
}

/** The tasks of all workspaces. */
export class Tasks {
  readonly #database: Database;
  /** Holds the lock of the task that this process drives. */
  #session: StoreSession | undefined;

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
      await tasks.#session?.close();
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
    if (row.state === "unknown")
      throw refusal(row, `the record of task ${handle} cannot be read. Start the task afresh`, "spawn <PROMPT>");
    const [stored] = this.#all("SELECT flags, outcome FROM tasks WHERE handle = ?", handle);
    const open = row.state === "running" || row.state === "resumable";
    return {
      ...row,
      flags: JSON.parse(String(stored?.flags)),
      outcome: open ? undefined : JSON.parse(String(stored?.outcome)),
    };
  }

  /** The handle of a task, other than `except`, that a live process is driving in a conversation. */
  runningIn(conversation: string, except = ""): string | undefined {
    const sql = `SELECT handle FROM tasks WHERE handle IN (SELECT value FROM json_each(?))
      AND conversation = ? AND handle <> ? AND state = 'open'`;
    return this.#all(sql, JSON.stringify(heldTasks(this.#database)), conversation, except)[0]?.handle as string;
  }

  /** Records a task that has not run yet. */
  add(handle: string, conversation: string, prompt: string, flags: Flags): void {
    this.#run(
      "INSERT INTO tasks (handle, workspace, conversation, prompt, title, flags, started_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
      handle,
      workspaceKeyOf(handle),
      conversation,
      printableJson(prompt),
      excerpt(printable(prompt), 60),
      JSON.stringify(flags),
      Date.now(),
    );
  }

  /** Takes a task's lock until `use` ends. False if another process has it. The task may be added afterwards. */
  async lock(handle: string): Promise<boolean> {
    this.#session ??= await taskStore().open();
    return this.#session.claim(LOCK + handle);
  }

  /** Makes this process an unfinished task's driver. False if it or its conversation has one. */
  async claim({ handle, conversation }: Row): Promise<boolean> {
    if (this.runningIn(conversation) || !(await this.lock(handle))) return false;
    if (!this.runningIn(conversation, handle) && !this.get(handle).outcome) return true;
    await this.#session?.release(LOCK + handle);
    return false;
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

  /** Stores a task's outcome. */
  finish(handle: string, outcome: Outcome): void {
    this.#touch(handle, "state = ?, outcome = ?", outcome.state, JSON.stringify(outcome));
  }

  /** Ends a task that has no driver. One that has is marked, so that it starts no more turns, also after a crash. */
  cancel(handle: string): Task {
    return this.atomically(() => {
      const { state } = this.get(handle);
      if (state === "resumable") this.finish(handle, { state: "cancelled" });
      if (state === "running") this.#touch(handle, "cancelling = 1");
      return this.get(handle);
    });
  }

  isCancelling(handle: string): boolean {
    return this.#all("SELECT 1 FROM tasks WHERE handle = ? AND cancelling", handle).length > 0;
  }

  /** Keeps a `send`, which counts as activity. One that is `steered` is in the conversation's inbox already. */
  addMessage(handle: string, text: string, stage: "new" | "steered"): void {
    this.#run("INSERT INTO task_messages (handle, text, stage) VALUES (?, ?, ?)", handle, JSON.stringify(text), stage);
    this.#touch(handle, "runs = runs");
  }

  /** The position of a task's latest message or event, or 0. */
  latest(what: "messages" | "events", handle: string): number {
    return Number(this.#all(`SELECT max(position) AS last FROM task_${what} WHERE handle = ?`, handle)[0]?.last);
  }

  /** A task's messages: those that are `new`, or those that were `prompted` as part of a run's input. */
  messages(handle: string, stage: "new" | "prompted"): { position: number; text: string }[] {
    return this.#all(
      "SELECT position, text FROM task_messages WHERE handle = ? AND stage = ? ORDER BY position",
      handle,
      stage,
    ).map(({ position, text }) => ({ position: Number(position), text: JSON.parse(String(text)) }));
  }

  /** Notes that a new message has gone to the model, as part of a run's input or through the inbox. */
  takeMessage(
    handle: string,
    { position, text }: { position: number; text: string },
    stage: "prompted" | "steered",
  ): void {
    this.#run("UPDATE task_messages SET stage = ? WHERE position = ?", stage, position);
    this.addEvent(handle, { type: "message", text });
  }

  /** The requests that a task waits for, oldest first. Its conversation may have some of other tasks too. */
  async requests(adapter: Adapter, task: Task): Promise<ApprovalRequest[]> {
    if (task.flags.approver !== "wait") return [];
    const pending = await adapter.pendingApprovals(task.conversation);
    const owners = this.ownersOfTurns(task);
    return pending.filter(({ turnId }) => (owners.get(turnId) ?? task.handle) === task.handle);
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

  addEvent(handle: string, event: TaskEvent, feed?: Recorded["feed"]): void {
    this.#run("INSERT INTO task_events (handle, event) VALUES (?, ?)", handle, JSON.stringify({ ...event, feed }));
  }

  /** A task's events after a position. */
  events(handle: string, after = 0): (Recorded & { position: number })[] {
    const sql =
      "SELECT position, event FROM task_events WHERE handle = ? AND position > ? AND json_valid(event) ORDER BY position";
    return this.#all(sql, handle, after).flatMap((row) => {
      // Earlier releases stored a withdrawal as a member of the next event, or of a `cut` if there was none.
      const { withdrawn, feed, ...stored } = JSON.parse(String(row.event));
      const events = [withdrawn && { type: "withdrawn", messageId: withdrawn }, stored.type !== "cut" && stored];
      return events.filter(Boolean).map((event) => ({ event, feed, position: Number(row.position) }));
    });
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

  /** Whether these are all the tasks of a conversation, and it has a history. */
  areAllOf(conversation: string, handles: string[]): boolean {
    const workspace = workspaceKeyOf(handles[0] ?? "");
    const sql = `SELECT runs > 0 OR iif(json_valid(flags), flags ->> 'isFork', FALSE) AS used FROM tasks
      WHERE workspace = ? AND conversation = ?`;
    const all = this.#all(sql, workspace, conversation);
    return all.length === handles.length && all.some(({ used }) => used);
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
