import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

/** The path of a file in one of this folder's packages. */
export function installed(path: string) {
  return fileURLToPath(new URL(`node_modules/${path}`, import.meta.url));
}

/** Whether `npm run install:agents` has been run. */
export const HAS_AGENTS = existsSync(installed(".package-lock.json"));
