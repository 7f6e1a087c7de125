import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { removeDatabases } from "../support/databases.js";
import { startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { echo, printed, startShell } from "./shell.js";

const SCHEMA = { type: "object", properties: { risk: { enum: ["löw"] } }, required: ["risk"] };

test("stdout is the answer alone, progress is plain on stderr, and the hint continues the conversation", async () => {
  const { run, follow, model } = await startShell([
    [{ text: "Looking", phase: "commentary" }, shell("echo hi")],
    "The answer",
    "More",
  ]);
  const first = await run(["spawn", "question"]);
  expect(first).toMatchObject({ exitCode: 0, stdout: "The answer" });
  expect(first.stderr).toMatch(/^task [\w-]+\/\w+: running\n.*Looking\n\$ .*echo hi.*20 tokens in, 10 out\nnext: /s);
  expect(first.stderr).not.toContain("\x1b");
  expect(first.stderr).not.toContain("The answer");
  expect((await follow(first)).stdout).toBe("More");
  expect(model.requests[2].userTexts).toEqual(expect.arrayContaining(["question", "hinted"]));
});

test("a task runs in -C with the shell's environment and its handle, and may write only under --sandbox", async () => {
  const { json } = await startShell(({ lastToolOutput }) =>
    lastToolOutput ? "done" : shell('echo "$FLAVOUR $CODEX_HOST_TASK_ID" > seen'),
  );
  const folder = scratch();
  await json(["spawn", "-C", folder, "go"]);
  expect(existsSync(join(folder, "seen"))).toBe(false);
  const { task } = await json(["spawn", "-C", folder, "--sandbox", "workspace-write", "go"], {
    env: { FLAVOUR: "mint" },
  });
  expect(readFileSync(join(folder, "seen"), "utf8")).toBe(`mint ${task}\n`);
});

test("--model and --base-url are recorded and inherited, and the key is sent but never stored", async () => {
  const { run, record, model, data } = await startShell();
  const other = (await startCodex(echo)).model;
  const env = { CODEX_HOST_API_KEY: "not-a-real-key" };
  const task = await record("--model", "other-model", "--base-url", other.url, "one");
  expect((await run(["wait", task], { env })).stdout).toBe("heard one");
  expect((await run(["spawn", "--continue", "two"], { env })).stdout).toBe("heard two");
  const sent = { body: { model: "other-model" }, headers: { authorization: "Bearer not-a-real-key" } };
  expect(other.requests).toMatchObject([sent, sent]);
  expect(model.requests).toEqual([]);
  expect(readFileSync(join(data, "store.sqlite"), "latin1")).not.toContain("not-a-real-key");
});

test("a task that passes its --deadline fails", async () => {
  const { json, list } = await startShell(() => ({ stall: true }));
  expect(await json(["spawn", "--deadline", "1s", "go"])).toMatchObject({ exitCode: 1, code: "deadline" });
  expect(await list()).toMatchObject([{ state: "failed" }]);
});

test("a failed task hints at its events, and those at how to go on", async () => {
  const { run, follow } = await startShell([{ httpError: 400, body: "no such model" }, "Better"]);
  const failed = await run(["spawn", "go"]);
  expect(failed).toMatchObject({ exitCode: 1, stdout: "", stderr: expect.stringContaining("no such model") });
  const watched = await follow(failed);
  expect(watched.stderr).toContain("> go");
  expect((await follow(watched)).stdout).toBe("Better");
});

test("--output-schema reaches the model from a UTF-16 file, and an answer that does not fit fails", async () => {
  const file = Buffer.from(`\ufeff${JSON.stringify(SCHEMA, null, 2).replaceAll("\n", "\r\n")}`, "utf16le");
  const { json, model } = await startShell(['{"risk":"löw"}', '{"risk":3}'], { "schema.json": file });
  const args = ["spawn", "--output-schema", "schema.json", "go"];
  expect(await json(args)).toMatchObject({ exitCode: 0, state: "succeeded", output: { risk: "löw" } });
  expect(model.requests[0].body.text.format.schema).toMatchObject(SCHEMA);
  expect(await json(args)).toMatchObject({ exitCode: 1, state: "failed" });
});

test("--tools are offered, and a task lasts until the model has heard from its background tool", async () => {
  const tools = `
    const common = { description: "A tool", inputSchema: { type: "object" } };
    export const build = { ...common, name: "build", background: true, execute: () => new Promise((done) => {
      process.once("SIGUSR2", () => done("BUILT"));
    }) };
    export default [{ ...common, name: "lookup", execute: () => (console.log("noise"), "FOUND") }];
    setInterval(() => {}, 1000);`;
  const call = (toolCall) => ({ toolCall, arguments: {} });
  const script = [call("lookup"), call("build"), "Started", "Not yet", "It is built"];
  const { run, list, lines, model } = await startShell(script, { "tools.mjs": tools });
  const driver = run(["spawn", "--tools", "tools.mjs", "go"]);
  await model.nextRequest(() => model.requests.length === 3);
  expect(model.requests[1].lastToolOutput).toBe("FOUND");
  const [{ task, state }] = await list();
  expect(state).toBe("running");
  await run(["send", task, "Is it done?"]);
  await model.nextRequest(({ lastUserText }) => lastUserText === "Is it done?");
  await printed(run(["watch", task, "--json"]).stdout, /Not yet.*"type":"usage"/s);
  expect(await list()).toMatchObject([{ state: "running" }]);
  process.kill(driver.pid, "SIGUSR2");
  expect(await driver).toMatchObject({ exitCode: 0, stdout: "It is built" });
  expect(JSON.stringify(model.requests[4].body.input)).toContain("BUILT");
  expect(await lines(["watch", task])).toContainEqual(expect.objectContaining({ type: "text", delta: "Started" }));
});

test("a task's commands find its store when CODEX_HOST_DATA_DIR is relative", async () => {
  const { run, model, cwd } = await startShell([shell('echo "<$CODEX_HOST_DATA_DIR>"'), "ok"]);
  await run(["spawn", "-C", scratch(), "go"], { env: { CODEX_HOST_DATA_DIR: "data" } });
  expect(model.requests[1].lastToolOutput).toContain(`<${join(cwd, "data")}>`);
});

test("away from a terminal, an approval is declined", async () => {
  const ask = { cmd: "touch made", login: false, sandbox_permissions: "require_escalated", justification: "Please" };
  const { run, cwd } = await startShell([{ toolCall: "exec_command", arguments: ask }, "ok"]);
  const { stderr, exitCode } = await run(["spawn", "go"], { input: "y\n" });
  expect(stderr).toMatch(/declined: run .*touch made/);
  expect(exitCode).toBe(0);
  expect(existsSync(join(cwd, "made"))).toBe(false);
});

test("20 spawns at once in a new workspace lose no task", { timeout: 240_000 }, async () => {
  const { run, list, codex } = await startShell();
  removeDatabases(codex.home.path);
  const prompts = Array.from({ length: 20 }, (_, index) => `task ${index}`);
  const results = await Promise.all(prompts.map((prompt) => run(["spawn", prompt])));
  expect(results.map(({ stdout, stderr }) => stdout || stderr)).toEqual(prompts.map((prompt) => `heard ${prompt}`));
  const rows = (await list()).map(({ state, prompt }) => `${state} ${prompt}`);
  expect(rows.sort()).toEqual(prompts.map((prompt) => `succeeded ${prompt}`).sort());
});
