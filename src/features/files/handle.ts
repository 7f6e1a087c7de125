import { existsSync, realpathSync } from "node:fs";
import type { Readable } from "node:stream";
import { AdapterError, missingCwd } from "../../errors.js";
import type { Servers } from "../../servers/pool.js";
import type { SettingsSource } from "../../settings/settings.js";
import type { Access, FileData, FileEntry } from "./files.js";

/** The files in a key's `cwd`. Paths are relative to it, and neither `..` nor a link leads out of it. */
export interface Files {
  /** Puts a file there, whole or not at all, and makes the folders on its way. */
  write(path: string, data: FileData): Promise<void>;
  read(path: string): Promise<Buffer>;
  /** As `read`, for a file that is too large to hold. Read the stream to its end, or destroy it. */
  stream(path: string): Promise<Readable>;
  /** The children of a folder, by default of `cwd`, in the order of their names. */
  list(path?: string): Promise<FileEntry[]>;
  /** Deletes a file, a link, or a folder with all in it. Harmless twice. */
  remove(path: string): Promise<void>;
}

interface Parts {
  settings: SettingsSource;
  servers: Servers;
  options: { cwd?: string; connect?: unknown; store?: { path?: string }; limits: Record<"maxFileBytes", number> };
}

type Operations = typeof import("./files.js");

/** `guard` runs work as one of the adapter's methods. */
export function filesOf(
  key: string,
  guard: <Result>(work: (parts: Parts) => Promise<Result>) => Promise<Result>,
): Files {
  const run = <Result>(what: string, path: string, work: (files: Operations, access: Access) => Promise<Result>) =>
    guard(async (parts) => {
      const [files, access] = await Promise.all([import("./files.js"), accessOf(key, parts)]);
      return work(files, access).catch((error) => Promise.reject(files.explained(error, what, path)));
    });
  return {
    write(path, data) {
      // A Node stream that fails before we read it would otherwise end the process. Reading it gives the error again.
      (data as Partial<Readable> | undefined)?.on?.("error", () => {});
      return run("write", path, (files, access) => files.write(access, path, data));
    },
    read: (path) => run("read", path, (files, access) => files.read(access, path)),
    stream: (path) => run("read", path, (files, access) => files.stream(access, path)),
    list: (path = ".") => run("list", path, (files, access) => files.list(access, path)),
    remove: (path) => run("remove", path, (files, access) => files.remove(access, path)),
  };
}

async function accessOf(key: string, { settings, servers: { own: supervisor }, options }: Parts): Promise<Access> {
  const [{ thread }, { closedTo, matcherOf }] = await Promise.all([settings(key), import("../../workspace/ours.js")]);
  const home = supervisor.home ?? (await supervisor.session()).client.home;
  if (options.connect && !(home && existsSync(home)))
    throw new AdapterError(
      "Unsupported",
      "`files` needs a server whose folders are on this machine, or mounted here under the same paths",
    );
  const given = thread.cwd ?? ".";
  // A key that was given no folder has the host's working directory as its `cwd`, which `files` must not open up.
  if (thread.builtinTools === false && options.cwd === undefined && given === process.cwd()) {
    const message = `the key ${JSON.stringify(key)} has no folder. Give it a \`cwd\``;
    throw new AdapterError("InvalidArgument", message, { code: "cwdMissing" });
  }
  if (!existsSync(given)) throw missingCwd(given);
  const cwd = realpathSync.native(given);
  const isHidden = matcherOf(cwd, closedTo(thread, [home, options.store?.path]));
  return { cwd, isHidden, maxFileBytes: options.limits.maxFileBytes };
}
