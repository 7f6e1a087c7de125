import type { ClientConfig } from "pg";
import { AdapterError } from "../../errors.js";
import type { Store } from "../store.js";
import { openSession } from "./session.js";

/**
 * A store in a PostgreSQL database, which processes on many machines may share. It takes a connection string or the
 * options of a `pg` client. It holds the keys' histories too. Each adapter has one connection, and makes it again if it ends.
 */
export function postgresStore(connection: string | ClientConfig): Store {
  if (typeof connection === "string" && connection !== "") return postgresStore({ connectionString: connection });
  if (typeof connection !== "object" || connection === null || Array.isArray(connection) || "query" in connection) {
    throw new AdapterError(
      "InvalidArgument",
      'postgresStore needs a connection string, such as "postgres://user@host/database", or the options of a pg client. It cannot use a pool or a client of yours',
    );
  }
  const config = { ...connection };
  return { keepsHistory: true, open: () => openSession(config) };
}
