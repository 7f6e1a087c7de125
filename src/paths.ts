import { readdirSync, realpathSync } from "node:fs";
import { join, resolve, sep } from "node:path";

/** Whether an absolute path is this folder or lies in it. Links are the caller's to resolve. */
export function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(folder.endsWith(sep) ? folder : folder + sep);
}

/** A path with its links resolved, or just made absolute if it does not exist. */
export function realOr(path: string): string {
  try {
    return realpathSync.native(path);
  } catch {
    return resolve(path);
  }
}

/** The paths that together cover all of `path` but those that are `kept`. Links in it are left out. */
export function allBut(path: string, kept: readonly string[]): string[] {
  if (kept.includes(path)) return [];
  if (!kept.some((each) => isWithin(each, path))) return [path];
  const entries = readdirSync(path, { withFileTypes: true }).filter((entry) => !entry.isSymbolicLink());
  return entries.flatMap(({ name }) => allBut(join(path, name), kept));
}

/** The paths that lie in none of the others. A sandbox fails to start if one denied path lies in another. */
export function outermost(paths: string[]): string[] {
  return [...new Set(paths)].filter((path) => !paths.some((other) => other !== path && isWithin(path, other)));
}

/** The folders of the system's programs, which the sandbox shows to every isolated key. */
export const SYSTEM_FOLDERS = ["/bin", "/etc", "/lib", "/lib64", "/nix/store", "/sbin", "/usr"];
