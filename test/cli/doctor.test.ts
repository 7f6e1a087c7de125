import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { echo, startShell } from "./shell.js";

const OLD_SERVER = `#!/usr/bin/env node
process.stdin.once("data", (line) => console.log(JSON.stringify({ id: JSON.parse(line).id, result: { userAgent: "codex/0.1.0" } })));`;
const failure = (check, remedy) => ({ check, status: "failed", detail: expect.stringMatching(remedy) });

test("doctor passes a sound set-up without asking the model", async () => {
  const { run, model } = await startShell();
  const { stdout, exitCode } = await run(["doctor"]);
  expect(stdout).toMatch(/^ok +binary.*\nok +handshake.*\nok +version +\d.*\nok +login.*\nok +store.*$/);
  expect(exitCode).toBe(0);
  expect(model.requests).toEqual([]);
});

test.each([
  ["binary", "missing", /install/i],
  ["handshake", "mute", /CODEX_HOST_EXECUTABLE/],
  ["version", "old", /install|upgrade/i],
])("doctor gives the remedy for a bad %s", async (check, name, remedy) => {
  const { lines, cwd } = await startShell(echo, { mute: "#!/bin/sh\nexit 3", old: OLD_SERVER });
  const found = await lines(["doctor"], { env: { CODEX_HOST_EXECUTABLE: join(cwd, name) } });
  expect(found).toContainEqual(failure(check, remedy));
});

test("doctor gives the remedies for no login and a damaged store", async () => {
  const { run, cwd, codex } = await startShell(echo, { "store.sqlite": "not a database" });
  rmSync(join(codex.home.path, "auth.json"));
  const { stdout, exitCode } = await run(["doctor"], {
    env: { CODEX_HOST_DATA_DIR: cwd, OPENAI_API_KEY: "", CODEX_API_KEY: "" },
  });
  expect(stdout).toMatch(/failed +login .*codex login.*\nfailed +store .*move it away/);
  expect(exitCode).toBe(1);
});

test("a task whose binary is missing stays resumable, and points to doctor", async () => {
  const { json, cwd } = await startShell();
  const result = await json(["spawn", "go"], { env: { CODEX_HOST_EXECUTABLE: join(cwd, "missing") } });
  expect(result).toMatchObject({ exitCode: 1, state: "resumable", next: "codex-host doctor" });
  expect(await json(["wait", result.task])).toMatchObject({ answer: "heard go" });
});
