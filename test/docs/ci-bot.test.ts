import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { withFindings } from "../cli/findings.js";
import { checkout, git, verdict } from "../support/checkout.js";
import { startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { run } from "./examples.js";
import { root } from "./pages.js";

const FILES = { "cart.js": "total\n" };
const PLAN = "<proposed_plan>\nAppend the tax\n</proposed_plan>";

test("the CI bot plans, edits until its check passes, reviews and prints a patch, in under 55 lines", async () => {
  const [wrong, right] = [shell("echo tip >> cart.js"), shell("sed -i.bak s/tip/tax/ cart.js; rm cart.js.bak")];
  const codex = await startCodex([shell("touch early"), PLAN, wrong, "Tried", right, "Added", verdict("Looks right")]);
  const args = ["Add tax", "grep -q tax cart.js || { echo NO TAX; exit 1; }"];
  const { stdout, stderr, exitCode } = await run("ci-bot.mjs", codex, await checkout(scratch(FILES)), args);
  expect(stderr).toMatch(/Plan:\n\| Append the tax.*Edit:\n\| Added.*Review:\n\| Looks right/s);
  expect(exitCode).toBe(0);
  expect(JSON.stringify(codex.model.requests[4].body.input)).toContain("fail:\\nNO TAX");
  const copy = await checkout(scratch(FILES));
  await git(copy, ["apply"], `${stdout}\n`);
  expect((await git(copy, ["status", "--short"])).stdout).toBe(" M cart.js");
  expect(readFileSync(join(copy, "cart.js"), "utf8")).toBe("total\ntax\n");
  expect(readFileSync(join(root, "docs/examples/ci-bot.mjs"), "utf8").split("\n").length).toBeLessThan(56);
});

test("the CI bot prints no patch when the review has a serious finding", async () => {
  const cwd = await checkout(scratch(FILES));
  const review = withFindings(cwd, { title: "Tax is doubled", priority: 1 });
  const codex = await startCodex([PLAN, shell("echo tax >> cart.js"), "Added", review]);
  expect(await run("ci-bot.mjs", codex, cwd, ["Add tax", "true"])).toMatchObject({
    exitCode: 1,
    stdout: "",
    stderr: expect.stringMatching(/Tax is doubled.*serious finding/s),
  });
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
