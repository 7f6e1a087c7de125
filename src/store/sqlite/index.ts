import { resolve } from "node:path";
import { AdapterError } from "../../errors.js";
import type { Store } from "../store.js";
import { openSession } from "./session.js";

export { transaction } from "./connection.js";
export { type Database, openDatabase, readDatabase } from "./database.js";
export type { Component } from "./schema.js";
export { claimsIn } from "./session.js";

/**
 * A store in one SQLite file, which several processes on one machine may share. The file and its folder are made on
 * first use, private to the user. A write that has resolved survives the death of the process. Opening it scans it for
 * damage, unless it has over `scanBytes`.
 */
export function sqliteStore(path: string, { scanBytes }: { scanBytes?: number } = {}): Store {
  if (typeof path !== "string" || path === "" || path.includes("\0")) {
    throw new AdapterError("InvalidArgument", 'sqliteStore needs the path of a file, such as "state/host.sqlite"');
  }
  if (path === ":memory:") {
    throw new AdapterError("InvalidArgument", "sqliteStore needs a file. To keep state in memory, leave `store` out");
  }
  // Resolved now, so that a later chdir does not move the store.
  const file = resolve(path);
  return { path: file, open: () => openSession(file, scanBytes) };
}
