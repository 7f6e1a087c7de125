import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { chmodSync, existsSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { execa } from "execa";
import pg from "pg";
import { expect, onTestFinished } from "vitest";
import { scratch } from "./scratch.js";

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

/** A way to the server that can be `cut`, which ends its connections and refuses new ones until it is mended. */
export async function unreliableNetwork(config) {
  const url = new URL(config.connectionString);
  const [port, sockets] = [Number(url.port), new Set()];
  let isCut = false;
  const relay = createServer((near) => {
    if (isCut) return void near.destroy();
    const far = connect({ port, host: "127.0.0.1", noDelay: true });
    for (const socket of [near.setNoDelay(), far]) sockets.add(socket.on("error", () => {}));
    near.pipe(far).pipe(near);
  }).listen(0, "127.0.0.1");
  await once(relay, "listening");
  onTestFinished(() => void relay.close());
  url.port = relay.address().port;
  return {
    config: { ...config, connectionString: url.href },
    cut() {
      isCut = true;
      for (const socket of sockets) socket.destroy();
    },
    mend() {
      isCut = false;
    },
  };
}

/** Debian's PgBouncer, if it is installed. */
export const PGBOUNCER = ["/usr/sbin/pgbouncer"].find(existsSync);

/** Starts PgBouncer in front of a schema, on a socket of its own. It gives the connection options for each pool mode. */
export async function startPgBouncer(schema) {
  const { port, username, password } = new URL(POSTGRES);
  const target = `host=127.0.0.1 port=${port} dbname=postgres user=${username} password=${password}`;
  const pools = ["session", "transaction", "statement"].map(
    (mode) => `${mode} = ${target} pool_mode=${mode} connect_query='SET search_path = ${schema}'`,
  );
  const sockets = scratch();
  const settings = ["[databases]", ...pools, "[pgbouncer]", "auth_type = any", `unix_socket_dir = ${sockets}`];
  // The default would reset the search path too.
  settings.push("server_reset_query = SELECT pg_advisory_unlock_all()");
  const folder = scratch({ "pgbouncer.ini": settings.join("\n") });
  // It refuses to run as root.
  const user = process.getuid() === 0 ? ["-u", "postgres"] : [];
  chmodSync(folder, 0o755);
  chmodSync(sockets, 0o777);
  const child = execa(PGBOUNCER, [...user, join(folder, "pgbouncer.ini")], { reject: false });
  onTestFinished(async () => void (child.kill("SIGKILL") && (await child)));
  await expect.poll(() => existsSync(join(sockets, ".s.PGSQL.6432")), { timeout: 30_000 }).toBe(true);
  return (mode) => ({ host: sockets, port: 6432, user: username, database: mode });
}
