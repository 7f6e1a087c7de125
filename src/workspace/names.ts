// A file's name need not be UTF-8. So in this folder a path is a string with one character for each byte, relative to
// the working folder and with forward slashes. That of a folder ends in a slash, and the working folder's is empty.
import { lstatSync, type Stats } from "node:fs";
import { setImmediate } from "node:timers/promises";

export const toBytes = (text: string): string => Buffer.from(text).toString("latin1");
export const toText = (path: string): string => Buffer.from(path, "latin1").toString();
export const isFolder = (path: string): boolean => path.endsWith("/");

/** The path as `node:fs` takes it. It has no slash at its end, which would make the system follow a link. */
export function onDisk(cwd: string, path: string): Buffer {
  return Buffer.from(`${toBytes(cwd)}/${isFolder(path) ? path.slice(0, -1) : path}`, "latin1");
}

/** The folders that lead to a path, outermost first. */
export function parentsOf(path: string): string[] {
  return Array.from(path.slice(0, -1).matchAll(/\//g), ({ index }) => path.slice(0, index + 1));
}

/** Paths as git reads them with `-z`. */
export function packed(paths: string[]): Buffer {
  return Buffer.from(paths.map((path) => `${path}\0`).join(""), "latin1");
}

/** Paths as git writes them with `-z`. */
export function unpacked(output: Buffer): string[] {
  return output.toString("latin1").split("\0").slice(0, -1);
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return codes.includes((error as NodeJS.ErrnoException).code ?? "");
}

/** What is at a place, if anything that we may see. A link is not followed. */
export function look(place: Buffer | string): Stats | undefined {
  try {
    return lstatSync(place, { throwIfNoEntry: false });
  } catch (error) {
    if (!hasCode(error, "ENOTDIR", "EACCES", "ELOOP")) throw error;
  }
}

/** Synchronous file calls are several times cheaper, so we make them in short runs and let other work in between. */
export async function inRuns<Item>(items: Iterable<Item>, visit: (item: Item) => void): Promise<void> {
  let count = 0;
  for (const item of items) {
    visit(item);
    if (++count % 250 === 0) await setImmediate();
  }
}
