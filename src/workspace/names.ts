// A file's name need not be UTF-8. So in this folder a path is a string with one character for each byte, relative to
// the working folder and with forward slashes. That of a folder ends in a slash, and the working folder's is empty.
import { type BigIntStats, lstatSync } from "node:fs";

/** A text as a path with one character for each byte. */
export const toBytes = (text: string): string => Buffer.from(text).toString("latin1");

/** A path as text for the host, read as UTF-8. */
export const toText = (path: string): string => Buffer.from(path, "latin1").toString();

/** Whether a path is a folder's, and so ends in a slash. */
export const isFolder = (path: string): boolean => path.endsWith("/");

/** A path without the slash that ends a folder's. */
export const withoutSlash = (path: string): string => (isFolder(path) ? path.slice(0, -1) : path);

/** The folders that lead to a path, outermost first. */
export function parentsOf(path: string): string[] {
  return Array.from(path.slice(0, -1).matchAll(/\//g), ({ index }) => path.slice(0, index + 1));
}

/** The folder that holds a path. */
export const folderOf = (path: string): string => path.slice(0, withoutSlash(path).lastIndexOf("/") + 1);

/** Paths as git reads them with `-z`. */
export function packed(paths: string[]): Buffer {
  return Buffer.from(paths.map((path) => `${path}\0`).join(""), "latin1");
}

/** The strings in a buffer, each of which ends in a zero byte, as git writes paths with `-z`. */
export function* unpacked(output: Buffer): Generator<string, undefined> {
  for (let start = 0, end = output.indexOf(0); end >= 0; start = end + 1, end = output.indexOf(0, start)) {
    yield output.toString("latin1", start, end);
  }
}

/** Whether an error is the system's, with one of these codes. */
export function hasCode(error: unknown, ...codes: string[]): boolean {
  return codes.includes((error as NodeJS.ErrnoException).code ?? "");
}

/** Gives `undefined` if the call fails because its file is missing, is of another type, or is closed to us. */
export function ifReachable<Result>(call: () => Result): Result | undefined {
  try {
    return call();
  } catch (error) {
    if (!hasCode(error, "ENOENT", "ENOTDIR", "EACCES", "EPERM", "ELOOP", "ENAMETOOLONG", "ENXIO", "EINVAL", "EAGAIN"))
      throw error;
  }
}

/** What is at a place, if anything that we may see. A link at its end is not followed. */
export function look(place: Buffer | string): BigIntStats | undefined {
  return ifReachable(() => lstatSync(place, { bigint: true, throwIfNoEntry: false }));
}
