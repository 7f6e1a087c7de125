// Installs the dependencies if one is missing or differs from the lock file. It runs first, so it imports none.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";

const root = new URL("../", import.meta.url);
const read = (path) => JSON.parse(readFileSync(new URL(path, root), "utf8"));

const stale = Object.entries(read("package-lock.json").packages).some(([folder, { version, optional }]) => {
  if (folder === "") return false;
  const manifest = `${folder}/package.json`;
  // Most optional packages are binaries for other platforms.
  return existsSync(new URL(manifest, root)) ? read(manifest).version !== version : !optional;
});

if (stale) {
  console.error("Installing dependencies…");
  // Through a shell, because on Windows npm is a .cmd file.
  const command = "npm install --include=dev --include=optional --no-save --ignore-scripts --no-audit --no-fund";
  process.exitCode = spawnSync(command, { cwd: root, shell: true, stdio: "inherit" }).status ?? 1;
}
