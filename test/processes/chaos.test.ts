import { execa } from "execa";
import { expect, test } from "vitest";
import { root } from "../docs/pages.js";
import { POSTGRES } from "../support/postgres.js";

test.each(POSTGRES ? ["sqlite", "postgres"] : ["sqlite"])(
  "a short chaos run with three hosts on %s finds no fault",
  { timeout: 300_000 },
  async (fleet) => {
    const flags = ["--fleet", fleet, "--keys", "3", "--turns", "18", "--kill-every", "4", "--seed", "3"];
    const { stdout, exitCode } = await execa("node", ["scripts/chaos/run.mjs", ...flags], { cwd: root, reject: false });
    expect(stdout).toMatch(/[1-9]\d* events watched\nkilled a host [1-9]/);
    expect(stdout.split("\n").filter((line, index) => index > 2 && !line.startsWith("0 "))).toEqual([]);
    expect(exitCode).toBe(0);
  },
);

test.for([
  ["the child and the host", [], /killed the child [1-9]\d* times and the host [1-9]/],
  ["a connected server's hosts", ["--connect"], /killed the host [1-9]\d* times; [1-9]\d* turns picked up/],
])("a short chaos run, with real kills of %s, finds no fault", { timeout: 300_000 }, async ([, mode, done]) => {
  const flags = ["--keys", "10", "--turns", "60", "--kill-every", "15", "--seed", "7", ...mode];
  const { stdout, exitCode } = await execa("node", ["scripts/chaos/run.mjs", ...flags], { cwd: root, reject: false });
  expect(stdout).toMatch(done);
  expect(
    stdout
      .split("\n")
      .slice(3)
      .filter((line) => !line.startsWith("0 ")),
  ).toEqual([]);
  expect(exitCode).toBe(0);
});
