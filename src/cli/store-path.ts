import { homedir } from "node:os";
import { join, resolve } from "node:path";

/** The file that holds all tasks and their conversations. */
export function storePath(): string {
  return resolve(process.env.CODEX_HOST_DATA_DIR || platformFolder(), "store.sqlite");
}

// Importing a package for this would take a tenth of the time of `list`.
function platformFolder(): string {
  const { LOCALAPPDATA, XDG_DATA_HOME } = process.env;
  if (process.platform === "darwin") return join(homedir(), "Library", "Application Support", "codex-host");
  if (process.platform === "win32") return join(LOCALAPPDATA || join(homedir(), "AppData", "Local"), "codex-host");
  return join(XDG_DATA_HOME || join(homedir(), ".local", "share"), "codex-host");
}
