// Which folders an isolated key reaches. Whatever would let it reach more is refused here, before any turn.

import { createHash } from "node:crypto";
import { lstatSync, mkdirSync, mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import type { Reach } from "../dialects/dialect.js";
import { AdapterError, asAdapterError } from "../errors.js";
import { isWithin, realOr } from "../paths.js";
import { ignore } from "../waiting.js";

/** Confines a key to the system's programs, its `cwd`, a temp folder of its own, and these folders. */
export type Isolation = boolean | { readable?: readonly string[]; writable?: readonly string[] };

/** What the sandbox shows every key, as the system's programs. */
const SYSTEM = ["/bin", "/etc", "/lib", "/lib64", "/nix/store", "/sbin", "/usr"];

/** Works out keys' reaches, and owns their temp folders. */
export class Reaches {
  readonly #guarded: () => Record<string, string | undefined>;
  #root: string | undefined;

  /** `guarded` gives what no key may reach, by name. */
  constructor(guarded: () => Record<string, string | undefined>) {
    this.#guarded = guarded;
  }

  of(key: string, isolation: Exclude<Isolation, false>, given: string, sandbox: string | undefined): Reach {
    if (process.platform !== "linux")
      throw new AdapterError("Unsupported", "`isolation` needs Linux", { code: "noSandbox" });
    const { readable = [], writable = [] } = isolation === true ? {} : isolation;
    const cwd = real(given, "cwd", "cwdMissing");
    const listed = {
      readable: readable.map((folder) => real(folder, "isolation.readable")),
      writable: writable.map((folder) => real(folder, "isolation.writable")),
    };
    this.#root ??= realpathSync(mkdtempSync(join(tmpdir(), "codex-host-keys-")));
    for (const [name, path] of Object.entries({ ...this.#guarded(), "the other keys' temp folders": this.#root })) {
      const holder =
        path &&
        [cwd, ...listed.readable, ...listed.writable, ...SYSTEM].find((folder) => isWithin(realOr(path), folder));
      if (holder)
        throw unsafe(`${JSON.stringify(holder)}, which the key can read, holds ${name} (${path}). Keep the two apart`);
    }
    const shared = SYSTEM.find((folder) => isWithin(cwd, folder));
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
    try {
      const temp = this.#prepareTemp(key);
      if (sandbox !== "workspace-write")
        return { temp, readable: [cwd, ...listed.readable], writable: listed.writable };
      return { temp, readable: listed.readable, writable: [cwd, ...repositoryIn(cwd), ...listed.writable] };
    } catch (error) {
      throw asAdapterError(error, "InvalidArgument", "the key's folders could not be prepared for `isolation`");
    }
  }

  /** Deletes the temp folder of one key, or else of all. */
  async clear(key?: string): Promise<void> {
    if (this.#root)
      await rm(key === undefined ? this.#root : this.#tempOf(key), { recursive: true, force: true }).catch(ignore);
  }

  #tempOf(key: string): string {
    return join(this.#root ?? "", createHash("sha256").update(JSON.stringify(key)).digest("hex").slice(0, 32));
  }

  /** It is also the key's home, where git finds a name to commit under. */
  #prepareTemp(key: string): string {
    const temp = this.#tempOf(key);
    if (mkdirSync(temp, { recursive: true, mode: 0o700 }))
      writeFileSync(join(temp, ".gitconfig"), "[user]\n\tname = Codex\n\temail = codex@localhost\n", { flag: "wx" });
    return temp;
  }
}

/** The sandbox keeps `.git` read-only unless it is named. It must be a real folder by then, which cannot be swapped. */
function repositoryIn(cwd: string): string[] {
  const path = join(cwd, ".git");
  if (!lstatSync(path, { throwIfNoEntry: false })) mkdirSync(path);
  return lstatSync(path).isDirectory() ? [path] : [];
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
