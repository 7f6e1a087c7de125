import { existsSync, realpathSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { basename } from "node:path";
import { usageError } from "./output.js";

// An `import` of node:crypto would load all of Web Crypto too, which slows every command.
const { createHash }: typeof import("node:crypto") = createRequire(import.meta.url)("node:crypto");

/** A folder that tasks run in. */
export interface Workspace {
  /** The first half of its tasks' handles. */
  key: string;
  /** With links resolved, so that every way to spell it gives the same key. */
  folder: string;
}

/** The workspace at a path. */
export function workspaceAt(path = "."): Workspace {
  if (!existsSync(path) || !statSync(path).isDirectory()) {
    throw usageError(`the workspace ${JSON.stringify(path)} is not a folder. Check -C`, "--help");
  }
  const folder = realpathSync.native(path);
  const name =
    basename(folder)
      .toLowerCase()
      .match(/[a-z0-9]+/g)
      ?.join("-")
      .slice(0, 20) ?? "dir";
  return { key: `${name}-${createHash("sha256").update(folder).digest("hex").slice(0, 10)}`, folder };
}

/** The workspace key in a handle. */
export function workspaceKeyOf(handle: string): string {
  const key = /^([\w.-]+)\/[\w.-]+$/.exec(handle)?.[1];
  if (key) return key;
  throw usageError(`${JSON.stringify(handle)} is not a handle, which looks like project-1a2b3c4d5e/0f9e8d7c`, "list");
}

/** What a hint needs in order to reach a workspace from the current folder. */
export function flagFor(folder: string): string {
  try {
    if (realpathSync.native(".") === folder) return "";
  } catch {
    // The current folder has been deleted.
  }
  return ` -C ${/^[\w/.@+-]+$/.test(folder) ? folder : `'${folder.replaceAll("'", `'\\''`)}'`}`;
}
