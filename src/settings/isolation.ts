// Which folders an isolated key may use. A setting that would let it use more is refused here, before any turn.

import { realpathSync } from "node:fs";
import { resolve } from "node:path";
import type { AllowedPaths, ThreadSettings } from "../dialects/contract/settings.js";
import { AdapterError } from "../errors.js";
import { isWithin, realOr, SYSTEM_FOLDERS } from "../paths.js";

/** Confines a key to the system's programs, its `cwd`, a HOME of its own, and these folders. */
export type Isolation = boolean | { readable?: readonly string[]; writable?: readonly string[] };

/** The folders that an isolated key may read and write. `guarded` names the paths that no key may read. */
export function allowedPaths(
  isolation: Exclude<Isolation, false>,
  { cwd: given = ".", sandbox }: ThreadSettings,
  guarded: Record<string, string | undefined>,
): AllowedPaths {
  if (process.platform !== "linux")
    throw new AdapterError("Unsupported", "`isolation` needs Linux", { code: "noSandbox" });
  const { readable = [], writable = [] } = isolation === true ? {} : isolation;
  const cwd = real(given, "cwd", "cwdMissing");
  const listed = {
    readable: readable.map((folder) => real(folder, "isolation.readable")),
    writable: writable.map((folder) => real(folder, "isolation.writable")),
  };
  for (const [name, path] of Object.entries(guarded)) {
    const holder =
      path &&
      [cwd, ...listed.readable, ...listed.writable, ...SYSTEM_FOLDERS].find((folder) => isWithin(realOr(path), folder));
    if (holder)
      throw unsafe(`${JSON.stringify(holder)}, which the key can read, holds ${name} (${path}). Keep the two apart`);
  }
  const shared = SYSTEM_FOLDERS.find((folder) => isWithin(cwd, folder));
  if (shared) throw unsafe(`its \`cwd\` is under ${shared}, which every key can read. Move it`);
  // The agent could swap a folder that lies in a writable one for a link to any other.
  const changeable = [...(sandbox === "workspace-write" ? [given] : []), ...writable].flatMap((folder) => [
    resolve(folder),
    realOr(folder),
  ]);
  for (const folder of [given, ...readable, ...writable].flatMap((each) => [resolve(each), realOr(each)])) {
    const holder = changeable.find((other) => other !== folder && isWithin(folder, other));
    if (holder)
      throw unsafe(
        `${JSON.stringify(folder)} lies in ${JSON.stringify(holder)}, which the key can change. List only the outer folder`,
      );
  }
  if (sandbox !== "workspace-write") return { readable: [cwd, ...listed.readable], writable: listed.writable };
  return { readable: listed.readable, writable: [cwd, ...listed.writable] };
}

function real(path: string, setting: string, code?: string): string {
  try {
    return realpathSync(path);
  } catch (cause) {
    throw new AdapterError(
      "InvalidArgument",
      `the key's \`${setting}\`, ${JSON.stringify(path)}, does not exist. Create it, or change the setting`,
      { cause, code },
    );
  }
}

function unsafe(why: string): AdapterError {
  return new AdapterError("InvalidArgument", `the key cannot be isolated: ${why}`, { code: "unsafeIsolation" });
}
