import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

/** Gives this process and its children an empty HOME, so that no server runs the user's shell profile or reads their skills. */
export function useThrowawayHome() {
  // The test kit makes its homes under HOME, and the server warns about one in the system's temp folder.
  const parent = join(homedir(), ".cache", "codex-host");
  mkdirSync(parent, { recursive: true });
  const home = mkdtempSync(join(parent, "user-"));
  process.env.HOME = home;
  process.on("exit", () => rmSync(home, { recursive: true, force: true, maxRetries: 5 }));
}
