import { join } from "node:path";
import { execa } from "execa";
import { onTestFinished } from "vitest";
import { root } from "./pages.js";

/** Runs an example in the home of `codex`, until the test ends. */
export function run(example, codex, cwd, args = [], env = {}) {
  const options = { cwd, env: { ...codex.options.env, ...env }, reject: false };
  const child = execa(process.execPath, [join(root, "docs/examples", example), ...args], options);
  onTestFinished(async () => {
    child.kill();
    await child;
  });
  return child;
}

export function jsonLines(text) {
  return text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}
