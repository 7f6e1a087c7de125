import { realpathSync } from "node:fs";
import { relative, sep } from "node:path";
import { ifReachable, toBytes } from "./names.js";

/** What is closed to a key: the host's own paths, and those that its settings hide and do not name as readable. */
export function closedTo(
  { hidden = [], readable = [] }: { hidden?: readonly string[]; readable?: readonly string[] },
  own: (string | undefined)[],
): string[] {
  return [...own.flatMap((path) => path ?? []), ...hidden.filter((path) => !readable.includes(path))];
}

/** Tells whether a path in `cwd` is one of these files and folders of the host's, or lies in one. */
export function matcherOf(cwd: string, ours: string[]): (path: string) => boolean {
  const names = namesIn(cwd, ours);
  // SQLite keeps more files beside its own.
  const suffix = /^(-(wal|shm|journal|locks))?($|\/)/;
  return (path) => names.some((name) => path.startsWith(name) && suffix.test(path.slice(name.length)));
}

/** Those of the absolute paths that lie in `cwd`, as paths from there. */
function namesIn(cwd: string, paths: string[]): string[] {
  return paths
    .map((path) => toBytes(relative(cwd, ifReachable(() => realpathSync.native(path)) ?? path).replaceAll(sep, "/")))
    .filter((name) => name !== "" && !/^\.\.($|\/)/.test(name));
}
