// Compiles src/ into dist/. With --quick it skips the type check and rewrites only what changed.
import { spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { fileURLToPath } from "node:url";

const root = new URL("../", import.meta.url);
const tsc = fileURLToPath(new URL("bin/tsc", import.meta.resolve("typescript/package.json")));
const quick = process.argv.includes("--quick");

if (!quick) rmSync(new URL("dist", root), { recursive: true, force: true });
const flags = quick ? ["--noCheck", "--incremental", "--tsBuildInfoFile", "dist/.tsbuildinfo"] : [];
process.exitCode = spawnSync(process.execPath, [tsc, ...flags], { cwd: root, stdio: "inherit" }).status ?? 1;
