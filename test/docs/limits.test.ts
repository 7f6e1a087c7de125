import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { LIMITS, TIMEOUTS } from "../../src/settings/limits.js";
import { root } from "./pages.js";

test.each([
  ["Limits", LIMITS],
  ["Timeouts", TIMEOUTS],
])("the table of %s has each of the code's, with its default and an outcome", (heading, defaults) => {
  const sections = readFileSync(join(root, "docs/limits.md"), "utf8").split(/^## /m);
  const rows = sections
    .find((section) => section.startsWith(heading))
    .matchAll(/^\| `(\w+)` \| ([\w,]+)( Mi)? \| .+ \| .+ \|$/gm);
  const stated = [...rows].map(([, name, value, mebi]) => [
    name,
    Number(value.replaceAll(",", "")) * (mebi ? 2 ** 20 : 1),
  ]);
  expect(stated).toEqual(Object.entries(defaults));
});
