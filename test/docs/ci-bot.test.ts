import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkout, git, verdict } from "../support/checkout.js";
import { startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { run } from "./examples.js";
import { root } from "./pages.js";

const FILES = { "cart.js": "total\n" };
const PLAN = "<proposed_plan>\nAppend the tax\n</proposed_plan>";

test("the CI bot plans, edits, reviews and prints a patch, in under 60 lines", async () => {
  const edit = shell("echo tax >> cart.js");
  const codex = await startCodex([shell("touch early"), PLAN, edit, "Added", verdict("Looks right")]);
  const { stdout, stderr, exitCode } = await run("ci-bot.mjs", codex, await checkout(scratch(FILES)), ["Add tax"]);
  expect(stderr).toMatch(/Plan:\n\| Append the tax.*Edit:\n\| Added.*Review:\n\| Looks right/s);
  expect(exitCode).toBe(0);
  const copy = await checkout(scratch(FILES));
  await git(copy, ["apply"], `${stdout}\n`);
  expect((await git(copy, ["status", "--short"])).stdout).toBe(" M cart.js");
  expect(readFileSync(join(copy, "cart.js"), "utf8")).toBe("total\ntax\n");
  expect(readFileSync(join(root, "docs/examples/ci-bot.mjs"), "utf8").split("\n").length).toBeLessThan(60);
});

test("the CI bot prints no patch when the edit goes over its budget", async () => {
  const codex = await startCodex((_, index) => (index === 0 ? PLAN : shell("echo tax >> cart.js")));
  const cwd = await checkout(scratch(FILES));
  expect(await run("ci-bot.mjs", codex, cwd, ["Add tax"], { MAX_MODEL_CALLS: "2" })).toMatchObject({
    exitCode: 1,
    stdout: "",
    stderr: expect.stringContaining("budget.modelCalls of 2"),
  });
});
