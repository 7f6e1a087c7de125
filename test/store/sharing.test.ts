import { readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { holdPresence, isPresent } from "../../src/store/sqlite/presence.js";
import { scratch } from "../support/scratch.js";
import { elsewhere, openStore } from "./processes.js";

test("twenty processes create one file at once, all write, and each key gets one owner", async () => {
  const path = join(scratch(), "new", "store.sqlite");
  const source = `console.log("ready"); await go;
    const session = await store.open();
    await session.write([put(String(process.pid))]);
    await session.claim(String(process.pid));
    console.log(await session.claim("contested"));`;
  const hosts = Array.from({ length: 20 }, () => elsewhere(path, source));
  await Promise.all(hosts.map((host) => host.line()));
  for (const host of hosts) host.go();
  const claims = await Promise.all(hosts.map((host) => host.line()));
  expect(claims.sort()).toEqual([...Array(19).fill("false"), "true"]);
  const session = await openStore(path);
  const rows = await session.list("kind");
  expect(await Promise.all(rows.map(({ id }) => session.claim(id)))).toEqual(Array(20).fill(false));
});

test("a killed owner's keys are free at once, though its child lives, and its lock file is cleared away", async () => {
  const path = join(scratch(), "store.sqlite");
  const owner = elsewhere(
    path,
    `await (await store.open()).claim("key");
     const { spawn } = await import("node:child_process");
     const child = spawn(process.execPath, ["-e", "setTimeout(() => {}, 60000)"], { stdio: "ignore" });
     gc(); await new Promise(setImmediate);
     console.log(child.pid);`,
  );
  const orphan = Number(await owner.line());
  onTestFinished(() => void process.kill(orphan));
  const session = await openStore(path);
  expect(await session.claim("key")).toBe(false);
  await owner.kill();
  expect(await session.claim("key")).toBe(true);
  await session.close();
  await (await openStore(path)).close();
  expect(readdirSync(`${path}-locks`)).toEqual([]);
});

test("a second session in the owner's process, by another path, does not free the owner's lock", async () => {
  const path = join(scratch(), "store.sqlite");
  await (await openStore(path)).claim("key");
  const alias = join(scratch(), "alias");
  symlinkSync(path, alias);
  const second = await openStore(alias);
  expect(await second.claim("key")).toBe(false);
  await second.close();
  expect(await elsewhere(path, `console.log(await (await store.open()).claim("key"))`).line()).toBe("false");
});

test("a kill in mid-stream keeps every write that resolved, and no half of one", async () => {
  const path = join(scratch(), "store.sqlite");
  for (const wait of [1, 40, 400]) {
    const writer = elsewhere(
      path,
      `const session = await store.open();
       for (let n = 1; ; n++) {
         await session.write([put("a", String(n)), put("filler", "x".repeat(20000) + n), put("b", String(n))]);
         if (n === ${wait}) console.log(n);
       }`,
    );
    await writer.line();
    await writer.kill();
    const session = await openStore(path);
    const [a, b] = [await session.get("kind", "key", "a"), await session.get("kind", "key", "b")];
    expect(Number(a)).toBeGreaterThanOrEqual(wait);
    expect(b).toBe(a);
    await session.close();
  }
});

test("a holder is present until it lets go, and an id that is not one of ours never is", () => {
  const file = join(scratch(), "store.sqlite");
  const { id, release } = holdPresence(file);
  expect([isPresent(file, id), isPresent(file, `./${id}`), isPresent(file, "")]).toEqual([true, false, false]);
  release();
  expect(isPresent(file, id)).toBe(false);
});
