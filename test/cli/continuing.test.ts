import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gate } from "../support/gate.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { echo, printed, stallOnce, startShell } from "./shell.js";

test("--continue takes the most recently active conversation, and a send is activity", async () => {
  const { run, list, model } = await startShell(stallOnce);
  const older = run(["spawn", "older"]);
  await model.nextRequest();
  older.kill("SIGINT");
  await older;
  await run(["spawn", "newer"]);
  const before = await list();
  expect(before).toMatchObject([{ prompt: "newer" }, { prompt: "older" }]);
  await run(["send", before[1].task, "a note"]);
  const listed = await run(["list"]);
  expect(listed.stdout).toMatch(/older\n.*newer$/);
  expect(listed.stderr).toBe(`next: use \`codex-host wait ${before[1].task}\``);
  await run(["spawn", "--continue", "more"]);
  expect(model.requests[2].userTexts).toContain("older");
  expect(model.requests[2].userTexts).not.toContain("newer");
});

test("a running conversation refuses new tasks, and one recorded earlier waits for its turn", async () => {
  const held = gate();
  const { run, json, record, model } = await startShell((request) => [
    ...(request.lastUserText === "slow" ? [{ waitFor: held.opened }] : []),
    echo(request),
  ]);
  const { task: first } = await json(["spawn", "first"]);
  const [slow, queued] = [await record("--session", first, "slow"), await record("--continue", "queued")];
  const driver = run(["wait", slow]);
  await model.nextRequest(({ lastUserText }) => lastUserText === "slow");
  for (const flags of [["--session", slow], ["--session", first], ["--continue"]]) {
    expect(await json(["spawn", ...flags, "no"])).toMatchObject({
      exitCode: 1,
      error: expect.stringContaining("is running"),
      next: `codex-host wait ${slow}`,
    });
  }
  expect((await run(["list"])).stderr).not.toContain("--continue");
  const second = run(["wait", queued]);
  await printed(second.stderr, /waiting/);
  expect(model.requests).toHaveLength(2);
  held.open();
  expect([(await driver).stdout, (await second).stdout]).toEqual(["heard slow", "heard queued"]);
  expect(model.requests[2].userTexts).toEqual(expect.arrayContaining(["first", "slow"]));
});

test("a continued task does not inherit the sandbox", async () => {
  const { run, cwd } = await startShell(({ lastToolOutput, lastUserText }) =>
    lastToolOutput ? "done" : shell(`touch ${lastUserText}`),
  );
  await run(["spawn", "--sandbox", "workspace-write", "one"]);
  expect((await run(["spawn", "--continue", "two"])).stdout).toBe("done");
  expect(["one", "two"].filter((name) => existsSync(join(cwd, name)))).toEqual(["one"]);
});

test("a task that never ran, or is from another workspace, cannot be continued", async () => {
  const { json, record, list, model } = await startShell();
  const nothing = { exitCode: 1, next: "codex-host spawn <PROMPT>" };
  expect(await json(["spawn", "--continue", "go"])).toMatchObject(nothing);
  const task = await record("never run");
  expect(await json(["spawn", "--continue", "go"])).toMatchObject(nothing);
  expect(await json(["spawn", "--session", task, "go"])).toMatchObject({
    exitCode: 1,
    next: `codex-host wait ${task}`,
  });
  expect(await json(["spawn", "--session", task, "go"], { cwd: scratch() })).toMatchObject({
    exitCode: 2,
    error: expect.stringContaining("another workspace"),
  });
  expect(await list()).toHaveLength(1);
  expect(model.requests).toEqual([]);
});

test("the hints of refusals lead to the workspace that was asked for", async () => {
  const { run, json, record, follow, list, cwd } = await startShell(echo, { "it's here/file": "" });
  const other = join(cwd, "it's here");
  await follow(await run(["spawn", "-C", other, "--continue", "go"]), "--resumable one");

  const env = { CODEX_HOST_TASK_ID: await record("caller") };
  expect(await json(["spawn", "--resumable", "sibling"], { env })).toMatchObject({ exitCode: 0 });
  const refused = await json(["spawn", "-C", other, "go"], { env });
  expect(refused).toMatchObject({ exitCode: 1, next: expect.stringContaining("spawn --detached <PROMPT>") });
  const [, task] = /^task (\S+): /.exec((await follow(refused, "two", { env })).stdout);
  await run(["wait", task]);
  expect(await list("-C", other)).toMatchObject([{ prompt: "two" }, { prompt: "one" }]);
});
