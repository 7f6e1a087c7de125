import { once } from "node:events";
import { createServer } from "node:net";
import { inspect } from "node:util";
import { execa } from "execa";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { postgresStore } from "../../src/store/postgres/index.js";
import { storeContract } from "../../src/testkit/index.js";
import { failureOf } from "../support/outcomes.js";
import { emptySchema, PGBOUNCER, POSTGRES, startPgBouncer, unreliableNetwork } from "../support/postgres.js";
import { put } from "./processes.js";

async function openStore(config) {
  const session = await postgresStore(config).open();
  onTestFinished(() => session.close());
  return session;
}

test.each([[undefined], [""], [5], [new pg.Pool()]])("postgresStore refuses what is no connection (%#)", (given) => {
  expect(() => postgresStore(given)).toThrow(/needs a connection string/);
});

test("a server that hangs up is a Store error without the password", async () => {
  const server = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const error = await failureOf(postgresStore(`postgres://me:s3cret@127.0.0.1:${server.address().port}/db`).open());
  expect(error).toMatchObject({ kind: "Store", message: expect.stringContaining("could not be reached") });
  expect(inspect(error)).not.toContain("s3cret");
});

describe.skipIf(!POSTGRES)("the PostgreSQL store", () => {
  for (const { name, run } of storeContract(async () => postgresStore((await emptySchema()).config))) test(name, run);

  test("many sessions open an empty database at once", async () => {
    const { config, sql } = await emptySchema();
    const sessions = await Promise.all(Array.from({ length: 20 }, () => openStore(config)));
    await Promise.all(sessions.map((session, n) => session.write([put(`${n}`)])));
    expect(await sessions[0].count("kind", "key")).toBe(20);
    expect(await sql("SELECT version FROM codex_host_schema")).toEqual([{ version: 1 }]);
  });

  test("a newer schema is refused and left as it is", async () => {
    const { config, sql } = await emptySchema();
    await (await openStore(config)).write([put("a")]);
    await sql("UPDATE codex_host_schema SET version = 99");
    const error = await failureOf(postgresStore(config).open());
    expect(error).toMatchObject({ kind: "Store", message: expect.stringMatching(/version 99.*Upgrade/) });
    expect(await sql("SELECT version FROM codex_host_schema, codex_host_records")).toEqual([{ version: 99 }]);
  });

  test("a session takes one lock, however many keys it owns", async () => {
    const { config, sql } = await emptySchema();
    const session = await openStore(config);
    await Promise.all(Array.from({ length: 200 }, (_, n) => session.claim(`${n}`)));
    const locks = await sql(
      "SELECT FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND application_name = $1",
      config.application_name,
    );
    expect(locks).toHaveLength(1);
  });

  test("a killed process's writes stay, and its keys come free", async () => {
    const { config } = await emptySchema();
    const script = `import { postgresStore } from "codex-host/postgres";
      const session = await postgresStore(JSON.parse(process.env.CONFIG)).open();
      await session.claim("key");
      await session.write([${JSON.stringify(put("a", "kept"))}]);
      console.log("ready");`;
    const env = { CONFIG: JSON.stringify(config) };
    const child = execa(process.execPath, ["--input-type=module", "-e", script], { env, reject: false });
    onTestFinished(() => void child.kill("SIGKILL"));
    await once(child.stdout, "data");
    const session = await openStore(config);
    expect(await session.claim("key")).toBe(false);
    child.kill("SIGKILL");
    await child;
    // The server hears of the death through its socket, which may be after we have.
    await expect.poll(() => session.claim("key"), { timeout: 30_000 }).toBe(true);
    expect(await session.get("kind", "key", "a")).toBe("kept");
  });

  test("a session that loses its connection goes on with its keys, and still listens", async () => {
    const { config, disconnect } = await emptySchema();
    const session = await openStore(config);
    const heard = [];
    await session.listen((topic) => heard.push(topic));
    await session.claim("key");
    await disconnect();
    expect(await session.count("kind", "key")).toBe(0);
    await session.write([put("a")]);
    const other = await openStore(config);
    expect(await other.claim("key")).toBe(false);
    await other.notify("news");
    await expect.poll(() => heard).toEqual([undefined, "news"]);
  });

  test("a session writes nothing to a key that another had during its break, until it has released it", async () => {
    const { config } = await emptySchema();
    const network = await unreliableNetwork(config);
    const [session, other] = [await openStore(network.config), await openStore(config)];
    const lost = new Promise((resolve) => session.onLost(resolve));
    await session.claim("key");
    network.cut();
    await expect.poll(() => other.claim("key"), { timeout: 30_000 }).toBe(true);
    await other.release("key");
    network.mend();
    expect(await lost).toEqual(["key"]);
    await expect.poll(() => session.count("kind", "key").catch(() => {}), { timeout: 30_000 }).toBe(0);
    for (const call of [session.write([put("a")]), session.claim("key")].map(failureOf))
      expect(await call).toMatchObject({ kind: "Store", code: "connectionLost" });
    await session.release("key");
    expect(await session.claim("key")).toBe(true);
    expect(await other.list("kind")).toEqual([]);
  });

  test("a write whose connection is lost before its commit lands whole on the next", async () => {
    const { config, sql, disconnect } = await emptySchema();
    const session = await openStore(config);
    await session.write([put("held", "old")]);
    await sql("BEGIN");
    await sql("SELECT FROM codex_host_records FOR UPDATE");
    const writing = session.write([put("new", "new"), put("held", "new")]);
    const waiting = () => sql("SELECT FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))");
    await expect.poll(waiting, { timeout: 30_000 }).not.toEqual([]);
    await disconnect();
    await sql("ROLLBACK");
    await writing;
    expect((await session.list("kind")).map(({ value }) => value)).toEqual(["new", "new"]);
  });

  test("a write that the server refuses changes nothing, and the session goes on", async () => {
    const { config, sql } = await emptySchema();
    const session = await openStore(config);
    await sql("ALTER TABLE codex_host_records ADD CHECK (value <> 'refused')");
    expect(await failureOf(session.write([put("a"), put("b", "refused")]))).toMatchObject({ kind: "Store" });
    await session.write([put("c")]);
    expect(await session.list("kind")).toEqual([{ key: "key", id: "c", value: "" }]);
  });

  test("two writes that take the same rows in opposite order both land", async () => {
    const { config } = await emptySchema();
    const [one, other] = [await openStore(config), await openStore(config)];
    const rows = (value) => Array.from({ length: 50 }, (_, n) => put(`${n}`, value));
    await Promise.all([one.write(rows("one")), other.write(rows("other").reverse())]);
    expect(new Set((await one.list("kind")).map(({ value }) => value)).size).toBe(1);
  });

  test.skipIf(!PGBOUNCER)(
    "a pooler is refused unless it is in session mode, and keeps no setting of ours",
    async () => {
      const pooled = await startPgBouncer((await emptySchema()).config.application_name);
      for (const mode of ["transaction", "statement"]) {
        const error = await failureOf(postgresStore(pooled(mode)).open());
        expect(error).toMatchObject({ kind: "Store", message: expect.stringContaining("session mode") });
      }
      const client = new pg.Client(pooled("transaction"));
      await client.connect();
      expect((await client.query("SHOW lock_timeout")).rows).toEqual([{ lock_timeout: "0" }]);
      await client.end();
      const [one, other] = [await openStore(pooled("session")), await openStore(pooled("session"))];
      expect([await one.claim("key"), await other.claim("key")]).toEqual([true, false]);
    },
  );
});
