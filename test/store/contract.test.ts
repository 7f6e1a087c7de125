import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { memoryStore } from "../../src/store/memory.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { storeContract } from "../../src/testkit/index.js";

const folder = mkdtempSync(join(tmpdir(), "store-contract-"));
afterAll(() => rmSync(folder, { recursive: true }));

describe.each([
  ["memory", memoryStore],
  ["SQLite", () => sqliteStore(join(mkdtempSync(join(folder, "case-")), "store.sqlite"))],
])("the %s store", (_, makeStore) => {
  for (const { name, run } of storeContract(makeStore)) test(name, run);
});

test.each([
  ["lets anyone claim a key", /one owner/, () => ({ claim: async () => true })],
  ["keeps keys when it closes", /closing frees/, () => ({ close: async () => {} })],
  ["lists newest first", /oldest first/, (s) => ({ list: async (...args) => (await s.list(...args)).reverse() })],
  ["ignores trims", /a trim/, (s) => ({ write: (changes) => s.write(changes.filter(({ op }) => op !== "trim")) })],
  ["loses lone surrogates", /any string/, (s) => ({ get: async (...args) => (await s.get(...args))?.toWellFormed() })],
  [
    "writes change by change",
    /fails changes nothing/,
    (s) => ({
      async write(changes) {
        for (const change of changes) await s.write([change]);
      },
    }),
  ],
])("the contract fails a store that %s", async (_, expected, fault) => {
  const cases = storeContract(() => {
    const store = memoryStore();
    return { open: () => store.open().then((session) => ({ ...session, ...fault(session) })) };
  });
  const failed = [];
  for (const { name, run } of cases) await run().catch(() => failed.push(name));
  expect(failed).toContainEqual(expect.stringMatching(expected));
});
