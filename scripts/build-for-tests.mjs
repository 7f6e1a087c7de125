import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";

/** Vitest's global set-up: one build before any test starts, so that none has to write to dist/. */
export function setup() {
  execFileSync(process.execPath, [fileURLToPath(new URL("build.mjs", import.meta.url)), "--quick"], {
    stdio: "inherit",
  });
}
