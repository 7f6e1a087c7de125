// The fixtures were written by an adapter that died in a tool call. Every release must open them, so they are never remade.

import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { postgresStore } from "../../src/store/postgres/index.js";
import { RecordStore } from "../../src/store/record-store.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { onFake } from "../support/open.js";
import { emptySchema, POSTGRES } from "../support/postgres.js";
import { scratch } from "../support/scratch.js";

const ship = { name: "ship", description: "Ships an order", inputSchema: { type: "object" }, execute: () => "shipped" };

function inSqlite() {
  const path = join(scratch(), "store.sqlite");
  copyFileSync(new URL("../../fixtures/store-format-1.sqlite", import.meta.url), path);
  return sqliteStore(path);
}

async function inPostgres() {
  const { config, sql } = await emptySchema();
  await sql(readFileSync(new URL("../../fixtures/postgres-format-1.sql", import.meta.url), "utf8"));
  return postgresStore(config);
}

describe.each(POSTGRES ? [inSqlite, inPostgres] : [inSqlite])("%o", (formatOne) => {
  test("every kind of record in format 1 can be read", async () => {
    const records = await RecordStore.open(await formatOne());
    const counts = { conversation: 2, inbox: 3, delivery: 1, turn: 1, launch: 1, journal: 1, receipt: 1 };
    for (const [kind, count] of Object.entries(counts)) expect(await records.scan(kind)).toHaveLength(count);
    await records.close();
  });

  test("an adapter goes on from a store of format 1", async () => {
    const { adapter, fake, start } = await onFake({ store: await formatOne(), tools: [ship] });
    expect(adapter.recovered()).toMatchObject({
      turns: [{ key: "cut-off", idempotencyKey: "order-2", toolStarted: true }],
      calls: [{ key: "cut-off", name: "ship", arguments: { order: 2 } }],
    });
    expect((await adapter.conversations()).map(({ key }) => key).sort()).toEqual(["cut-off", "finished"]);
    expect(await adapter.usage("finished")).toMatchObject({ contextWindow: 1000, total: { inputTokens: 10 } });
    expect(await adapter.inbox("odd\0\ud800").size()).toBe(1);

    const repeat = await adapter.run("finished", "Ship order 1", { idempotencyKey: "order-1" });
    expect(repeat.text).toBe("Order 1 is on its way");
    expect(fake.paramsOf("turn/start")).toEqual([]);

    const { turn, server } = await start("finished", "And now?");
    expect(server.threadId).toBe("thread-1");
    expect(server.input.join(" ")).toMatch(/A note for later.*And now\?/s);
    server.complete();
    await turn.result();
    expect(await adapter.inbox("finished").size()).toBe(0);
  });
});
