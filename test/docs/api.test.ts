import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Adapter, Shim } from "../../src/index.js";
import { root } from "./pages.js";

const read = (path) => readFileSync(join(root, path), "utf8");
const unnamed = (names) => names.filter((name) => !new RegExp(`\`${name}[\`(]`).test(read("docs/api.md")));

test("the API page names every export, method and option", async () => {
  const entries = Object.entries(JSON.parse(read("package.json")).exports).filter(
    ([path, target]) => target.endsWith(".js") && !path.endsWith("workflow"),
  );
  const exported = await Promise.all(entries.map(async ([, target]) => Object.keys(await import(join(root, target)))));
  const methods = [Adapter, Shim].flatMap(({ prototype }) => Object.getOwnPropertyNames(prototype));
  const options = Array.from(
    (read("src/adapter/options.ts") + read("src/settings/settings.ts").split("\ntype Options")[0]).matchAll(
      /^ {2}(\w+)\?[:(]/gm,
    ),
    ([, name]) => name,
  );
  expect(options).toContain("builtinTools");
  expect(unnamed([...exported.flat(), ...methods, ...options])).toEqual(["constructor", "constructor"]);
});
