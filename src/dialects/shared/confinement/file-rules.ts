// An agent's file tools run outside any sandbox, so we check each of their paths ourselves.

import { lstatSync, realpathSync } from "node:fs";
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from "node:path";
import { isWithin, outermost, realOr } from "../../../paths.js";
import type { ThreadSettings } from "../../contract/settings.js";

/** Folders whose files other programs run, outside any sandbox. */
export const PROTECTED = [".git", ".claude", ".codex", ".agents", ".gemini", ".opencode"];

/** Which files a key may read and write. All paths have their links resolved. */
export class FileRules {
  readonly cwd: string;
  readonly isSandboxed: boolean;
  readonly mayWrite: boolean;
  readonly hidden: string[];
  readonly readable: string[];
  /** What the host's git would run, which is read-only, and the folders that lead there, which must not be moved. */
  readonly gitPrograms: Record<"read" | "write", string[]> = { read: [], write: [] };

  /** `own` is what the dialect adds to the thread's lists. */
  constructor(thread: ThreadSettings, own: { hidden: string[]; readable: string[] }) {
    this.cwd = realOr(thread.cwd ?? ".");
    this.isSandboxed = thread.sandbox !== "danger-full-access";
    this.mayWrite = thread.sandbox === "workspace-write";
    this.hidden = outermost([...(thread.hidden ?? []), ...own.hidden]);
    this.readable = [...(thread.readable ?? []), ...own.readable];
    for (const [path, mode] of Object.entries(thread.gitPrograms ?? {})) this.gitPrograms[mode].push(path);
  }

  /** Whether a file tool may use a path as it is, only with an approval, or not at all. */
  judge(given: unknown, writes: boolean): "free" | "approval" | "never" {
    if (!this.isSandboxed) return "free";
    const path = typeof given === "string" && isAbsolute(given) ? followed(resolve(given)) : undefined;
    if (path === undefined) return "never";
    const isIn = (folders: string[]): boolean => folders.some((folder) => isWithin(path, folder));
    if (!writes && isIn(this.readable)) return "free";
    // Under /proc are the agent's own variables and open files.
    if (isIn([...this.hidden, "/proc", "/sys", "/dev"])) return "never";
    if (!writes) return "free";
    if (isIn(this.gitPrograms.read)) return "approval";
    const names = relative(this.cwd, path).toLowerCase().split(sep);
    return this.mayWrite && isIn([this.cwd]) && !names.some((name) => PROTECTED.includes(name)) ? "free" : "approval";
  }
}

/** A path with its links resolved, also if its end does not exist yet. Nothing if it leads through a broken link. */
function followed(path: string): string | undefined {
  try {
    if (lstatSync(path, { throwIfNoEntry: false })) return realpathSync.native(path);
    const parent = followed(dirname(path));
    return parent && join(parent, basename(path));
  } catch {
    return undefined;
  }
}
