// Writes dist/: the types by tsc, and the code by bundle.mjs. With --quick it skips the type check.
import { spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { bundle } from "./bundle.mjs";

const root = new URL("../", import.meta.url);
const tsc = fileURLToPath(new URL("bin/tsc", import.meta.resolve("typescript/package.json")));
const quick = process.argv.includes("--quick");

rmSync(new URL(quick ? "dist/chunks" : "dist", root), { recursive: true, force: true });
const flags = quick ? ["--noCheck", "--incremental", "--tsBuildInfoFile", "dist/.tsbuildinfo"] : [];
const types = spawnSync(process.execPath, [tsc, "--emitDeclarationOnly", ...flags], { cwd: root, stdio: "inherit" });
process.exitCode = types.status ?? 1;
await bundle(fileURLToPath(root));
