import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { echo, printed, stallOnce, startShell } from "./shell.js";

const ASK = {
  toolCall: "exec_command",
  arguments: { cmd: "touch ran", login: false, sandbox_permissions: "require_escalated", justification: "Please" },
};
const TOO_MANY = { httpError: 429, headers: { "retry-after": "0" } };
const usedUp = (seconds) => ({
  httpError: 429,
  body: { error: { type: "usage_limit_reached", resets_at: seconds } },
});
const inAnHour = () => Math.floor(Date.now() / 60_000) * 60 + 3600 + 30;

test("-c reaches the server, as plain text or JSON, also in a task that is run later", async () => {
  const { json, record, model } = await startShell();
  const entries = ["developer_instructions=old", 'developer_instructions="a=b"', "model_reasoning_effort=high"];
  const task = await record(...entries.flatMap((entry) => ["-c", entry]), "-c", "features.goals=false", "go");
  expect(await json(["wait", task])).toMatchObject({ answer: "heard go" });
  expect(model.requests[0].body.reasoning.effort).toBe("high");
  expect(JSON.stringify(model.requests[0].body)).toContain("a=b");
});

test.each([
  [["-c", "mcp_servers.a.env.NAME=hunter2"], "may hold a secret"],
  [["-c", 'model_providers.a={"experimental_bearer_token":"hunter2"}'], "may hold a secret"],
  [["-c", "mcp_servers.a.url=http://127.0.0.1/?key=hunter2"], "may hold a secret"],
  [["-c", "hunter2"], "key=value"],
  [["-c", "a={b = 'hunter2'}"], "JSON"],
  [["-c", "a=[null]"], "no null"],
  [["-c", "sandbox_mode=danger-full-access"], "Use --sandbox"],
  [["-c", "approval_policy=never"], "Use --approval"],
  [["--max-tokens", "5k"], "whole number"],
  [["--max-model-calls", "0"], "from 1 up"],
  [["--sit-out", "long"], "--sit-out"],
  [["--until", " "], "empty"],
  [["--until", "true", "--plan"], "carries the plan out"],
  [["--until", "true", "--isolate"], "outside the isolation"],
  [["--max-rounds", "2"], "goes with --until"],
  [["--with-files"], "goes with --fork"],
  [["--isolate", "--sandbox", "danger-full-access"], "workspace-write"],
])("spawn %j is refused, and nothing is recorded or repeated", async (flags, why) => {
  const { json, list } = await startShell();
  const result = await json(["spawn", ...flags, "go"]);
  expect(result).toMatchObject({ exitCode: 2, error: expect.stringContaining(why) });
  expect(result.error).not.toContain("hunter2");
  expect(await list()).toEqual([]);
});

test.skipIf(process.platform !== "linux")("--isolate hides other folders, until --no-isolate", async () => {
  const outside = join(scratch({ note: "OUTSIDE" }), "note");
  const script = (_, index) => (index % 2 === 0 ? shell(`cat own ${outside}`) : "Read");
  const { json, model } = await startShell(script, { own: "INSIDE" });
  const seen = async (...flags) => {
    expect(await json(["spawn", ...flags, "go"])).toMatchObject({ answer: "Read" });
    return model.requests.at(-1).lastToolOutput.match(/INSIDE|OUTSIDE/g);
  };
  expect(await seen("--isolate")).toEqual(["INSIDE"]);
  expect(await seen("--continue")).toEqual(["INSIDE"]);
  expect(await seen("--continue", "--no-isolate")).toEqual(["INSIDE", "OUTSIDE"]);
});

test.each([
  ["--max-model-calls", "2"],
  ["--max-tool-calls", "0"],
  ["--max-tokens", "20"],
])("%s fails a task that does not stop", async (flag, count) => {
  const { json } = await startShell(() => shell("true"));
  expect(await json(["spawn", flag, count, "go"])).toMatchObject({
    exitCode: 1,
    state: "failed",
    code: "budgetExceeded",
    error: expect.stringContaining(`${flag} of ${count}`),
  });
});

test("--plan answers with the plan, and the task after it is out of plan mode", async () => {
  const { run, model } = await startShell(["<proposed_plan>\n1. Add tax\n</proposed_plan>", "Added"]);
  expect((await run(["spawn", "--plan", "go"])).stdout.trim()).toBe("1. Add tax");
  expect((await run(["spawn", "--continue", "do it"])).stdout).toBe("Added");
  const modes = model.requests.map(({ body }) =>
    /<collaboration_mode>\W*Plan/.test(
      JSON.stringify(body.input)
        .match(/<collaboration_mode>.{0,40}/g)
        .at(-1),
    ),
  );
  expect(modes).toEqual([true, false]);
});

test("an action that nobody could be asked about is in the result, and --fail-on-decline fails the task", async () => {
  const { json, run, cwd } = await startShell([ASK, "Gave up", ASK, "Gave up", "Asked nothing"]);
  const declined = [{ type: "command", command: expect.stringContaining("touch ran") }];
  const lenient = await json(["spawn", "go"]);
  expect(lenient).toMatchObject({ exitCode: 0, answer: "Gave up", declined });
  expect((await run(["wait", lenient.task])).stderr).toMatch(/was not allowed to run .*touch ran/);
  const strict = await json(["spawn", "--fail-on-decline", "go"]);
  expect(strict).toMatchObject({ exitCode: 1, state: "failed", code: "declined", answer: "Gave up", declined });
  expect(existsSync(join(cwd, "ran"))).toBe(false);
  const clean = await json(["spawn", "--fail-on-decline", "--continue", "go"]);
  expect([clean.exitCode, clean.declined]).toEqual([0, undefined]);
});

test("a killed task keeps what it was declined, and list says to wait for it", async () => {
  const { run, follow, model } = await startShell([ASK, { stall: true }, "Gave up"]);
  const driver = run(["spawn", "--fail-on-decline", "go"]);
  await model.nextRequest(({ lastToolOutput }) => lastToolOutput !== undefined);
  driver.kill("SIGKILL");
  await driver;
  const listed = await run(["list"]);
  expect(listed.stderr).toMatch(/codex-host wait \S+`$/);
  expect(await follow(listed)).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("not allowed to run") });
});

test("a rate limit leaves the task resumable, and the hint sits it out", async () => {
  let limited = true;
  const { json, list, follow } = await startShell(() => (limited ? TOO_MANY : "Done"));
  const result = await json(["spawn", "go"]);
  expect(result).toMatchObject({ exitCode: 75, state: "resumable", code: "rateLimitExceeded" });
  expect(await json(["wait", "--sit-out", "50ms", result.task])).toMatchObject({ exitCode: 75 });
  const waiting = follow(result);
  await printed(waiting.stderr, /tries again at/);
  limited = false;
  expect(await waiting).toMatchObject({ exitCode: 0, stdout: "Done" });
  expect(await list()).toMatchObject([{ state: "succeeded" }]);
});

test("a flex tier with no capacity is a limit too", async () => {
  const body = { error: { type: "resource_unavailable", code: "flex_unavailable", message: "No capacity" } };
  const { json } = await startShell(() => ({ ...TOO_MANY, body }));
  expect(await json(["spawn", "go"])).toMatchObject({ exitCode: 75, state: "resumable", code: "flexUnavailable" });
});

test("a usage limit says when it resets, and one that outlasts --sit-out is not waited for", async () => {
  const seconds = inAnHour();
  const { json, model } = await startShell(() => usedUp(seconds));
  expect(await json(["spawn", "--sit-out", "30m", "go"])).toMatchObject({
    exitCode: 75,
    state: "resumable",
    code: "usageLimitExceeded",
    // The server gives only the minute.
    resetsAt: new Date((seconds + 30) * 1000).toISOString(),
    next: expect.stringContaining("wait --sit-out"),
  });
  expect(model.requests).toHaveLength(1);
});

test.each([
  ["cancel", 1, "cancelled"],
  ["SIGTERM", 143, "resumable"],
])("%s stops a task that sits out a limit", async (how, exitCode, state) => {
  const { run, list } = await startShell(() => usedUp(inAnHour()));
  const driver = run(["spawn", "--sit-out", "2h", "go"]);
  await printed(driver.stderr, /tries again at/);
  if (how === "cancel") await run(["cancel", (await list())[0].task]);
  else process.kill(driver.pid, how);
  expect(await driver).toMatchObject({ exitCode });
  expect(await list()).toMatchObject([{ state }]);
});

test("wait sees several tasks through, past one that fails and one that is limited", async () => {
  const replies = { bad: { httpError: 400, body: "no" }, limited: TOO_MANY };
  const { run, json, record, model } = await startShell((request) => replies[request.lastUserText] ?? echo(request));
  const [bad, limited, good] = [await record("bad"), await record("limited"), await record("-C", scratch(), "good")];
  expect(await json(["wait", good, `${good}0`])).toMatchObject({ error: expect.stringContaining("no task") });
  expect(model.requests).toEqual([]);

  const { stdout, exitCode } = await run(["wait", "--json", bad, limited, good, good]);
  expect(stdout.split("\n").map((line) => JSON.parse(line))).toMatchObject([
    { task: bad, state: "failed" },
    { task: limited, state: "resumable" },
    { task: good, answer: "heard good" },
  ]);
  expect(exitCode).toBe(1);
  const again = await run(["wait", good, limited]);
  expect([again.exitCode, again.stdout.split("\n").slice(0, 3)]).toEqual([
    0,
    [`==> ${good} <==`, "heard good", `==> ${limited} <==`],
  ]);
});

test("a signal ends a wait for several tasks before the next one starts", async () => {
  const { run, record, model } = await startShell(stallOnce);
  const waiting = run(["wait", await record("one"), await record("two")]);
  await model.nextRequest();
  process.kill(waiting.pid, "SIGTERM");
  expect(await waiting).toMatchObject({ exitCode: 143 });
  expect(model.requests).toHaveLength(1);
});

test("list --all has the tasks of every workspace, each with its folder", async () => {
  const { run, list, record, cwd, sql } = await startShell();
  const odd = join(scratch({ 'a\x1b[2J"\n\x9bb/file': "" }), 'a\x1b[2J"\n\x9bb');
  const [here, there] = [await record("here"), await record("-C", odd, "there")];
  // A store from before this table must still be listed.
  sql("DROP TABLE task_marks; DELETE FROM versions WHERE component = 'task marks'");
  expect(await list()).toMatchObject([{ task: here }]);
  expect(await list("--all")).toMatchObject([
    { task: there, folder: odd, prompt: "there" },
    { task: here, folder: cwd },
  ]);
  expect((await run(["list", "--all", "--json"])).stdout).not.toContain("\x9b");
  expect((await run(["list", "--all"])).stdout.split("\n")).toEqual([
    expect.stringMatching(/a" b {2}there$/),
    expect.stringContaining(`${cwd}  here`),
  ]);
  expect(await run(["list", "--all", "-C", cwd])).toMatchObject({ exitCode: 2 });
  expect(await run(["wait", here])).toMatchObject({ stdout: "heard here" });
});
