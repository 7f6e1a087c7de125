import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

/** The Chromium on PATH, if there is one. */
export const CHROMIUM = (process.env.PATH ?? "")
  .split(delimiter)
  .flatMap((folder) => [join(folder, "chromium"), join(folder, "chromium-browser")])
  .find((path) => existsSync(path));
