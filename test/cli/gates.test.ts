import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { checkout } from "../support/checkout.js";
import { shell } from "../support/steps.js";
import { withFindings } from "./findings.js";
import { startShell } from "./shell.js";

test("--until sends the agent back with the command's output, and the answer is the one that passed", async () => {
  const { run, list, lines, model } = await startShell(["Done, I think", shell("touch fixed"), "Fixed"]);
  const until = 'sleep 600 & echo "key: <$CODEX_HOST_API_KEY>" >&2; test -e fixed';
  const env = { CODEX_HOST_API_KEY: "not-a-real-key" };
  const result = await run(["spawn", "--sandbox", "workspace-write", "--until", until, "go"], { env });
  expect(result).toMatchObject({ exitCode: 0, stdout: "Fixed", stderr: expect.stringMatching(/failed: .*passed: /s) });
  expect(JSON.stringify(model.requests[1].body.input)).toMatch(/exited with 1.*key: (<|&lt;)(>|&gt;)/);
  const checks = (await lines(["watch", (await list())[0].task])).filter(({ type }) => type === "check");
  expect(checks).toMatchObject([{ passed: false }, { passed: true }]);
});

test("a command that never passes fails the task after --max-rounds", async () => {
  const { json, model } = await startShell(() => "Done");
  expect(await json(["spawn", "--until", "exit 3", "--max-rounds", "2", "go"])).toMatchObject({
    exitCode: 1,
    state: "failed",
    code: "stopRounds",
    error: expect.stringMatching(/--max-rounds.*exit 3/),
  });
  expect(model.requests).toHaveLength(3);
});

test("--fail-on fails a review that is only prose", async () => {
  const { json, cwd } = await startShell(() => "The tax is doubled", { "cart.js": "total\n" });
  await checkout(cwd);
  const failed = { exitCode: 1, code: "findings", answer: expect.stringContaining("doubled") };
  expect(await json(["review", "--fail-on", "P0"])).toMatchObject(failed);
});

test("cancel ends the command of --until", async () => {
  const { run, json, list, cwd } = await startShell(() => "Done");
  const driver = run(["spawn", "--until", "echo $$ > new; mv new pid; exec sleep 600", "go"]);
  await vi.waitUntil(() => existsSync(join(cwd, "pid")), 50_000);
  expect(await json(["cancel", (await list())[0].task])).toMatchObject({ state: "cancelled" });
  await driver;
  const state = join("/proc", readFileSync(join(cwd, "pid"), "utf8").trim(), "stat");
  expect(existsSync(state) && readFileSync(state, "utf8")).not.toEqual(expect.stringMatching(/\) [^Z]/));
});

test("a review gives its findings as JSON, and --fail-on fails it from that priority on", async () => {
  const findings = [
    { title: "A name is odd", priority: 3 },
    { title: "Tax is doubled", priority: 1 },
  ];
  const { run, json, cwd } = await startShell(() => withFindings(cwd, ...findings), { "cart.js": "total\n" });
  await checkout(cwd);
  const output = {
    correct: false,
    findings: findings.map((each) => ({ ...each, path: join(cwd, "cart.js"), line: 1 })),
  };
  expect(await json(["review", "--fail-on", "0"])).toMatchObject({ exitCode: 0, state: "succeeded", output });
  const failed = await json(["review", "--fail-on", "P1"]);
  expect(failed).toMatchObject({ exitCode: 1, state: "failed", code: "findings", output });
  expect(await run(["wait", failed.task])).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining("A name is odd"),
    stderr: expect.stringContaining("P1 or worse: Tax is doubled\n"),
  });
  expect(await json(["review", "--fail-on", "high"])).toMatchObject({ exitCode: 2 });
});
