import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test as base, expect } from "vitest";
import { gate } from "../support/gate.js";
import { printed, stallOnce, startShell } from "./shell.js";

const hasScript = spawnSync("script", ["--version"], { encoding: "utf8" }).stdout?.includes("util-linux");
if (!hasScript) console.warn("The terminal tests are skipped: they get their pty from util-linux's `script`");
const test = base.runIf(hasScript);

const onTerminal = ({ start }, words, env = {}) =>
  start("script", ["-qefc", `stty cols 100 rows 30; exec codex-host ${words}`, "/dev/null"], {
    env: { SHELL: "/bin/sh", ...env },
  });

test.each([
  [undefined, true],
  ["1", false],
])("text, time and tokens show while a task runs; with NO_COLOR=%s, styled is %s", async (NO_COLOR, styled) => {
  const held = gate();
  const shell = await startShell([
    { toolCall: "exec_command", arguments: { cmd: "echo hi", login: false } },
    [{ text: "So far" }, { waitFor: held.opened }],
  ]);
  const terminal = onTerminal(shell, "spawn go", { NO_COLOR });
  await Promise.all(
    [/\$ .*echo hi/, /So far/, /working: \d+s, 15 tokens/].map((part) => printed(terminal.stdout, part)),
  );
  held.open();
  const { stdout, exitCode } = await terminal;
  expect(exitCode).toBe(0);
  expect(/\[[\d;]*m/.test(stdout)).toBe(styled);
});

test.each([
  ["y", true],
  ["", false],
])("an approval is asked, and after the answer %j the command has run: %s", async (answer, ran) => {
  const ask = { cmd: "touch made", login: false, sandbox_permissions: "require_escalated", justification: "Please" };
  const shell = await startShell([{ toolCall: "exec_command", arguments: ask }, "ok"]);
  const terminal = onTerminal(shell, "spawn go");
  await printed(terminal.stdout, /wants to run .*touch made.*Reason: Please.*Allow\?/s);
  terminal.stdin.write(`${answer}\n`);
  expect((await terminal).exitCode).toBe(0);
  expect(existsSync(join(shell.cwd, "made"))).toBe(ran);
});

test("Ctrl-C leaves the task resumable, and the hint finishes it", async () => {
  const shell = await startShell(stallOnce);
  const terminal = onTerminal(shell, "spawn go");
  await shell.model.nextRequest();
  terminal.stdin.write("\x03");
  const { stdout, exitCode } = await terminal;
  expect(exitCode).toBe(130);
  expect(await shell.follow({ stderr: stdout.trim() })).toMatchObject({ exitCode: 0 });
  expect(await shell.list()).toMatchObject([{ state: "succeeded" }]);
});

test("a prompt that is to be typed says how to end it", async () => {
  const shell = await startShell();
  const terminal = onTerminal(shell, "spawn --resumable -");
  await printed(terminal.stdout, /Ctrl-D/);
  terminal.stdin.write("typed\n\x04");
  await terminal;
  expect(await shell.list()).toMatchObject([{ prompt: "typed" }]);
});
