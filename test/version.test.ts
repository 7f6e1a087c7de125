import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { OLDEST } from "../src/dialects/codex/handshake.js";
import { VERSION } from "../src/version.js";

test("the version that the server is told is the package's", () => {
  expect(VERSION).toBe(JSON.parse(readFileSync("package.json", "utf8")).version);
});

test("the oldest server that the adapter takes is the oldest that the package and the README name", () => {
  const read = (name) => readFileSync(new URL(`../${name}`, import.meta.url), "utf8");
  expect(JSON.parse(read("package.json")).peerDependencies["@openai/codex"]).toBe(`>=${OLDEST}`);
  expect(read("README.md")).toContain(`${OLDEST} or later`);
});
