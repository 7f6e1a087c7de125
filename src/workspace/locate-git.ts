import { accessSync, constants, realpathSync } from "node:fs";
import { delimiter, dirname, isAbsolute, join } from "node:path";
import { isWithin } from "../paths.js";
import { look } from "./names.js";

/** The first git on `PATH` that an agent in `cwd` cannot have put there. */
export function locateGit(cwd: string): string | undefined {
  // Every program lies in the root of the file system, so that cannot count against one.
  const isAgents = (path: string) => cwd !== dirname(cwd) && isWithin(path, cwd);
  for (const folder of (process.env.PATH ?? "").replaceAll('"', "").split(delimiter).filter(isAbsolute)) {
    try {
      const file = join(folder, process.platform === "win32" ? "git.exe" : "git");
      accessSync(file, constants.X_OK);
      const real = realpathSync.native(file);
      if (look(real)?.isFile() && ![folder, realpathSync.native(folder), real].some(isAgents)) return file;
    } catch {
      // Not in this folder.
    }
  }
}
