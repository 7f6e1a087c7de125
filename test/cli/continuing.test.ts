import { existsSync, readdirSync } from "node:fs";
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

test("a continued task inherits all that it is not given again", async () => {
  const { json, cwd, model } = await startShell(({ lastToolOutput, lastUserText }) =>
    lastToolOutput && lastUserText !== "endless" ? "done" : shell(`touch ${lastUserText}`),
  );
  const settings = ["-c", "model_reasoning_effort=high", "-c", "developer_instructions=MIND"];
  await json([
    "spawn",
    "--sandbox",
    "workspace-write",
    "--max-model-calls",
    "2",
    "--approval",
    "never",
    ...settings,
    "one",
  ]);
  await json(["spawn", "--continue", "-c", "developer_instructions=OTHER", "--max-tokens", "9000", "two"]);
  expect(model.requests.at(-1).body.reasoning.effort).toBe("high");
  const endless = await json(["spawn", "--continue", "--sandbox", "read-only", "endless"]);
  expect(endless.error).toContain("--max-model-calls of 2");
  expect(["one", "two", "endless"].filter((name) => existsSync(join(cwd, name)))).toEqual(["one", "two"]);
});

test("each half of --approval is inherited by itself, and a --no- flag takes an inherited one away", async () => {
  const schema = { type: "object", properties: { risk: { type: "string" } } };
  const { json, record, list, sql } = await startShell(echo, { "schema.json": JSON.stringify(schema) });
  const given = [
    "--approval",
    "untrusted,wait",
    "--output-schema",
    "schema.json",
    "--until",
    "true",
    "--fail-on-decline",
  ];
  const first = await record(...given, "--deadline", "1m", "first");
  sql("UPDATE tasks SET runs = 1");
  await record("--session", first, "--approval", "decline", "kept");
  await record("--session", first, "--no-output-schema", "--no-until", "--no-fail-on-decline", "dropped");
  expect(await json(["spawn", "--session", first, "--isolate", "go"])).toMatchObject({ exitCode: 2 });
  sql("UPDATE tasks SET prompt = json_quote(json_remove(flags, '$.folder') || '')");
  const [dropped, kept] = (await list()).map(({ prompt }) => JSON.parse(prompt));
  const always = { approvalPolicy: "untrusted", deadlineMs: 60_000 };
  expect(kept).toEqual({
    ...always,
    approver: "decline",
    outputSchema: schema,
    until: "true",
    failOnDecline: true,
  });
  expect(dropped).toEqual({ ...always, approver: "wait", failOnDecline: false });
});

test("--fork goes on in another folder with the history and the flags, and leaves the source as it was", async () => {
  const { json, cwd, model } = await startShell(({ lastToolOutput, lastUserText }) =>
    lastToolOutput ? "done" : shell(`touch ${lastUserText}`),
  );
  const [bare, filled] = [scratch(), scratch()];
  const { task } = await json(["spawn", "--sandbox", "workspace-write", "one"]);
  expect(await json(["spawn", "--fork", task, "-C", bare, "two"])).toMatchObject({ answer: "done" });
  expect(model.requests.at(-1).userTexts).toContain("one");
  expect(await json(["spawn", "--fork", task, "--with-files", "three"], { cwd: filled })).toMatchObject({
    answer: "done",
  });
  expect(await json(["spawn", "--fork", task, "--with-files", "here"])).toMatchObject({ exitCode: 2 });
  await json(["spawn", "--continue", "four"]);
  expect(model.requests.at(-1).userTexts.filter((text) => /^\w+$/.test(text))).toEqual(["one", "four"]);
  const files = [cwd, bare, filled].map((folder) => readdirSync(folder).sort());
  expect(files).toEqual([["four", "one"], ["two"], ["one", "three"]]);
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
