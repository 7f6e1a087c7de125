import { randomUUID } from "node:crypto";
import pg from "pg";
import { onTestFinished } from "vitest";

/** The server that `.ci/with-servers` started, if any. */
export const POSTGRES = process.env.CODEX_HOST_TEST_POSTGRES;

/** An empty schema, dropped when the test ends: the `config` that leads to it, and `sql` to look inside. */
export async function emptySchema() {
  const name = `test_${randomUUID().replaceAll("-", "")}`;
  const config = { connectionString: POSTGRES, options: `-c search_path=${name}`, application_name: name };
  const admin = new pg.Client({ ...config, application_name: "admin" });
  await admin.connect();
  await admin.query(`CREATE SCHEMA ${name}`);
  onTestFinished(async () => {
    await admin.query(`DROP SCHEMA ${name} CASCADE`);
    await admin.end();
  });
  const sql = async (text, ...values) => (await admin.query(text, values)).rows;
  /** Ends the connections with this application name, and resolves once they are gone. */
  const disconnect = (application = name) =>
    sql("SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE application_name = $1", application);
  return { config, sql, disconnect };
}
