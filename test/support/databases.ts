// A server that finds no databases in its home spends a quarter of a short test on making them. So they are made once.

import { copyFileSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";

const databasesIn = (folder) => readdirSync(folder).filter((name) => name.endsWith(".sqlite"));

/** Vitest's global set-up, after the build: has the server make its databases, with no conversation in them. */
export async function setup() {
  const [{ Adapter }, { offlineCodex }, { DatabaseSync }] = await Promise.all([
    import("../../dist/index.js"),
    import("../../dist/testkit/index.js"),
    import("@photostructure/sqlite"),
  ]);
  const { home, options, close } = await offlineCodex(["Done"]);
  const adapter = await Adapter.open({ env: { ...options.env, HOME: home.path } });
  await adapter.run("first", "go");
  await adapter.deleteConversation("first");
  await adapter.close();
  // This folds each one's log into it.
  for (const name of databasesIn(home.path)) {
    const database = new DatabaseSync(join(home.path, name));
    database.exec("PRAGMA wal_checkpoint(TRUNCATE)");
    database.close();
  }
  process.env.CODEX_HOST_TEST_DATABASES = home.path;
  return close;
}

/** Gives a new home those databases. */
export function copyDatabases(home) {
  const from = process.env.CODEX_HOST_TEST_DATABASES;
  for (const name of databasesIn(from)) copyFileSync(join(from, name), join(home, name));
}

/** Takes them away again, for a test of a home's very first use. */
export function removeDatabases(home) {
  for (const name of databasesIn(home)) rmSync(join(home, name));
}
