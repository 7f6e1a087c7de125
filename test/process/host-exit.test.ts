import { readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { execa } from "execa";
import { expect, test } from "vitest";
import { scratch } from "../support/scratch.js";

const HOST = `
  import { Adapter } from "./dist/index.js";
  import { offlineCodex } from "./dist/testkit/index.js";

  const codex = await offlineCodex(["Hello", { stall: true }], { stock: true });
  const hour = 3_600_000;
  const timeouts = { handshakeMs: hour, requestMs: hour, interruptMs: hour, graceMs: hour, closeMs: hour };
  const adapter = await Adapter.open({ env: { ...codex.options.env, HOME: process.cwd() }, timeouts });
  console.log((await adapter.run("finished", "go")).text);
  await adapter.startTurn("left running", "go");
  await adapter.close();
  await codex.close();
`;

test("after close, the host process exits by itself, with no unhandled rejection", async () => {
  const cwd = scratch({ "host.js": HOST, "package.json": readFileSync("package.json", "utf8") });
  symlinkSync(resolve("node_modules"), join(cwd, "node_modules"));
  await execa("tsc", ["--noCheck", "--outDir", join(cwd, "dist")], { preferLocal: true });
  const { stdout, stderr } = await execa(process.execPath, ["host.js"], { cwd, timeout: 40_000 });
  expect({ stdout, stderr }).toEqual({ stdout: "Hello", stderr: "" });
});
