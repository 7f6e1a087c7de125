import { existsSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CODE, codeOf, connect, type ScriptConnection } from "./connection.js";

/** A sign of life: a lock on an empty file, which the OS frees when the process dies and no child inherits. */
export interface Presence {
  /** What others pass to `isPresent`. It is never used again. */
  id: string;
  release(): void;
}

const ID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

// The garbage collector would close a connection that nothing refers to, and free its lock.
const held = new Set<ScriptConnection>();

/** Takes a new lock beside the database `file`, and deletes those whose holders have died. */
export function holdPresence(file: string): Presence {
  const folder = folderOf(file);
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  for (const id of readdirSync(folder)) if (ID.test(id)) sweep(join(folder, id));
  for (;;) {
    const id = crypto.randomUUID();
    const path = join(folder, id);
    const db = lock(path);
    if (!db) continue;
    held.add(db);
    return {
      id,
      release() {
        if (!held.delete(db)) return;
        db.close();
        discard(path);
      },
    };
  }
}

/** Whether the holder of `id` is alive, in this process or another. It does not wait, and changes nothing. */
export function isPresent(file: string, id: string): boolean {
  return ID.test(id) && isLocked(join(folderOf(file), id));
}

/** The folder of the locks beside a database. */
export function folderOf(file: string): string {
  return `${file}-locks`;
}

/** Gives `undefined` if another opener swept the file in the moment before it was locked. */
function lock(path: string): ScriptConnection | undefined {
  writeFileSync(path, "", { flag: "wx", mode: 0o600 });
  let db: ScriptConnection | undefined;
  try {
    db = connect(path, "write");
    db.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    if (existsSync(path)) return db;
  } catch (error) {
    if (existsSync(path)) {
      db?.close();
      throw error;
    }
  }
  db?.close();
  return undefined;
}

// A probe takes only a shared lock, so two probes never mistake each other for the holder.
function isLocked(path: string, whileFree?: () => void): boolean {
  let db: ScriptConnection | undefined;
  try {
    db = connect(path, "read", 0);
    db.exec("BEGIN; PRAGMA schema_version");
    whileFree?.();
    return false;
  } catch (error) {
    if (codeOf(error) === CODE.busy) return true;
    if (!statSync(path, { throwIfNoEntry: false })) return false;
    throw error;
  } finally {
    db?.close();
  }
}

function sweep(path: string): void {
  // Deleting under the probe's lock means that a holder who was just starting finds its file gone, and starts again.
  // Windows deletes no file that is open, which gives the same guarantee.
  if (process.platform === "win32") discard(path);
  else isLocked(path, () => discard(path));
}

function discard(path: string): void {
  try {
    rmSync(path, { force: true });
  } catch {
    // An unlocked file means the same as none, and the next opener tries again.
  }
}
