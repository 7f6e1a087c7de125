import { expect, test } from "vitest";
import { FEATURES } from "../../src/testkit/promises.js";
import { proseOf } from "../docs/pages.js";
import { AGENTS } from "./agents.js";

test("the table of what each agent supports says what the suite of promises checks", () => {
  const [table] = /^\|.*(\n\|.*)+/m.exec(proseOf("docs/dialects.md"));
  const cells = (row) => row.split("|").slice(1, -1);
  const [head, , ...rows] = table.split("\n").map((row) => cells(row).map((cell) => cell.replace(/[`"]/g, "").trim()));
  expect(head.slice(1).sort()).toEqual(Object.keys(AGENTS).sort());
  const checked = FEATURES.map((feature) => [
    feature.toLowerCase(),
    ...head.slice(1).map((dialect) => (AGENTS[dialect].lacks?.[feature] ? "No" : "Yes")),
  ]);
  expect(rows.map(([name, ...marks]) => [name.toLowerCase(), ...marks]).sort()).toEqual(checked.sort());
});
