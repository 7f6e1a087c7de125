import { sep } from "node:path";

/** Whether an absolute path is this folder or lies in it. Links are the caller's to resolve. */
export function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(folder.endsWith(sep) ? folder : folder + sep);
}
