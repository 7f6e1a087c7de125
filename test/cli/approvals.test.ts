import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gate } from "../support/gate.js";
import { patch, shell } from "../support/steps.js";
import { printed, startShell } from "./shell.js";

const ASK = {
  toolCall: "exec_command",
  arguments: { cmd: "echo x >> runs", login: false, sandbox_permissions: "require_escalated", justification: "Please" },
};
const WAITING = /waiting for approval\n.*echo x.*Reason: Please.*codex-host approve .*codex-host decline .*\n/s;

const runsIn = (cwd) => (existsSync(join(cwd, "runs")) ? readFileSync(join(cwd, "runs"), "utf8").length / 2 : 0);

/** A shell in which a driver has got as far as waiting for the model's first request. */
async function startWaiting(script, ...flags) {
  const shell = await startShell(script);
  const driver = shell.run(["spawn", "--approval", "wait", ...flags, "go"]);
  await printed(driver.stderr, WAITING);
  const [row] = await shell.list();
  return { ...shell, driver, row, task: row.task };
}

test("a detached task waits; wait, watch and list say what to type, and that runs its command once", async () => {
  const { run, json, lines, list, follow, cwd } = await startShell([ASK, "Done"]);
  const { task } = await json(["spawn", "--detached", "--approval", "wait", "go"]);
  const followers = [run(["wait", task]), run(["watch", task])];
  const script = run(["wait", task, "--json"]);
  const [line] = await Promise.all([
    printed(script.stdout, /\n/),
    ...followers.map(({ stderr }) => printed(stderr, WAITING)),
  ]);
  const { request, next } = JSON.parse(line);
  expect(await list()).toMatchObject([{ task, state: "running", waiting: [request], next }]);
  const listed = await run(["list"]);
  expect(listed).toMatchObject({ stdout: expect.stringMatching(/ waiting /), stderr: expect.stringMatching(WAITING) });
  expect(runsIn(cwd)).toBe(0);

  const results = await Promise.all([follow(listed), follow({ next })]);
  expect(results.map(({ exitCode }) => exitCode).sort()).toEqual([0, 1]);
  for (const follower of followers) expect(await follower).toMatchObject({ exitCode: 0, stdout: "Done" });
  expect(runsIn(cwd)).toBe(1);
  expect((await list())[0]).not.toHaveProperty("waiting");
  const decisions = (await lines(["watch", task])).filter(({ type }) => type === "decision");
  expect(decisions).toEqual([{ task, type: "decision", requestId: request.id, decision: "accept" }]);
});

test("the commands that act on a running task start no server", async () => {
  const { run, json, task, driver, model } = await startWaiting([ASK, { stall: true }]);
  const serverless = { env: { CODEX_HOST_EXECUTABLE: "/no/such/codex" } };
  const watching = run(["watch", task], serverless);
  await printed(watching.stderr, WAITING);
  expect(await json(["list"], serverless)).toMatchObject({ waiting: [{ reason: "Please" }] });
  expect(await json(["send", task, "Hurry"], serverless)).toMatchObject({ exitCode: 0 });
  expect(await json(["approve", task], serverless)).toMatchObject({ exitCode: 0 });
  await model.nextRequest(({ lastUserText }) => lastUserText === "Hurry");
  expect(await json(["cancel", task], serverless)).toMatchObject({ exitCode: 0, state: "cancelled" });
  expect((await watching).stderr).toMatch(/> Hurry\n.*allowed: run.*was cancelled/s);
  expect(await driver).toMatchObject({ exitCode: 1 });
});

test("cancelling a task that waits leaves alone another that runs in its conversation", async () => {
  const held = gate();
  const { run, json, task, driver, model } = await startWaiting([ASK, [{ waitFor: held.opened }, "Done"]]);
  driver.kill("SIGKILL");
  await driver;
  const other = run(["spawn", "--continue", "other"]);
  await model.nextRequest(({ lastUserText }) => lastUserText === "other");
  expect(await json(["cancel", task])).toMatchObject({ exitCode: 0, state: "cancelled" });
  held.open();
  expect(await other).toMatchObject({ exitCode: 0, stdout: "Done" });
});

test("decline tells the model the reason, and the task goes on", async () => {
  const { json, driver, task, model, cwd } = await startWaiting([ASK, "Understood"]);
  expect(await json(["decline", task, "--reason", "Not on a Friday"])).toMatchObject({ decision: "decline" });
  expect(await driver).toMatchObject({ exitCode: 0, stdout: "Understood" });
  expect(JSON.stringify(model.requests.at(-1).body.input)).toContain("Not on a Friday");
  expect(runsIn(cwd)).toBe(0);
});

test.each(["SIGKILL", "SIGTERM"])("a request outlives %s, and once approved its command runs once", async (signal) => {
  const { run, list, follow, driver, row, task, model, cwd } = await startWaiting([ASK, ASK, "Done"]);
  process.kill(driver.pid, signal);
  await driver;
  expect(await list()).toMatchObject([{ state: "resumable", waiting: row.waiting }]);
  const approved = await follow(await run(["watch", task]));
  expect(approved.stdout).toMatch(/allowed: run .*echo x/);
  expect(model.requests).toHaveLength(1);
  expect(await follow(approved)).toMatchObject({ exitCode: 0, stdout: "Done" });
  expect(runsIn(cwd)).toBe(1);
  expect((await run(["watch", task])).stderr).not.toContain("declined");
});

test("a task that is resumed before the decision waits for it, and asks the model nothing meanwhile", async () => {
  const { run, driver, task, model, cwd } = await startWaiting([ASK, "Understood"]);
  driver.kill("SIGKILL");
  await driver;
  const resumed = run(["wait", task]);
  await printed(resumed.stderr, WAITING);
  await run(["decline", task, "--reason", "-"], { input: "Too late\r\n" });
  expect(await resumed).toMatchObject({ exitCode: 0, stdout: "Understood" });
  expect(model.requests).toHaveLength(2);
  expect(JSON.stringify(model.requests[1].body.input)).toContain("Too late");
  expect(runsIn(cwd)).toBe(0);
  expect((await run(["watch", task])).stderr).toMatch(/declined: run .*echo x/);
});

test("a task that was sent a message while it waited hears both that and the decision", async () => {
  const heard = ({ body }) => /Too late/.test(JSON.stringify(body.input)) && /Hurry/.test(JSON.stringify(body.input));
  const { run, driver, task } = await startWaiting((request, index) => (index === 0 ? ASK : `${heard(request)}`));
  driver.kill("SIGKILL");
  await driver;
  const resumed = run(["wait", task]);
  await printed(resumed.stderr, WAITING);
  await Promise.all([printed(resumed.stderr, /> Hurry/), run(["send", task, "Hurry"])]);
  await run(["decline", task, "--reason", "Too late"]);
  expect(await resumed).toMatchObject({ exitCode: 0, stdout: "true" });
});

test("a decision that its driver did not live to see reaches the next", async () => {
  const { run, driver, task, model } = await startWaiting([ASK, "Understood"]);
  process.kill(driver.pid, "SIGSTOP");
  const declined = await run(["decline", task, "--reason", "Too late"]);
  driver.kill("SIGKILL");
  await driver;
  expect(declined.exitCode).toBe(0);
  expect(await run(["wait", task])).toMatchObject({ exitCode: 0, stdout: "Understood" });
  expect(JSON.stringify(model.requests[1].body.input)).toContain("Too late");
});

test("a hint that was used cannot approve the next request, nor can the task itself", async () => {
  const { json, follow, driver, row, task, cwd } = await startWaiting([ASK, ASK, "Done"]);
  const again = printed(driver.stderr, WAITING);
  await follow(row);
  await again;
  expect(await follow(row)).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("does not wait for") });
  expect((await json(["approve", task], { env: { CODEX_HOST_TASK_ID: task } })).error).toContain("its own");
  expect(await json(["cancel", task])).toMatchObject({ state: "cancelled" });
  expect(await json(["approve", task])).toMatchObject({ exitCode: 1, state: "cancelled" });
  expect(runsIn(cwd)).toBe(1);
});

test("what was approved for a task that is then cancelled is not allowed to the next", async () => {
  const { run, driver, task, cwd } = await startWaiting([ASK, ASK, "Done"]);
  driver.kill("SIGKILL");
  await driver;
  expect((await run(["approve", task])).exitCode).toBe(0);
  expect((await run(["cancel", task])).exitCode).toBe(0);
  expect(await run(["spawn", "--continue", "--approval", "decline", "again"])).toMatchObject({
    exitCode: 0,
    stdout: "Done",
  });
  expect(runsIn(cwd)).toBe(0);
});

test("of several requests, each is decided by its id", async () => {
  const tools = `export default {
    name: "pay", description: "Pays", inputSchema: { type: "object" }, needsApproval: true,
    execute: ({ to }) => "paid " + to,
  }`;
  const pay = (to) => ({ toolCall: "pay", arguments: { to } });
  const { run, json, list, model } = await startShell([[pay("a"), pay("b")], "Done"], { "tools.mjs": tools });
  const driver = run(["spawn", "--tools", "tools.mjs", "--approval", "never,wait", "go"]);
  await printed(driver.stderr, /to refuse it.*to refuse it/s);
  const [{ task, waiting }] = await list();
  const idOf = (to) => waiting.find((request) => request.arguments.to === to).id;
  expect((await json(["approve", task])).error).toContain("2 requests are waiting");
  expect((await json(["approve", task, idOf("b")])).next).toContain(`approve ${task} ${idOf("a").slice(0, 8)}`);
  await run(["decline", task]);
  expect((await driver).stdout).toBe("Done");
  const outputs = Object.values(model.requests[1].toolOutputs).join();
  expect(outputs).toContain("paid b");
  expect(outputs).not.toContain("paid a");
});

test("--always allows repeats of a file change, and is refused where it is not on offer", async () => {
  const edit = (text) => patch(["*** Begin Patch", "*** Add File: notes", `+${text}`, "*** End Patch"]);
  const { run, json, list, cwd } = await startShell([edit("one"), edit("two"), ASK, "Done"]);
  const driver = run(["spawn", "--approval", "untrusted", "--approval", "wait", "--sandbox", "workspace-write", "go"]);
  await printed(driver.stderr, /wants to change .*notes.*one.*to refuse it/s);
  const [{ task }] = await list();
  await Promise.all([printed(driver.stderr, WAITING), run(["approve", task, "--always"])]);
  expect(readFileSync(join(cwd, "notes"), "utf8")).toBe("two\n");
  expect(await json(["approve", task, "--always"])).toMatchObject({
    error: expect.stringContaining("only be allowed"),
  });
});

test("control characters in a request are dropped, and under --json escaped", async () => {
  const justification = "Please\x1b[2J\x9b\u202e";
  const { run, row, task } = await startWaiting([{ ...ASK, arguments: { ...ASK.arguments, justification } }]);
  expect(row.waiting).toMatchObject([{ reason: justification }]);
  for (const args of [["list"], ["list", "--json"], ["approve", task, "none"]]) {
    const { stdout, stderr } = await run(args);
    expect((stdout + stderr).replaceAll("\n", "")).not.toMatch(/[\p{Cc}\u202e]/u);
  }
});

test("--approval untrusted asks before a command that the sandbox allows", async () => {
  const { run, cwd } = await startShell([shell("echo x >> runs"), "Done"]);
  const { stderr } = await run(["spawn", "--sandbox", "workspace-write", "--approval", "untrusted", "go"]);
  expect(stderr).toMatch(/declined: run .*echo x/);
  expect(runsIn(cwd)).toBe(0);
});

test("approve says how to make a task wait", async () => {
  const { json, record } = await startShell();
  const result = await json(["approve", await record("go")]);
  expect(result).toMatchObject({ exitCode: 1, error: expect.stringContaining("--approval wait") });
});

test("--deadline fails a task that waits for approval, and withdraws the request", async () => {
  const { json, list, driver, task, cwd } = await startWaiting([ASK], "--deadline", "10s");
  expect(await driver).toMatchObject({ exitCode: 1 });
  expect(await json(["wait", task])).toMatchObject({ state: "failed", code: "deadline" });
  expect((await list())[0]).not.toHaveProperty("waiting");
  expect(await json(["approve", task])).toMatchObject({ exitCode: 1, state: "failed" });
  expect(runsIn(cwd)).toBe(0);
});
