import { delimiter, join } from "node:path";
import { expect, test } from "vitest";
import { locateCodex } from "../../src/process/locate.js";
import { scratch } from "../support/scratch.js";

const windows = { platform: "win32", arch: "x64", roots: [] };
const WRAPPER = "node_modules/@openai/codex";

test.each([
  ["a global install", "", `${WRAPPER}/node_modules/@openai/codex-win32-x64`, "x64", "x86_64"],
  ["a project's install", "node_modules/.bin", "node_modules/@openai/codex-win32-arm64", "arm64", "aarch64"],
])("the .cmd shim of %s leads to the native binary", (_, bin, platformPackage, arch, processor) => {
  const native = `${platformPackage}/vendor/${processor}-pc-windows-msvc/bin/codex.exe`;
  const root = scratch({
    [join(bin, "codex.cmd")]: "",
    [join(bin, "codex")]: "",
    [`${WRAPPER}/package.json`]: "{}",
    [`${platformPackage}/package.json`]: "{}",
    [native]: "",
  });
  expect(locateCodex({ ...windows, arch, path: join(root, bin) })).toBe(join(root, native));
});

test("a .cmd shim with no binary behind it is passed over, since it would need a shell", () => {
  const root = scratch({ "first/codex.cmd": "", "second/codex.exe": "" });
  const [first, second] = [join(root, "first"), join(root, "second")];
  expect(locateCodex({ ...windows, path: first + delimiter + second })).toBe(join(second, "codex.exe"));
  expect(() => locateCodex({ ...windows, path: first })).toThrow("npm install @openai/codex");
});

test("a folder that PATH has in quotes is searched", () => {
  const root = scratch({ "Program Files/codex.exe": "" });
  const folder = join(root, "Program Files");
  expect(locateCodex({ ...windows, path: `"${folder}"` })).toBe(join(folder, "codex.exe"));
});
