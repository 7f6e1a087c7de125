import { chmodSync, closeSync, existsSync, mkdirSync, openSync, realpathSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { AdapterError } from "../../errors.js";
import {
  attach,
  BUSY_MS,
  CODE,
  type Connection,
  codeOf,
  connect,
  damaged,
  explain,
  transaction,
} from "./connection.js";
import { type Component, isBlank, migrate, readVersions } from "./schema.js";

/** An open store file. */
export interface Database {
  /** Table names need no prefix, but a pragma about the file needs `store.`. */
  db: Connection;
  /** The file's path with links resolved, which is the same for everyone who shares it. */
  file: string;
}

/**
 * Opens a file for writing, creating and migrating it as needed. One that is refused is not written to. It is first
 * scanned for damage, unless it has over `scanBytes`.
 */
export async function openDatabase(
  path: string,
  components: readonly Component[],
  scanBytes = Number.POSITIVE_INFINITY,
): Promise<Database> {
  const deadline = performance.now() + 4 * BUSY_MS;
  for (;;) {
    try {
      create(path);
      const file = locate(path);
      // The mode is set before the log exists, because the log copies it.
      if (inspect(file, components, statSync(file).size <= scanBytes) === "blank") chmodSync(file, 0o600);
      return { db: prepare(file, components), file };
    } catch (error) {
      // The wait for another's lock is here, where it does not stop the event loop.
      if (codeOf(error) !== CODE.busy || performance.now() > deadline) throw explain(error, path);
      await delay(5 + Math.random() * 20);
    }
  }
}

/**
 * Opens a file for reading only, with no scan for damage, and leaves no file behind.
 * Gives `undefined` if the file, or one of the components, is not there yet.
 */
export function readDatabase(path: string, components: readonly Component[]): Database | undefined {
  let db: Connection | undefined;
  try {
    if (!statSync(path, { throwIfNoEntry: false })) return undefined;
    const file = locate(path);
    const reader = connectToRead(file);
    db = reader;
    reader.exec("PRAGMA query_only = ON");
    const versions = transaction(reader, "DEFERRED", () => readVersions(reader, file, components));
    if (versions.includes(0)) return undefined;
    if (components.some(({ migrations }, index) => versions[index] !== migrations.length)) {
      throw new AdapterError(
        "Store",
        `the store ${file} is from an older codex-host. Open it for writing to migrate it`,
      );
    }
    db = undefined;
    return { db: reader, file };
  } catch (error) {
    throw explain(error, path);
  } finally {
    db?.close();
  }
}

function create(path: string): void {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  // Closing any descriptor of a file drops all of this process's locks on it, so an existing one is never opened.
  try {
    closeSync(openSync(path, "wx", 0o600));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
  }
}

function locate(path: string): string {
  const file = realpathSync(path);
  const stats = statSync(file);
  if (!stats.isFile()) throw new AdapterError("Store", `${path} is not a file. Give the store the path of a file`);
  // SQLite takes a file of one byte for an empty one, and would overwrite it.
  if (stats.size === 1) throw damaged(file, "it is one byte long");
  return file;
}

function inspect(file: string, components: readonly Component[], scan: boolean): "blank" | "ours" {
  const db = connectToRead(file);
  try {
    return transaction(db, "DEFERRED", () => {
      readVersions(db, file, components);
      const verdict: string = scan ? db.prepare("PRAGMA store.quick_check(1)").get().quick_check : "ok";
      if (verdict !== "ok") throw damaged(file, verdict.replace(/\s+/g, " "));
      return isBlank(db) ? "blank" : "ours";
    });
  } finally {
    db.close();
  }
}

// A read-only connection cannot remove the -wal and -shm that it makes, and a writable one folds a log that it finds
// into the file. So the one to use depends on whether there is a log.
function connectToRead(file: string): Connection {
  const logged = existsSync(`${file}-wal`) || existsSync(`${file}-journal`);
  try {
    return attach(file, logged ? "read" : "write");
  } catch (error) {
    // A killed writer's rollback journal bars readers. We leave one only if killed while making the file.
    if (codeOf(error) === CODE.readOnly && existsSync(`${file}-journal`)) return attach(file, "immutable");
    throw error;
  }
}

function prepare(file: string, components: readonly Component[]): Connection {
  const writer = connect(file, "write", 0);
  try {
    writer.exec("PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON");
    const db = attach(file, "write");
    try {
      // NORMAL hands each commit to the OS, which a kill cannot undo. FULL would block the event loop on the disk too.
      db.exec("PRAGMA store.synchronous = NORMAL; PRAGMA store.secure_delete = ON");
      // A checkpoint empties the log, so on macOS too it must first have reached the disk itself.
      db.exec("PRAGMA checkpoint_fullfsync = ON");
      const versions = transaction(db, "DEFERRED", () => readVersions(db, file, components));
      const isCurrent =
        !isBlank(db) && components.every(({ migrations }, index) => versions[index] === migrations.length);
      if (!isCurrent) transaction(writer, "IMMEDIATE", () => migrate(writer, db, file, components));
      return db;
    } catch (error) {
      db.close();
      throw error;
    }
  } finally {
    writer.close();
  }
}
