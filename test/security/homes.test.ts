import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { root } from "../docs/pages.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { host, LINUX } from "./host.js";

beforeEach(({ skip }) => skip(!LINUX, "isolation needs Linux"));

function homesIn(home) {
  const folder = join(home, "codex-host/homes");
  return existsSync(folder) ? readdirSync(folder) : [];
}

test("a key's HOME lasts through a restart, is closed to other keys, and goes with its conversation", async () => {
  const [it, db] = [await host(), join(scratch(), "store.db")];
  const folders = { alice: scratch(), bob: scratch(), open: scratch() };
  const conversation = (key) => ({ cwd: folders[key], isolation: key !== "open" });
  const start = () => it.start({ store: sqliteStore(db), conversation });
  const first = await start();
  // Go's module cache is read-only in the same way.
  await it.attempt(first, shell("mkdir ~/cache && echo cached-by-alice > ~/cache/a && chmod -R a-w ~"));
  await first.close();

  const second = await start();
  const read = shell(`cat ~/cache/a ${it.home}/codex-host/homes/*/cache/a`);
  expect(await it.attempt(second, read)).toContain("cached-by-alice");
  for (const key of ["bob", "open"]) expect(await it.attempt(second, read, key)).not.toContain("cached-by-alice");
  expect(homesIn(it.home)).toHaveLength(2);

  await second.deleteConversation("bob");
  await second.closeConversation("alice");
  expect([homesIn(it.home), readdirSync(join(it.home, "codex-host/scratch"))]).toEqual([[], []]);
  expect(await it.attempt(second, read)).not.toContain("cached-by-alice");
});

test("with no store a HOME goes at the close or, after a kill, at the next open", async () => {
  const [it, cwd] = [await host(), scratch()];
  const program = `
    import { Adapter } from "codex-host";
    const adapter = await Adapter.open({ cwd: process.argv[1], isolation: true });
    await adapter.run("alice", "hello");
    process.kill(process.pid, "SIGKILL");`;
  const options = { cwd: root, env: it.codex.options.env, reject: false };
  const child = execa(process.execPath, ["--input-type=module", "-e", program, cwd], options);
  onTestFinished(() => void child.kill());
  expect(await child).toMatchObject({ signal: "SIGKILL" });
  const [left] = homesIn(it.home);
  expect(left).toBeDefined();

  const adapter = await it.start({ cwd, isolation: true });
  await adapter.run("alice", "hello");
  await expect.poll(() => homesIn(it.home).map((name) => name === left), { timeout: 20_000 }).toEqual([false]);
  await adapter.close();
  expect(homesIn(it.home)).toEqual([]);
});
