import { readFileSync, rmdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Adapter } from "../../src/index.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { gate } from "../support/gate.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { echo, printed, stallOnce, startShell } from "./shell.js";

test("--resumable only records; wait drives it from any folder, with what was sent, and only once", async () => {
  const { run, follow, list, model } = await startShell();
  const recorded = await run(["spawn", "--resumable", "first"]);
  const [, task] = /^task (\S+): /.exec(recorded.stdout);
  expect(await list()).toMatchObject([{ task, state: "resumable", continuable: false }]);
  expect((await run(["watch", task])).stderr).toContain(`wait ${task}`);
  expect((await run(["send", task, "second"])).stdout).toContain("kept for its next run");
  expect(model.requests).toEqual([]);

  const answer = { exitCode: 0, stdout: "heard first\n\nsecond" };
  expect(await follow(recorded, "", { cwd: scratch() })).toMatchObject(answer);
  expect(await run(["wait", task])).toMatchObject(answer);
  expect(model.requests).toHaveLength(1);
});

test("a detached task outlives its shell; watch follows it, send steers it, and wait waits for it", async () => {
  const held = gate();
  const { start, run, json, follow, model } = await startShell((request, index) =>
    index === 0 ? [{ text: "Early", phase: "commentary" }, shell("true"), { waitFor: held.opened }] : echo(request),
  );
  const { stdout } = await start("sh", ["-c", "codex-host spawn --detached --json go; kill -HUP 0"], {
    detached: true,
  });
  const spawned = JSON.parse(stdout);
  expect(spawned).toMatchObject({ state: "running", next: `codex-host watch ${spawned.task}` });
  await model.nextRequest();
  const waiting = run(["wait", spawned.task]);
  const watching = follow(spawned);
  await Promise.all([printed(waiting.stderr, /waiting/), printed(watching.stderr, /Early/)]);
  const steered = printed(watching.stderr, /> turn left/);
  expect(await json(["send", spawned.task, "turn left"])).toMatchObject({ exitCode: 0, state: "running" });
  await steered;
  held.open();
  for (const result of [await waiting, await watching])
    expect(result).toMatchObject({ exitCode: 0, stdout: "heard turn left" });
  expect(model.requests).toHaveLength(2);
});

test("a task that another spawned with --detached outlives the cancelling of its caller", async () => {
  const held = gate();
  const other = scratch();
  const { run, list, json, model, cwd } = await startShell(({ lastUserText, lastToolOutput }) => {
    if (lastUserText === "inner") return [{ waitFor: held.opened }, "inner done"];
    const spawn = `codex-host spawn -C ${other} --json`;
    const step = shell(`${spawn} inner > refused; ${spawn} --detached inner; sleep 600`);
    return lastToolOutput ? { stall: true } : step;
  });
  const outer = run(["spawn", "--sandbox", "danger-full-access", "outer"]);
  await model.nextRequest(({ lastUserText }) => lastUserText === "inner");
  expect(JSON.parse(readFileSync(join(cwd, "refused"), "utf8")).next).toContain("spawn --detached <PROMPT>");
  await run(["cancel", (await list())[0].task]);
  await outer;
  const inner = await list("-C", other);
  held.open();
  expect(await json(["wait", inner[0].task])).toMatchObject({ answer: "inner done" });
  expect(inner).toMatchObject([{ state: "running" }]);
  expect(model.requests.filter(({ lastUserText }) => lastUserText.includes("inner"))).toHaveLength(1);
});

test("after kill -9 a task is resumable at once, and of two waits one finishes it in its conversation", async () => {
  const { run, list, model } = await startShell([shell("echo BEFORE"), { stall: true }, "Finished"]);
  const driver = run(["spawn", "go"]);
  await model.nextRequest(({ lastToolOutput }) => lastToolOutput !== undefined);
  expect(await list()).toMatchObject([{ state: "running", continuable: false }]);
  driver.kill("SIGKILL");
  await driver;
  const [row] = await list();
  expect(row).toMatchObject({ state: "resumable", continuable: true });
  const results = await Promise.all([run(["wait", row.task]), run(["wait", row.task])]);
  expect(results).toMatchObject([{ stdout: "Finished" }, { stdout: "Finished" }]);
  expect(model.requests).toHaveLength(3);
  expect(Object.values(model.requests[2].toolOutputs).join()).toContain("BEFORE");
});

test.each([
  ["SIGINT", 130],
  ["SIGTERM", 143],
  ["SIGHUP", 129],
])("%s exits with %i and leaves the task resumable", async (signal, exitCode) => {
  const { run, list, model } = await startShell(stallOnce);
  const driver = run(["spawn", "go"]);
  await model.nextRequest();
  process.kill(driver.pid, signal);
  expect(await driver).toMatchObject({ exitCode, stdout: "", stderr: expect.stringMatching(/codex-host wait \S+`$/) });
  expect(await list()).toMatchObject([{ state: "resumable" }]);
});

test("cancel interrupts a running task, after which send refuses and points to --session", async () => {
  const { run, json, list, follow, model } = await startShell(stallOnce);
  const driver = run(["spawn", "go"]);
  await model.nextRequest();
  const [{ task }] = await list();
  expect(await json(["cancel", task])).toMatchObject({ exitCode: 0, state: "cancelled" });
  expect(await driver).toMatchObject({ exitCode: 1, stdout: "" });
  const refused = await json(["send", task, "more"]);
  expect(refused).toMatchObject({ exitCode: 1, next: `codex-host spawn --session ${task} <PROMPT>` });
  expect((await follow(refused)).stdout).toBe("heard hinted");
  expect(await json(["cancel", (await list())[0].task])).toMatchObject({ exitCode: 1, state: "succeeded" });
});

test("a task that is cancelled before it ran never runs", async () => {
  const { json, record, model } = await startShell();
  const task = await record("go");
  expect(await json(["cancel", task])).toMatchObject({ exitCode: 0, next: "codex-host spawn <PROMPT>" });
  expect(await json(["wait", task])).toMatchObject({ exitCode: 1, state: "cancelled" });
  expect(model.requests).toEqual([]);
});

test("a task whose workspace is gone says so, and can be cancelled", async () => {
  const { json, record, follow } = await startShell();
  const folder = scratch();
  const task = await record("-C", folder, "go");
  rmdirSync(folder);
  const result = await json(["wait", task]);
  expect(result).toMatchObject({ exitCode: 1, state: "resumable", error: expect.stringContaining("is gone") });
  expect((await follow(result)).stdout).toContain("cancelled");
});

test("a task cannot wait for itself", async () => {
  const { json, record } = await startShell();
  const task = await record("go");
  const result = await json(["wait", task], { env: { CODEX_HOST_TASK_ID: task } });
  expect(result).toMatchObject({ exitCode: 1, error: expect.stringContaining("itself") });
});

test("a task starts no turn of another conversation, which would run with its folder and sandbox", async () => {
  const { json, data, codex, model } = await startShell();
  const store = sqliteStore(join(data, "store.sqlite"));
  const other = await Adapter.open({ ...codex.options, store, lazy: true });
  const at = new Date(Date.now() + 300);
  await other.inbox("another task's").add("due", { at });
  await other.close();
  await expect.poll(() => Date.now()).toBeGreaterThan(at.getTime());
  const before = model.requests.length;
  expect(await json(["spawn", "mine"])).toMatchObject({ exitCode: 0 });
  expect(model.requests.slice(before).map(({ lastUserText }) => lastUserText)).toEqual(["mine"]);
});
