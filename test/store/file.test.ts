import { readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { DatabaseSync } from "@photostructure/sqlite";
import { expect, test, vi } from "vitest";
import { memoryStore } from "../../src/store/memory.js";
import { RecordStore } from "../../src/store/record-store.js";
import { openDatabase, readDatabase } from "../../src/store/sqlite/database.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { STORE } from "../../src/store/sqlite/session.js";
import { scratch } from "../support/scratch.js";
import { elsewhere, openStore, put } from "./processes.js";

const newPath = () => join(scratch(), "store.sqlite");
const storeError = (message) => ({ kind: "Store", message: expect.stringMatching(message) });

function execute(path, sql) {
  const db = new DatabaseSync(path);
  db.exec(sql);
  db.close();
}

async function filled(path) {
  const session = await openStore(path);
  await session.write(Array.from({ length: 200 }, (_, n) => put(`${n}`, "x".repeat(500))));
  await session.close();
}

function filesBeside(path) {
  const entries = readdirSync(dirname(path), { withFileTypes: true });
  const read = (name) => readFileSync(join(dirname(path), name), "latin1");
  return Object.fromEntries(entries.map((entry) => [entry.name, entry.isFile() ? read(entry.name) : ""]));
}

const ours = (spoil) => (path) => filled(path).then(() => spoil(path));

test.each([
  ["from a newer version", /newer.*Upgrade/, ours((path) => execute(path, "UPDATE versions SET version = 99"))],
  ["that lacks a table", /damaged.*owners/, ours((path) => execute(path, "DROP TABLE owners"))],
  ["that is cut short", /damaged/, ours((path) => truncateSync(path, 40_000))],
  ["with a ruined page", /damaged/, ours((path) => writeFileSync(path, readFileSync(path).fill(7, 81_920, 86_016)))],
  ["of text", /not a database/, (path) => writeFileSync(path, "Dear diary")],
  ["of one byte", /not a database/, (path) => writeFileSync(path, "\n")],
  ["of another program", /another program/, (path) => execute(path, "CREATE TABLE notes (text)")],
  ["of another program, in WAL", /another program/, (p) => execute(p, "PRAGMA journal_mode=WAL; CREATE TABLE t (a)")],
])("a file %s is refused and left as it was", async (_, message, make) => {
  const path = newPath();
  await make(path);
  const before = [filesBeside(path), statSync(path).mode];
  await expect(sqliteStore(path).open()).rejects.toMatchObject(storeError(message));
  expect([filesBeside(path), statSync(path).mode]).toEqual(before);
});

test("a newer version's file and log are left as they were when its writer was killed", async () => {
  const path = newPath();
  const writer = elsewhere(
    path,
    `await (await store.open()).close();
     const { DatabaseSync } = await import("@photostructure/sqlite");
     globalThis.db = new DatabaseSync(process.argv[1]);
     db.exec("UPDATE versions SET version = 99");
     console.log("written");`,
  );
  await writer.line();
  await writer.kill();
  const before = filesBeside(path);
  await expect(sqliteStore(path).open()).rejects.toMatchObject(storeError(/newer/));
  expect(filesBeside(path)).toEqual({ ...before, "store.sqlite-shm": expect.any(String) });
});

test("a path that cannot be a store is a clear error", async () => {
  for (const path of ["", ":memory:", undefined]) expect(() => sqliteStore(path)).toThrow(/sqliteStore needs/);
  await expect(sqliteStore(scratch()).open()).rejects.toMatchObject(storeError(/not a file/));
  await expect(sqliteStore(join(scratch({ a: "" }), "a", "b")).open()).rejects.toMatchObject(storeError(/the path/));
});

test("files and new folders are private, whatever characters the path has", async () => {
  const root = scratch();
  await (await openStore(join(root, "a b%41", "é#", "s?mode=ro"))).write([put("a")]);
  const made = readdirSync(root, { recursive: true }).map((name) => statSync(join(root, name)));
  expect(made).toHaveLength(7);
  for (const stats of made) expect(stats.mode & 0o777).toBe(stats.isFile() ? 0o600 : 0o700);
});

test("closing the last session lets go of the file and removes its log", async () => {
  const path = newPath();
  await filled(path);
  expect(readdirSync(dirname(path)).sort()).toEqual(["store.sqlite", "store.sqlite-locks"]);
});

test("an empty file becomes a private store", async () => {
  const path = join(scratch({ empty: "" }), "empty");
  await openStore(path);
  expect([path, `${path}-wal`].map((each) => statSync(each).mode & 0o777)).toEqual([0o600, 0o600]);
});

test("a full disk fails the write, keeps what was stored, and lets a smaller write through", async () => {
  const path = newPath();
  const writer = elsewhere(
    path,
    `const session = await store.open();
     await session.write([put("before", "kept")]);
     const error = await session.write([put("before", "lost"), put("big", "x".repeat(4e6))]).catch((error) => error);
     await session.write([put("after", "kept")]);
     console.log(JSON.stringify({ kind: error.kind, message: error.message }));`,
    { maxFileBlocks: 1000 },
  );
  expect(JSON.parse(await writer.line())).toEqual(storeError(/disk has room/));
  await writer.kill();
  expect(await (await openStore(path)).list("kind")).toEqual([
    { key: "key", id: "before", value: "kept" },
    { key: "key", id: "after", value: "kept" },
  ]);
});

test("deleted content leaves the file and its log while the session is still open", async ({ onTestFinished }) => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const path = newPath();
  const session = await openStore(path);
  await session.write([put("a", "a secret ".repeat(2000)), put("b", "a secret")]);
  vi.runOnlyPendingTimers();
  expect(JSON.stringify(filesBeside(path))).toContain("a secret");
  await session.write([put("b", "nothing"), { op: "delete", kind: "kind", key: "key", id: "a" }]);
  vi.runOnlyPendingTimers();
  expect(JSON.stringify(filesBeside(path))).not.toContain("a secret");
});

test("another component migrates its own tables, all or nothing, and the store does not mind them", async () => {
  const path = newPath();
  await filled(path);
  const scripts = ["CREATE TABLE tasks (name); INSERT INTO tasks VALUES ('a')", "ALTER TABLE tasks ADD n DEFAULT 1"];
  const tasks = (...migrations) => [STORE, { name: "tasks", migrations }];
  expect(readDatabase(path, tasks(scripts[0]))).toBeUndefined();
  (await openDatabase(path, tasks(scripts[0]))).db.close();
  await expect(openDatabase(path, tasks(...scripts, "nonsense"))).rejects.toMatchObject({ kind: "Store" });
  expect(() => readDatabase(path, tasks(...scripts))).toThrow(/older/);
  const { db } = await openDatabase(path, tasks(...scripts));
  expect(db.prepare("SELECT * FROM tasks").all()).toEqual([{ name: "a", n: 1 }]);
  db.close();
  expect(await (await openStore(path)).count("kind", "key")).toBe(200);
});

test("a reader creates nothing, cannot write, and sees a live writer's rows", async () => {
  const path = newPath();
  expect(readDatabase(join(dirname(path), "absent", "store.sqlite"), [STORE])).toBeUndefined();
  expect(filesBeside(path)).toEqual({});
  const count = () => {
    const { db } = readDatabase(path, [STORE]);
    expect(() => db.exec("DELETE FROM records")).toThrow(/readonly/);
    const { n } = db.prepare("SELECT count(*) AS n FROM records").get();
    db.close();
    return n;
  };
  await filled(path);
  const before = filesBeside(path);
  expect(count()).toBe(200);
  expect(filesBeside(path)).toEqual(before);
  await (await openStore(path)).write([put("new")]);
  expect(count()).toBe(201);
});

test.each([
  ...['[1,{"threadId":"a secr', "", "null", "{}", "[1]", "[1,null]", '[1,{"id":7}]', '["1",{}]'].map((value) => [
    value,
    /^the store's conversation record for the key "alpha" is damaged\. Restore[^"]*$/,
  ]),
  ["[2,{}]", /format 2.*Upgrade/],
])("the record %j is a clear error", async (value, message) => {
  const logged = [];
  const records = await RecordStore.open(memoryStore(), (_, { err }) => logged.push(err));
  await records.write([{ op: "put", kind: "conversation", key: "alpha", id: "", value }]);
  await expect(records.get("conversation", "alpha")).rejects.toMatchObject(storeError(message));
  expect([await records.scan("conversation"), logged]).toMatchObject([[], [storeError(message)]]);
});
