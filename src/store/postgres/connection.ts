import PQueue from "p-queue";
import type { Client, ClientConfig } from "pg";
import { AdapterError, asAdapterError, messageOf } from "../../errors.js";
import { notInstalled } from "../../optional.js";
import { ignore } from "../../waiting.js";

/** One connection, never replaced: a session's lock and its writes share it, so that they end together. */
export interface Connection {
  /** Runs `work` after all earlier work. Whatever goes wrong comes out as a `Store` error. */
  use<Value>(work: (client: Client) => Promise<Value>): Promise<Value>;
  /** Ends the connection after all earlier work, and `last`. Harmless twice. */
  close(last?: (client: Client) => Promise<unknown>): Promise<void>;
}

/** Those that the server does not know are left out. */
const SETTINGS = {
  default_transaction_isolation: "read committed",
  idle_session_timeout: "0",
  // A process that freezes in the middle of a write would hold up the others.
  idle_in_transaction_session_timeout: "60000",
  // Without these, a machine that vanishes keeps its keys for the two hours that the kernel waits.
  tcp_keepalives_idle: "10",
  tcp_keepalives_interval: "5",
  tcp_keepalives_count: "3",
  tcp_user_timeout: "25000",
};

/** Connects to the database. */
export async function connect(config: ClientConfig): Promise<Connection> {
  const { default: pg } = await import("pg").catch(notInstalled("pg"));
  const defaults = { connectionTimeoutMillis: 30_000, keepAlive: true, keepAliveInitialDelayMillis: 10_000 };
  const client = new pg.Client({ fallback_application_name: "codex-host", ...defaults, ...config });
  const line = new PQueue({ concurrency: 1 });
  let lost: AdapterError | undefined;
  let closing: Promise<void> | undefined;

  const lose = (cause: unknown): void => {
    const message = `the connection to PostgreSQL was lost (${messageOf(cause)}), and with it this session's keys. Close the adapter and open another`;
    lost ??= new AdapterError("Store", message, { cause, code: "connectionLost" });
  };
  client.on("error", lose);

  try {
    await client.connect();
    await client.query(
      "SELECT set_config(name, value, false) FROM json_each_text($1) AS wanted (name, value) JOIN pg_settings USING (name)",
      [JSON.stringify(SETTINGS)],
    );
  } catch (error) {
    await client.end().catch(ignore);
    throw asAdapterError(error, "Store", "PostgreSQL could not be reached. Check the store's connection settings");
  }

  return {
    async use(work) {
      if (closing) throw new AdapterError("Store", "this session of the PostgreSQL store is closed. Open another");
      return line.add(async () => {
        if (lost) throw lost;
        try {
          return await work(client);
        } catch (error) {
          // The server's last words reach the query before the socket closes.
          await client.query("").catch(() => lose(error));
          throw lost ?? asAdapterError(error, "Store", "the PostgreSQL store failed");
        }
      });
    },
    close(last) {
      closing ??= line.add(async () => {
        // The end of the connection frees the keys, whether or not this works.
        if (!lost) await last?.(client).catch(ignore);
        await client.end().catch(ignore);
      });
      return closing;
    },
  };
}

/** Sets our transactions' advisory locks apart. Their two-number form cannot collide with a session's own lock. */
const LOCK_SPACE = 0x636f6478;

/** Runs `work` in a transaction that holds `locks`, 32-bit numbers. Taken first and in order, they rule out deadlock. */
export async function transaction(client: Client, locks: number[], work: () => Promise<void>): Promise<void> {
  const taking = [...new Set(locks)]
    .sort((a, b) => a - b)
    .map((n) => `SELECT pg_advisory_xact_lock(${LOCK_SPACE}, ${n})`);
  try {
    await client.query(["BEGIN", ...taking].join(";"));
    await work();
    await client.query("COMMIT");
  } catch (error) {
    // A later COMMIT must not finish this transaction.
    await client.query("ROLLBACK").catch(() => client.end());
    throw error;
  }
}
