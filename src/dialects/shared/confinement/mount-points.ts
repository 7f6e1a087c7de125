// To keep a command from creating certain files, a sandbox makes empty ones in the key's folder and mounts over them.
// One that is killed leaves them behind, so we remove them.

import { lstatSync, readdirSync, readFileSync, rmdirSync, unlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { realOr } from "../../../paths.js";

/** The folders that this process's sandboxes work in, with the mount points that were not there before the first. */
const inUse = new Map<string, { users: number; absent: string[] }>();

/**
 * Notes that a sandbox with these mount points may work in a folder. A folder's name must come after what is in it.
 * It returns the way to say that the sandbox is gone, and the last to go tidies up.
 */
export function useFolder(given: string, names: readonly string[]): () => void {
  const folder = realOr(given);
  const use = inUse.get(folder) ?? { users: 0, absent: [] };
  const paths = names.map((name) => join(folder, name));
  use.absent.push(...paths.filter((path) => !use.absent.includes(path) && !statOf(path)));
  use.users++;
  inUse.set(folder, use);
  return () => {
    if (--use.users > 0) return;
    inUse.delete(folder);
    // Behind a link is a folder that the sandbox did not make.
    const left = use.absent.filter((path) => statOf(path) && realOr(dirname(path)) === dirname(path));
    const mounted = left.length > 0 ? mountedPaths() : undefined;
    // Removing a mount point would lift its protection in a sandbox of another process.
    for (const path of left) if (!mounted?.has(path)) removeIfEmpty(path);
  };
}

/** Every path that is a mount point for some process. Only Linux has such sandboxes. */
function mountedPaths(): Set<string> {
  const processes = process.platform === "linux" ? readdirSync("/proc").filter((name) => /^\d+$/.test(name)) : [];
  const unescaped = (path: string): string =>
    path.replace(/\\(\d{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8)));
  return new Set(processes.flatMap(mountsOf).map((line) => unescaped(line.split(" ")[4] ?? "")));
}

function mountsOf(pid: string): string[] {
  try {
    return readFileSync(`/proc/${pid}/mountinfo`, "utf8").split("\n");
  } catch {
    // The process has ended meanwhile.
    return [];
  }
}

function statOf(path: string): ReturnType<typeof lstatSync> {
  try {
    return lstatSync(path);
  } catch {
    return undefined;
  }
}

function removeIfEmpty(path: string): void {
  const found = statOf(path);
  try {
    if (found?.isDirectory()) rmdirSync(path);
    else if (found?.isFile() && found.size === 0 && (Number(found.mode) & 0o222) === 0) unlinkSync(path);
  } catch {
    // The folder is no longer empty, so it stays.
  }
}
