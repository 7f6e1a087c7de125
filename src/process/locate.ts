import { realpathSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { AdapterError } from "../errors.js";
import { HERE } from "../optional.js";

/** Where to look for the binary. */
export interface Machine {
  platform: string;
  arch: string;
  /** The value of `PATH`. */
  path: string;
  /** Folders from which an installed `@openai/codex` may be resolved. */
  roots: string[];
}

const SYSTEMS: Record<string, string> = {
  linux: "unknown-linux-musl",
  darwin: "apple-darwin",
  win32: "pc-windows-msvc",
};
const PROCESSORS: Record<string, string> = { x64: "x86_64", arm64: "aarch64" };

/** Finds the codex binary, and prefers the native one to the Node wrapper or `.cmd` shim around it. */
export function locateCodex(machine: Machine): string {
  for (const root of machine.roots) {
    const native = nativeBinary(root, machine);
    if (native) return native;
  }
  const names = machine.platform === "win32" ? ["codex.exe", "codex.cmd"] : ["codex"];
  for (const found of onPath(names, machine)) {
    if (!isFile(found)) continue;
    const target = realpathSync(found);
    const native = /\.(cmd|js)$/.test(target) ? nativeBinary(dirname(target), machine) : undefined;
    // A `.cmd` file only runs through a shell, which would reinterpret our arguments.
    if (native || !found.endsWith(".cmd")) return native ?? found;
  }
  throw new AdapterError(
    "Unavailable",
    "no codex binary was found. Install one with `npm install @openai/codex`, or name yours in the `executable` option or CODEX_HOST_EXECUTABLE",
    { retryable: false },
  );
}

/** The machine we run on, with the `PATH` that the child will get. */
export function thisMachine(path = ""): Machine {
  const { platform, arch } = process;
  return { platform, arch, path, roots: [dirname(fileURLToPath(HERE)), process.cwd()] };
}

/** Where a program with one of these names could be on the machine's `PATH`, in order. */
export function onPath(names: string[], { platform, path }: Machine): string[] {
  // Windows allows quotes around a folder in PATH.
  const folders = (platform === "win32" ? path.replaceAll('"', "") : path).split(delimiter).filter(Boolean);
  return folders.flatMap((folder) => names.map((name) => resolve(folder, name)));
}

function nativeBinary(root: string, { platform, arch }: Machine): string | undefined {
  const wrapper = packageFolder("@openai/codex", root);
  if (!wrapper) return undefined;
  const vendor = join(packageFolder(`@openai/codex-${platform}-${arch}`, wrapper) ?? wrapper, "vendor");
  const triple = `${PROCESSORS[arch]}-${SYSTEMS[platform]}`;
  const name = platform === "win32" ? "codex.exe" : "codex";
  return ["bin", "codex"].map((folder) => join(vendor, triple, folder, name)).find(isFile);
}

/** The folder of a package, as it resolves from another folder. */
export function packageFolder(name: string, from: string): string | undefined {
  try {
    const { resolve } = createRequire(join(from, "_"));
    // Node remembers what it has resolved, which an upgrade may have moved since.
    const found = resolve
      .paths(name)
      ?.map((folder) => join(folder, name, "package.json"))
      .find(isFile);
    return dirname(found ? realpathSync(found) : resolve(`${name}/package.json`));
  } catch {
    return undefined;
  }
}

/** Whether a path leads to a regular file. */
export function isFile(path: string): boolean {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
