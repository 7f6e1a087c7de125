import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { expect, test } from "vitest";

const script = fileURLToPath(new URL("../../scripts/soak.mjs", import.meta.url));
const soak = (flags, nodeFlags = []) =>
  execa(process.execPath, ["--expose-gc", ...nodeFlags, script, ...flags.split(" ")], { reject: false });
const SHORT = "--turns 900 --keys 50 --baseline 600";

test("a short soak passes and prints its figures", async () => {
  expect(await soak(SHORT)).toMatchObject({ exitCode: 0, stdout: expect.stringMatching(/Heap: .* after 600 turns/) });
});

test("a soak fails when the heap grows", async () => {
  const leak = "const { gc } = globalThis, kept = []; globalThis.gc = () => (kept.push(Array(1e6).fill(0)), gc())";
  const result = await soak("--turns 20 --keys 2 --baseline 10", ["--import", `data:text/javascript,${leak}`]);
  expect(result).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("the heap grew") });
});
