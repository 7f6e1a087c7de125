// The fixture was written by an adapter that died in a tool call. Every release must open it, so it is never remade.

import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Ledger } from "../../src/store/ledger.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { onFake } from "../support/open.js";
import { scratch } from "../support/scratch.js";

const ship = { name: "ship", description: "Ships an order", inputSchema: { type: "object" }, execute: () => "shipped" };

function formatOne() {
  const path = join(scratch(), "store.sqlite");
  copyFileSync(new URL("../../fixtures/store-format-1.sqlite", import.meta.url), path);
  return sqliteStore(path);
}

test("every kind of record in format 1 can be read", async () => {
  const ledger = await Ledger.open(formatOne());
  const counts = { conversation: 2, inbox: 3, delivery: 1, turn: 1, launch: 1, journal: 1, receipt: 1 };
  for (const [kind, count] of Object.entries(counts)) expect(await ledger.scan(kind)).toHaveLength(count);
  await ledger.close();
});

test("an adapter goes on from a store of format 1", async () => {
  const { adapter, fake, start } = await onFake({ store: formatOne(), tools: [ship] });
  expect(adapter.recovered()).toMatchObject({
    turns: [{ key: "cut-off", idempotencyKey: "order-2", toolStarted: true }],
    launches: [{ key: "cut-off", name: "ship", arguments: { order: 2 } }],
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
