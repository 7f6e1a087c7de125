// What must not outlive this process has a name that says which process made it. After a kill, the next one deletes it.
import { execFile } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { readlinkSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { hasCode, ifReachable, look } from "./names.js";

/** A process id means something only on one machine, and in one container. */
const MACHINE = createHash("sha256")
  .update(`${hostname()} ${ifReachable(() => readlinkSync("/proc/self/ns/pid"))}`)
  .digest("hex")
  .slice(0, 8);
/** How long a thing must be untouched to count as left over, where we cannot ask whether its process lives. */
const ABANDONED_MS = 7 * 24 * 3600 * 1000;

/** What the name of an unfinished upload in a key's folder starts with. A name from `ownName` follows. */
export const UPLOAD = ".codex-host-upload-";

/** A name for a file or folder that belongs to this process. */
export const ownName = (id: string = randomUUID()): string => `pid-${process.pid}-${MACHINE}-${id}`;

/** Whether this is a name from `ownName` of a process that has ended. `place` is where the thing lies. */
export function isLeftOver(name: string, place: string | Buffer): boolean {
  const [, pid, machine] = /^pid-(\d+)-([0-9a-f]{8})-/.exec(name) ?? [];
  if (!pid) return false;
  if (machine !== MACHINE) return Number(look(place)?.mtimeMs) < Date.now() - ABANDONED_MS;
  try {
    return !process.kill(Number(pid), 0);
  } catch (error) {
    return hasCode(error, "ESRCH");
  }
}

/** Deletes what ended processes have left in a folder. */
export async function sweep(folder: string): Promise<void> {
  for (const name of await readdir(folder).catch(() => [])) {
    if (isLeftOver(name, join(folder, name))) await removeAll(join(folder, name));
  }
}

/** Deletes a file or a folder, also one in which an agent has left read-only folders or very long paths. */
export async function removeAll(path: string): Promise<void> {
  if (process.platform !== "linux" || !look(path)?.isDirectory()) return rm(path, { recursive: true, force: true });
  // Unlike Node's `rm`, the system's does not follow a link that a running command puts in a folder's place.
  const run = promisify(execFile);
  const script = 'rm -rf -- "$1" 2>/dev/null || { chmod -R u+rwX -- "$1"; rm -rf -- "$1"; }';
  await run("/bin/sh", ["-c", script, "sh", path], { env: {} });
}
