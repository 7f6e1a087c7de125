import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";
import type { DatabaseSyncInstance } from "@photostructure/sqlite";
import { AdapterError, messageOf } from "../../errors.js";
import { HERE, notInstalled } from "../../optional.js";

const DRIVER = "@photostructure/sqlite";

/** The driver has native code, so no bundle can hold it. Its CommonJS build loads in half the time. */
function driver(): typeof import("@photostructure/sqlite") {
  try {
    return createRequire(HERE)(DRIVER);
  } catch (error) {
    return notInstalled(DRIVER)(error);
  }
}

/** An open SQLite file. */
export type Connection = DatabaseSyncInstance;

/** How long a statement waits for another process's write. */
export const BUSY_MS = 5000;

/** The result codes that we tell apart. */
export const CODE = { busy: 5, readOnly: 8, io: 10, corrupt: 11, full: 13, notDatabase: 26 };

type Access = "write" | "read" | "immutable";

/** Opens an empty database that has no file. */
export function inMemory(): Connection {
  return new (driver().DatabaseSync)(":memory:", { timeout: BUSY_MS });
}

/**
 * Opens a file as the schema `store`. The driver cannot finalize a statement, so after a `prepare` its own `close`
 * keeps a main file open, with its log, until garbage collection. An attached file can be let go at once.
 */
export function attach(file: string, access: Access): Connection {
  const db = inMemory();
  const close = db.close.bind(db);
  try {
    db.prepare("ATTACH ? AS store").run(urlOf(file, access).href);
  } catch (error) {
    close();
    throw error;
  }
  return Object.defineProperty(db, "close", {
    value() {
      try {
        db.exec("DETACH store");
      } finally {
        close();
      }
    },
  });
}

/** A connection that prepares no statement, and so closes when told to. */
export type ScriptConnection = Pick<Connection, "exec" | "close" | "isTransaction">;

/** Opens a file as the main schema, for scripts only. */
export function connect(file: string, access: Access, timeout = BUSY_MS): ScriptConnection {
  return new (driver().DatabaseSync)(urlOf(file, access), { readOnly: access !== "write", timeout });
}

/** Runs `work` all or nothing. `IMMEDIATE` takes the write lock first; `DEFERRED` is for reading one snapshot. */
export function transaction<Value>(db: ScriptConnection, mode: "IMMEDIATE" | "DEFERRED", work: () => Value): Value {
  db.exec(`BEGIN ${mode}`);
  try {
    const value = work();
    db.exec("COMMIT");
    return value;
  } finally {
    // SQLite rolls back by itself after some errors, a full disk among them.
    if (db.isTransaction) db.exec("ROLLBACK");
  }
}

/** The primary result code of an error from SQLite. */
export function codeOf(error: unknown): number | undefined {
  return error instanceof Error && "errcode" in error ? Number(error.errcode) & 0xff : undefined;
}

/** Turns any failure on `file` into a `Store` error that says what to do. */
export function explain(error: unknown, file: string): AdapterError {
  if (error instanceof AdapterError) return error;
  const reason = messageOf(error);
  const because = (text: string) => new AdapterError("Store", `the store ${file} ${text}`, { cause: error });
  switch (codeOf(error)) {
    case CODE.corrupt:
    case CODE.notDatabase:
      return damaged(file, reason, error);
    case CODE.full:
    case CODE.io:
      return because(`could not be written or read (${reason}). Check that its disk has room. What it held is kept`);
    case CODE.busy:
      return because("is locked by another process. Try again when that one has finished or been ended");
    default:
      return because(`could not be used (${reason}). Check the path, and that this user may write to its folder`);
  }
}

/** The error for a file that cannot be trusted. */
export function damaged(file: string, reason: string, cause?: unknown): AdapterError {
  return new AdapterError(
    "Store",
    `the store ${file} is damaged or is not a database (${reason}). Restore a backup, or move it away to start afresh`,
    { cause },
  );
}

// No mode lets SQLite create the file, as it would let others read it.
function urlOf(file: string, access: Access): URL {
  const url = pathToFileURL(file);
  url.search = { write: "mode=rw", read: "mode=ro", immutable: "immutable=1" }[access];
  return url;
}
