import type { Client } from "pg";
import { AdapterError } from "../../errors.js";

// An index entry holds about 2,700 bytes, so rows are found by hashes: `place` of kind and key, `name` of the id.
/** Each step takes the schema one version up. A released step never changes. */
const MIGRATIONS = [
  `CREATE TABLE codex_host_records (
     position bigint GENERATED ALWAYS AS IDENTITY, place bytea NOT NULL, name bytea NOT NULL,
     kind bytea NOT NULL, key bytea NOT NULL, id bytea NOT NULL, value bytea NOT NULL,
     PRIMARY KEY (place, name)
   );
   CREATE INDEX codex_host_records_in_order ON codex_host_records (place, position);
   CREATE INDEX codex_host_records_by_kind ON codex_host_records (sha256(kind));
   CREATE TABLE codex_host_owners (key bytea PRIMARY KEY, holder bigint NOT NULL)`,
];

/** Brings the tables up to date, in the caller's transaction. A newer schema is refused. */
export async function migrate(client: Client): Promise<void> {
  const version = await versionOf(client);
  if (version > MIGRATIONS.length) {
    throw new AdapterError(
      "Store",
      `the PostgreSQL store is from a newer codex-host: its schema is version ${version}, and this one knows ${MIGRATIONS.length}. Upgrade codex-host`,
    );
  }
  for (const step of MIGRATIONS.slice(version)) {
    await client.query(`${step}; UPDATE codex_host_schema SET version = version + 1`);
  }
}

async function versionOf(client: Client): Promise<number> {
  // Asked first, because even CREATE TABLE IF NOT EXISTS needs the right to create.
  const found = await client.query(
    "SELECT FROM pg_tables WHERE tablename = 'codex_host_schema' AND schemaname = current_schema()",
  );
  if (found.rowCount === 0) {
    await client.query("CREATE TABLE codex_host_schema AS SELECT 0 AS version");
    return 0;
  }
  const [row] = (await client.query<{ version: number }>("SELECT version FROM codex_host_schema")).rows;
  if (row) return row.version;
  throw new AdapterError("Store", "the PostgreSQL store is damaged: codex_host_schema is empty. Restore a backup");
}
