import { expect, test } from "vitest";
import { echo, startShell } from "./shell.js";

test("--fail-on-decline is refused with --approval never, under which no decline would be seen", async () => {
  const { run } = await startShell(echo);
  const { exitCode, stderr } = await run(["spawn", "--fail-on-decline", "--approval", "never", "go"]);
  expect([exitCode, stderr]).toEqual([2, expect.stringContaining("--approval never")]);
});
