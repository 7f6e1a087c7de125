import { copyFileSync, existsSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratch } from "../support/scratch.js";
import { startShell } from "./shell.js";

test("an empty workspace lists nothing on stdout, and nothing is created", async () => {
  const { run, data, cwd } = await startShell();
  expect(await run(["list"])).toMatchObject({ exitCode: 0, stdout: "", stderr: expect.stringContaining("spawn <") });
  expect(await run(["list", "--json"])).toMatchObject({ exitCode: 0, stdout: "", stderr: "" });
  expect(existsSync(data)).toBe(false);
  expect(readdirSync(cwd)).toEqual([]);
});

test("a row keeps its usage, starts with its handle, and is found through a link or a trailing slash", async () => {
  const { run, json, list, cwd } = await startShell([["ok", { usage: { inputTokens: 70, outputTokens: 3 } }]]);
  const { task } = await json(["spawn", 'two\n"lines"']);
  const usage = { input_tokens: 70, output_tokens: 3 };
  const next = `codex-host watch ${task}`;
  const rows = [{ task, state: "succeeded", prompt: 'two\n"lines"', continuable: true, usage, next }];
  const link = join(scratch(), "link");
  symlinkSync(cwd, link);
  for (const folder of [`${cwd}/`, link]) expect(await list("-C", folder)).toEqual(rows);
  expect((await run(["list"])).stdout).toMatch(new RegExp(`^${task} +succeeded .* two "lines"$`));
  expect(await list("-C", scratch())).toEqual([]);
});

test("a record with no activity time is ordered by its start", async () => {
  const { record, list, sql } = await startShell();
  await Promise.all(["a", "b", "c"].map((prompt) => record(prompt)));
  sql(`UPDATE tasks SET started_at = 1, active_at = 30 WHERE prompt = '"a"';
       UPDATE tasks SET started_at = 40, active_at = NULL WHERE prompt = '"b"';
       UPDATE tasks SET started_at = 20, active_at = NULL WHERE prompt = '"c"'`);
  expect((await list()).map(({ prompt }) => prompt)).toEqual(["b", "a", "c"]);
});

test("an unreadable record lists as unknown, leaves the others alone, and is an error to wait and watch", async () => {
  const { run, json, record, list, sql } = await startShell();
  const sound = await record("sound");
  const damage = [
    "flags = '{broken'",
    "flags = '[]'",
    "prompt = x'00ff'",
    "prompt = '7'",
    "state = 'odd'",
    "state = 'succeeded'",
    "state = 'failed', outcome = '{}'",
    "conversation = x'ff', flags = x'ff', title = x'ff', runs = 'x', input_tokens = x'ff'",
  ];
  const copy = (change, index) =>
    `INSERT INTO tasks (handle, workspace, conversation, prompt, flags, started_at)
       SELECT handle || ${index}, workspace, conversation, prompt, flags, 1 FROM tasks WHERE handle = '${sound}';
     UPDATE tasks SET ${change} WHERE handle = '${sound}${index}';`;
  sql(damage.map(copy).join(""));
  expect(await list()).toMatchObject([
    { task: sound, state: "resumable", prompt: "sound" },
    ...damage.map(() => ({ state: "unknown", continuable: false })),
  ]);
  expect((await run(["list"])).stdout.match(/ unknown /g)).toHaveLength(damage.length);
  for (const command of ["wait", "watch"])
    expect(await json([command, `${sound}0`])).toMatchObject({ exitCode: 1, state: "unknown" });
});

// Every release must read this file, so it is never remade. Its workspace is the one folder that all machines have.
test("tasks of format 1 are listed and replayed", async () => {
  const { list, run, data } = await startShell();
  mkdirSync(data);
  copyFileSync(new URL("../../fixtures/tasks-format-1.sqlite", import.meta.url), join(data, "store.sqlite"));
  const rows = await list("-C", "/");
  expect(rows).toMatchObject([
    { state: "resumable", prompt: "Never run", continuable: false },
    { state: "resumable", prompt: "Cut off", continuable: true },
    { state: "cancelled", prompt: "Called off" },
    { state: "failed", prompt: "Too slow" },
    { state: "succeeded", prompt: "Say hello", usage: { input_tokens: 10, output_tokens: 5 } },
  ]);
  expect(readdirSync(data)).toEqual(["store.sqlite"]);
  const replay = await run(["watch", rows[4].task]);
  expect(replay).toMatchObject({ stdout: "Hello", stderr: expect.stringContaining("> Say hello") });
});

// Nor is this one, which also has turns, declined and open requests, a kept message and a cancel that nobody heard.
test("tasks of format 1 with marks are listed, replayed, decided and run", async () => {
  const { list, json, lines, data, model } = await startShell();
  mkdirSync(data);
  copyFileSync(new URL("../../fixtures/tasks-format-1-marks.sqlite", import.meta.url), join(data, "store.sqlite"));
  const rows = await list("-C", "/");
  expect(rows).toMatchObject([
    { state: "resumable", prompt: "Recorded" },
    { state: "resumable", prompt: "Cancelling" },
    { state: "resumable", prompt: "Waiting", waiting: [{ type: "command", reason: "Please" }] },
    { state: "succeeded", prompt: "Declined", usage: { input_tokens: 20, output_tokens: 10 } },
  ]);
  const [recorded, cancelling, waiting, declined] = rows.map(({ task }) => task);
  const replay = await lines(["watch", declined]);
  expect(replay.map(({ type }) => type).join(" ")).toBe(
    "prompt text item approval decision item usage withdrawn text text usage withdrawn ",
  );
  expect(replay.at(-1)).toMatchObject({ answer: "Gave up", declined: [{ reason: "Please" }] });
  expect(await json(["approve", waiting])).toMatchObject({ exitCode: 0, requestId: rows[2].waiting[0].id });
  expect(await json(["approve", waiting])).toMatchObject({ error: expect.stringContaining("is not waiting") });
  expect(await json(["wait", cancelling])).toMatchObject({ state: "cancelled" });
  expect(await json(["wait", recorded])).toMatchObject({ answer: "heard Recorded\n\nA note" });
  expect(model.requests).toHaveLength(1);
});

test.runIf(process.platform === "linux")("data is in the platform's folder by default", async () => {
  const { run } = await startShell();
  const home = scratch();
  await run(["spawn", "--resumable", "go"], { env: { CODEX_HOST_DATA_DIR: undefined, XDG_DATA_HOME: home } });
  expect(readdirSync(join(home, "codex-host"))).toContain("store.sqlite");
});
