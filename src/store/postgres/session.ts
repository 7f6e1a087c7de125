import { createHash } from "node:crypto";
import type { Client, ClientConfig, QueryConfig } from "pg";
import { AdapterError, asAdapterError } from "../../errors.js";
import { lockWaiter } from "../lock-wait.js";
import { firstKeys } from "../paging.js";
import { keyLost } from "../record-store.js";
import type { Change, Row, StoreSession } from "../store.js";
import { transaction } from "./connection.js";
import { GRACE_MS, Link } from "./link.js";
import { migrate } from "./schema.js";

// A session holds an advisory lock on its own number while it lives. A probe takes only a shared lock, so two probes
// never mistake each other for the holder. After a restart of the server, holders have time to come back or give up.
const GONE = `(now() > pg_postmaster_start_time() + interval '${GRACE_MS + 1000} ms'
  AND pg_try_advisory_xact_lock_shared(owner.holder))`;
const CHANNEL = "codex_host";
const RECORDS = "FROM codex_host_records WHERE place = $1";

const SQL = {
  sweep: `DELETE FROM codex_host_owners WHERE holder IN (
    SELECT holder FROM (SELECT DISTINCT holder FROM codex_host_owners OFFSET 0) AS owner WHERE ${GONE})`,
  claim: `INSERT INTO codex_host_owners AS owner VALUES ($1, $2)
    ON CONFLICT (key) DO UPDATE SET holder = $2 WHERE owner.holder = $2 OR ${GONE}`,
  release: "DELETE FROM codex_host_owners WHERE key = $1 AND holder = $2",
  held: "SELECT key FROM codex_host_owners WHERE holder = $1",
  leave: "DELETE FROM codex_host_owners WHERE holder = $1",
  get: `SELECT value ${RECORDS} AND name = $2`,
  list: `SELECT key, id, value ${RECORDS} ORDER BY position`,
  scan: "SELECT key, id, value FROM codex_host_records WHERE sha256(kind) = $1 ORDER BY position",
  // Keys with a lone surrogate start with the byte ff, and have no place in the order of bytes.
  keys: `(SELECT DISTINCT key FROM codex_host_records WHERE sha256(kind) = $1
      AND key >= $2::bytea AND key < $2::bytea || '\\xff'::bytea AND key > $3 ORDER BY key LIMIT $4)
    UNION SELECT key FROM codex_host_records WHERE sha256(kind) = $1 AND key >= '\\xff'::bytea`,
  count: `SELECT count(*) ${RECORDS}`,
  put: `INSERT INTO codex_host_records (place, name, kind, key, id, value) VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT (place, name) DO UPDATE SET value = excluded.value`,
  sync: "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
  notify: `SELECT pg_notify('${CHANNEL}', $1)`,
  delete: `DELETE ${RECORDS} AND name = $2`,
  trim: `DELETE ${RECORDS} AND position <= (SELECT position ${RECORDS} ORDER BY position DESC OFFSET $2 LIMIT 1)`,
};

/** How long a statement waits for a lock before it lets other keys have the connection, and how long in all. */
const [LOCK_MS, PATIENCE_MS] = [20, 120_000];
const LOCK_NOT_AVAILABLE = "55P03";

/** The lock that openers take in turn. */
const OPENING = 0;

/** Opens the database for one owner. */
export async function openSession(config: ClientConfig): Promise<StoreSession> {
  /** The keys that this session owns, and those that it has lost and not yet been told to release. */
  const [owned, lost] = [new Set<string>(), new Set<string>()];
  const listeners: ((topic?: string) => void)[] = [];
  let onLost: ((keys: string[]) => void) | undefined;
  const lose = (keys: string[]): void => {
    for (const key of keys) if (owned.delete(key)) lost.add(key);
    if (keys.length > 0) onLost?.(keys);
  };
  const tell = (topic?: string): void => {
    for (const listener of listeners) listener(topic);
  };
  const link: Link = new Link(config, {
    gaveUp: () => lose([...owned]),
    async connected(client) {
      await client.query(`SET lock_timeout = ${LOCK_MS}`);
      client.on("notification", ({ payload }) => tell(payload));
      if (listeners.length > 0) await client.query(`LISTEN ${CHANNEL}`);
      const { rows } = await client.query<{ key: Buffer }>(SQL.held, [link.holder]);
      const held = new Set(rows.map(({ key }) => key.toString("hex")));
      lose([...owned].filter((key) => !held.has(hash(key).toString("hex"))));
      tell();
    },
  });
  // Readies the tables, and frees the keys of sessions that have died.
  const enter = (client: Client): Promise<void> =>
    transaction(client, [OPENING], async () => {
      await migrate(client);
      await client.query(SQL.sweep);
    });
  await link.open(enter).catch((error) => {
    throw asAdapterError(error, "Store", "the PostgreSQL store's connection settings cannot be used");
  });

  const isLocked = (error: unknown): boolean => Object(error).code === LOCK_NOT_AVAILABLE;
  const unlocked = lockWaiter<Client>((work) => link.use(work), isLocked, PATIENCE_MS);
  const query = (key: string | undefined, text: string, ...values: unknown[]) =>
    unlocked(key === undefined ? [] : [key], (client) =>
      client.query<Record<keyof Row, Buffer> & { count: string }>(text, values),
    );
  return {
    claim: (key) =>
      unlocked([key], async (client) => {
        if (lost.has(key)) throw keyLost();
        const isOurs = (await client.query(SQL.claim, [hash(key), link.holder])).rowCount === 1;
        if (isOurs) owned.add(key);
        return isOurs;
      }),
    async release(key) {
      const forget = (): boolean => owned.delete(key) || lost.delete(key);
      await unlocked([key], async (client) => {
        await client.query(SQL.release, [hash(key), link.holder]);
        forget();
        // A session that has given up on its connection has no keys left to release.
      }).catch((error) => (error.code === "connectionLost" ? forget() : Promise.reject(error)));
    },
    async get(kind, key, id) {
      const [row] = (await query(key, SQL.get, placeOf(kind, key), hash(id))).rows;
      return row && fromBytes(row.value);
    },
    async list(kind, key) {
      const { rows } = await (key === undefined
        ? query(key, SQL.scan, hash(kind))
        : query(key, SQL.list, placeOf(kind, key)));
      return rows.map((row) => ({ key: fromBytes(row.key), id: fromBytes(row.id), value: fromBytes(row.value) }));
    },
    async keys(kind, range) {
      const { rows } = await query(
        undefined,
        SQL.keys,
        hash(kind),
        toBytes(range.prefix),
        toBytes(range.after),
        range.limit,
      );
      return firstKeys(
        rows.map(({ key }) => fromBytes(key)),
        range,
      );
    },
    count: async (kind, key) => Number((await query(key, SQL.count, placeOf(kind, key))).rows[0]?.count),
    async write(changes, options) {
      const statements = changes.map(toStatement);
      // A server may have been set to acknowledge a commit before it is on disk.
      if (options?.sync) statements.push({ text: SQL.sync });
      const locks = changes.map(({ key }) => hash(key).readInt32BE());
      const oneRow = statements.length <= 1 && changes[0]?.op !== "trim";
      const keys = [...new Set(changes.map(({ key }) => key))];
      let sentOn: Client | undefined;
      await unlocked(keys, async (client) => {
        if (keys.some((key) => lost.has(key))) throw keyLost();
        // Others may have acted on it since, so a write that may have landed is not made again.
        if (sentOn && sentOn !== client) throw inDoubt();
        const apply = async (): Promise<void> => {
          if (oneRow) sentOn = client;
          for (const statement of statements) await client.query(statement);
          sentOn = client;
        };
        await (oneRow ? apply() : transaction(client, locks, apply));
      });
    },
    notify: async (topic) => void (await query(undefined, SQL.notify, topic)),
    async listen(listener) {
      listeners.push(listener);
      await link.use((client) => client.query(`LISTEN ${CHANNEL}`));
    },
    onLost(listener) {
      onLost = listener;
    },
    close: () => link.close((client) => client.query(SQL.leave, [link.holder])),
  };
}

function inDoubt(): AdapterError {
  const message = "the connection to PostgreSQL was lost during a write, which may or may not have landed. Try again";
  return new AdapterError("Store", message, { code: "connectionLost", retryable: true });
}

function toStatement(change: Change): QueryConfig {
  const place = placeOf(change.kind, change.key);
  if (change.op === "trim") return { text: SQL.trim, values: [place, Math.min(change.keep, Number.MAX_SAFE_INTEGER)] };
  const row = change.op === "put" ? [change.kind, change.key, change.id, change.value] : [];
  return { text: SQL[change.op], values: [place, hash(change.id), ...row.map(toBytes)] };
}

function placeOf(kind: string, key: string): Buffer {
  return hash(JSON.stringify([kind, key]));
}

function hash(text: string): Buffer {
  return createHash("sha256").update(toBytes(text)).digest();
}

/** No UTF-8 has this byte. It marks a string with a lone surrogate, which only UTF-16 can hold. */
const UTF16 = 0xff;

function toBytes(text: string): Buffer {
  return text.isWellFormed() ? Buffer.from(text) : Buffer.concat([Buffer.of(UTF16), Buffer.from(text, "utf16le")]);
}

function fromBytes(bytes: Buffer): string {
  return bytes[0] === UTF16 ? bytes.toString("utf16le", 1) : bytes.toString();
}
