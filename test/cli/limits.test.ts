import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "@photostructure/sqlite";
import { expect, test } from "vitest";
import { gate } from "../support/gate.js";
import { echo, MAIN, startShell } from "./shell.js";

test("a task ends well though the store is locked for longer than a write usually waits", async () => {
  const answer = gate();
  const { json, data, model } = await startShell([[{ waitFor: answer.opened }, "The answer"]]);
  const running = json(["spawn", "go"]);
  await model.nextRequest();
  const locker = new DatabaseSync(join(data, "store.sqlite"), { timeout: 5000 });
  locker.exec("BEGIN IMMEDIATE");
  answer.open();
  // A command that waits the usual time for the lock has given up by now.
  expect(await json(["spawn", "--resumable", "later"])).toMatchObject({ error: expect.stringContaining("locked") });
  locker.exec("COMMIT");
  locker.close();
  expect(await running).toMatchObject({ state: "succeeded", answer: "The answer" });
});

test("a prompt or a message that the server could not take is refused before anything is stored", async () => {
  const { json, record, data } = await startShell();
  const refused = { exitCode: 2, error: expect.stringContaining("1048576 characters") };
  expect(await json(["spawn", "-"], { input: Buffer.alloc(50e6, "x") })).toMatchObject(refused);
  expect(existsSync(data)).toBe(false);
  const handle = await record("go");
  expect(await json(["send", handle, "-"], { input: "x".repeat(1.1e6) })).toMatchObject(refused);
  expect(await json(["wait", handle])).toMatchObject({ state: "succeeded", answer: "heard go" });
});

test("messages that do not fit in one turn together all arrive", async () => {
  const { json, record, model } = await startShell(() => "ok");
  const handle = await record("go");
  for (const letter of "ab") await json(["send", handle, "-"], { input: letter.repeat(600_000) });
  expect(await json(["wait", handle])).toMatchObject({ state: "succeeded" });
  const said = model.requests.at(-1).userTexts.join();
  expect([..."ab"].map((letter) => said.split(letter.repeat(600_000)).length)).toEqual([2, 2]);
});

test.skipIf(!existsSync("/dev/full"))("stdout on a full disk is a message on stderr", async () => {
  const { start } = await startShell();
  const { exitCode, stderr } = await start("sh", ["-c", '"$0" "$1" spawn go > /dev/full', process.execPath, MAIN]);
  expect([exitCode, stderr]).toEqual([1, expect.stringMatching(/stdout could not be written.*no space/)]);
});

test("streamed text is stored in a few events, and watch replays all of it", async () => {
  const deltas = Array.from({ length: 2000 }, (_, index) => `${index} `);
  const { json, lines } = await startShell([{ text: deltas }]);
  const texts = (await lines(["watch", (await json(["spawn", "go"])).task])).filter(({ type }) => type === "text");
  expect(texts.map(({ delta }) => delta).join("")).toBe(deltas.join(""));
  expect(texts.length).toBeLessThan(100);
});

test("prune deletes old finished tasks, and a conversation with the last of its tasks", async () => {
  const { json, list, record, sql, codex, model } = await startShell(echo);
  const [alone, first] = [await json(["spawn", "alone"]), await json(["spawn", "first"])];
  const second = await json(["spawn", "--continue", "second"]);
  const open = await record("open");
  sql(`UPDATE tasks SET active_at = 1 WHERE handle <> '${second.task}'`);
  expect(await json(["prune", "--older-than", "soon"])).toMatchObject({ exitCode: 2 });
  expect(await json(["prune", "--older-than", "90d"])).toMatchObject({ pruned: 2, exitCode: 0 });

  expect((await list()).map(({ task }) => task)).toEqual([second.task, open]);
  for (const { task } of [alone, first]) expect((await json(["watch", task])).error).toContain("no task");
  const files = readdirSync(join(codex.home.path, "sessions"), { recursive: true });
  expect(files.filter((name) => name.endsWith(".jsonl"))).toHaveLength(1);
  await json(["spawn", "--continue", "third"]);
  expect(model.requests.at(-1).userTexts).toContain("first");
});
