// Where the sandbox cannot start, every command fails while its turn completes. These checks come before any turn.

import { lstatSync } from "node:fs";
import { readFile, readlink } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import * as z from "zod";
import { AdapterError } from "../../../errors.js";
import { reading, text } from "../../wire.js";
import type { Server } from "../server.js";

/** What the sandbox keeps read-only in a writable folder, which it cannot do for a link. */
export const PROTECTED = [".git", ".codex", ".agents", ".aws"];

const readRun = reading(z.object({ exitCode: z.number(), stdout: text, stderr: text }));

/** Prints the real path of each argument that exists in the user's home. */
const LIST_EXISTING = 'cd 2>/dev/null && for name; do [ -e "$name" ] && realpath "$name"; done; :';

/** Shows that the server's sandbox works, and gives those of the `names` in its user's home that exist. */
export async function checkSandbox(server: Server, names: string[]): Promise<string[]> {
  const command = ["/bin/sh", "-c", LIST_EXISTING, "sh", ...names];
  const sandboxPolicy = { type: "readOnly", networkAccess: false } as const;
  const {
    exitCode,
    stdout = "",
    stderr,
  } = await server
    .request("command/exec", { command, cwd: "/", sandboxPolicy }, readRun)
    .catch((error) =>
      error.kind === "Server" ? { exitCode: 1, stdout: "", stderr: error.message } : Promise.reject(error),
    );
  if (exitCode !== 0) throw noSandbox(stderr ?? "", "Allow user namespaces, or install bubblewrap");
  return stdout.split("\n").filter(Boolean);
}

/** Refuses writable folders in which the sandbox would not start. */
export function checkWritable(folders: string[]): void {
  if (process.platform !== "linux") return;
  const link = folders.flatMap((folder) => PROTECTED.map((name) => join(folder, name))).find(isLink);
  if (link) throw noSandbox(`${link} is a link, which it cannot keep read-only`, "Put a folder in its place");
}

/** For the `catch` of a thread's start, at which the server first runs the sandbox with the thread's own profile. */
export function explainSandbox(error: unknown): never {
  const cause = error instanceof AdapterError && /fs sandbox helper failed.*/s.exec(error.message)?.[0];
  throw cause ? noSandbox(cause, "Check the paths that it names") : error;
}

/** The error for a key whose commands could not run. */
export function noSandbox(cause: string, remedy: string): AdapterError {
  const message = `the key's commands need the server's sandbox, which does not work here (${cause.trim().slice(0, 400)}). ${remedy}. Or take the shell away with \`builtinTools: false\` or, where a container confines the host, set \`sandbox: "danger-full-access"\` and \`isolation: false\``;
  return new AdapterError("Unsupported", message, { code: "noSandbox" });
}

/** The folder of the programs that the sandbox needs inside, or the binary alone. Only Linux tells. */
export async function programsOf(pid: number | undefined): Promise<string[]> {
  if (pid === undefined || process.platform !== "linux") return [];
  const binary = await nativeBinary(pid);
  // In a package the binary has its helpers beside `bin`. Anywhere else that folder may be anyone's.
  const isPackaged = lstatSync(resolve(binary, "../../codex-package.json"), { throwIfNoEntry: false });
  return [isPackaged || basename(resolve(binary, "../../..")) === "vendor" ? resolve(binary, "../..") : binary];
}

/** The program that the child runs or, where that is a wrapper such as the package's script, the one that it started. */
async function nativeBinary(pid: number): Promise<string> {
  const program = await readlink(`/proc/${pid}/exe`);
  if (basename(program).includes("codex")) return program;
  const [child] = (await readFile(`/proc/${pid}/task/${pid}/children`, "utf8").catch(() => "")).split(" ");
  return child ? nativeBinary(Number(child)) : program;
}

function isLink(path: string): boolean {
  try {
    return lstatSync(path).isSymbolicLink();
  } catch {
    return false;
  }
}
