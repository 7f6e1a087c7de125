import type { Client, ClientConfig } from "pg";
import { AdapterError, asAdapterError } from "../../errors.js";
import { notInstalled } from "../../optional.js";
import { ignore, within } from "../../waiting.js";

/** The settings of each connection. Any that the server does not know are left out. */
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

/** How often a pooler gets the chance to show that it shares its connections, and how long it may take to give one. */
const [PROBES, PROBE_MS] = [5, 2000];

/** Connects to the database. With `checkPooler`, it refuses one that shares a server connection among clients. */
export async function connect(config: ClientConfig, checkPooler: boolean): Promise<Client> {
  const client = await newClient(config);
  try {
    await client.connect();
    // The pooler is checked before any setting is made, as it would pass the setting on to its other clients.
    if (checkPooler && (await isShared(client, config))) {
      const message =
        "PostgreSQL is behind a pooler in transaction or statement mode, where two adapters could own one key. Connect directly, or through a pool in session mode";
      throw new AdapterError("Store", message);
    }
    await client.query(
      "SELECT set_config(name, value, false) FROM json_each_text($1) AS wanted (name, value) JOIN pg_settings USING (name)",
      [JSON.stringify(SETTINGS)],
    );
    return client;
  } catch (error) {
    await client.end().catch(ignore);
    throw asAdapterError(error, "Store", "PostgreSQL could not be reached. Check the store's connection settings");
  }
}

async function newClient(config: ClientConfig): Promise<Client> {
  const { default: pg } = await import("pg").catch(notInstalled("pg"));
  const defaults = { connectionTimeoutMillis: 30_000, keepAlive: true, keepAliveInitialDelayMillis: 10_000 };
  // An error that nobody listens for would end the process.
  return new pg.Client({ fallback_application_name: "codex-host", ...defaults, ...config }).on("error", ignore);
}

/** Whether `client` gets another server process, or loses its own, while a second client is in a transaction. */
async function isShared(client: Client, config: ClientConfig): Promise<boolean> {
  const pidOf = async (asked: Client): Promise<unknown> =>
    (await asked.query("SELECT pg_backend_pid() AS pid")).rows[0]?.pid;
  const own = await pidOf(client);
  // A pooler greets its clients with a process id that it has made up.
  if (own === Reflect.get(client, "processID")) return false;
  const other = await newClient(config);
  try {
    // A full pool in session mode keeps the second client waiting.
    const first = other.connect().then(() => pidOf(other));
    if (!(await within(first, PROBE_MS))) return false;
    await first;
    for (let probe = 0; probe < PROBES; probe++) {
      // Statement mode refuses a transaction.
      if (!(await other.query("BEGIN").catch(ignore))) return true;
      if ((await pidOf(other)) === own || (await pidOf(client)) !== own) return true;
      await other.query("COMMIT");
    }
    return false;
  } finally {
    await other.end().catch(ignore);
  }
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
