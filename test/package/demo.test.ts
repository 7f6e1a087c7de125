import { execa } from "execa";
import { expect, test } from "vitest";
import { root } from "../docs/pages.js";

test("the demo streams three keys, and a launched build comes back in a later turn", async () => {
  const { stdout } = await execa("node", ["scripts/demo.mjs"], { cwd: root });
  expect(stdout).toContain("with a scripted model");
  for (const city of ["Lisbon", "Kyoto", "Oslo"]) {
    expect(stdout).toMatch(new RegExp(`${city.toLowerCase()} +completed: "${city} `));
  }
  expect(stdout).toMatch(/"state":"started".*1 result waiting.*I was told: The build of docs has passed/s);
});

test("the demo refuses a flag that it doesn't know", async () => {
  const run = execa("node", ["scripts/demo.mjs", "--lvie"], { cwd: root });
  await expect(run).rejects.toMatchObject({ exitCode: 2, stderr: "Usage: npm start [-- --live]" });
});
