// Finds a path in a key's folder one name at a time, holding each folder open. We follow the links ourselves, and only
// while they stay inside, so nothing that the agent does meanwhile can lead out.

import { isAbsolute, sep } from "node:path";
import type { ErrorCode } from "../../error-codes.js";
import { AdapterError, missingCwd } from "../../errors.js";
import { Folder } from "../../workspace/folder.js";
import { toBytes } from "../../workspace/names.js";

const MAX_LINKS = 40;

/** A key's folder, and what in it is closed to `files`. Paths from `cwd` have one character for each byte. */
export interface Root {
  /** The key's folder, with links resolved. */
  cwd: string;
  isHidden(path: string): boolean;
}

/** How a path is followed. */
interface Way {
  /** Whether a link at the path's end stands for its target. */
  follows: boolean;
  /** Whether what is there will be changed. */
  changes?: boolean;
  /** Whether missing folders on the way are made. */
  makes?: boolean;
}

/** The host's git and the server take settings from these folders, and run the programs that those name. */
const READ_ONLY = /(^|\/)\.git(\/|$)|^\.(codex|agents)(\/|$)/i;

/** Runs `work` with the folder that holds what a path leads to, its name there ("." for `cwd` itself), and its path. */
export async function resolved<Result>(
  { cwd, isHidden }: Root,
  given: string,
  { follows, changes, makes }: Way,
  work: (folder: Folder, name: string, path: string) => Result | Promise<Result>,
): Promise<Result> {
  const found = await Folder.at(cwd, async (top) => {
    const entered: [name: string, folder: Folder][] = [];
    const ahead = namesOf(given);
    try {
      for (let links = 0; ; ) {
        const name = ahead.shift() ?? ".";
        if (name === "..") {
          (entered.pop() ?? outside(given, "passes through a link that leads out of"))[1].close();
          continue;
        }
        // A link that ends in ".." names a folder that we have entered, so we step back to its parent.
        const last = name === "." ? entered.pop() : undefined;
        if (last) {
          last[1].close();
          ahead.push(last[0]);
          continue;
        }
        const folder = entered.at(-1)?.[1] ?? top;
        const path = [...entered.map(([each]) => each), name].join("/");
        if (isHidden(path)) throw refusal(given, "is the host's own, and not the key's", "pathProtected");
        if (changes && READ_ONLY.test(path))
          throw refusal(
            given,
            "is among the settings of git or of the agent, which `files` does not change",
            "pathProtected",
          );
        const target = follows || ahead.length > 0 ? folder.readLink(name)?.toString("latin1") : undefined;
        if (target !== undefined) {
          if (++links > MAX_LINKS) throw refusal(given, "passes through a loop of links", "fileMissing");
          const prefix = toBytes(cwd.endsWith(sep) ? cwd : cwd + sep);
          if (isAbsolute(target)) {
            if (!`${target}${sep}`.startsWith(prefix)) outside(given, "passes through a link that leads out of");
            for (const [, each] of entered.splice(0)) each.close();
          }
          ahead.unshift(...split(isAbsolute(target) ? target.slice(prefix.length) : target));
        } else if (ahead.length === 0) return { result: await work(folder, name, path) };
        else entered.push([name, folder.enter(name, makes ? 0o777 : undefined) ?? noFolder(given, folder, name)]);
      }
    } finally {
      for (const [, folder] of entered) folder.close();
    }
  });
  if (!found) throw missingCwd(cwd);
  return found.result;
}

/** An error about a path that the host gave. */
export function refusal(path: string, why: string, code: ErrorCode): AdapterError {
  return new AdapterError("InvalidArgument", `the path ${JSON.stringify(path)} ${why}`, { code });
}

const split = (path: string): string[] =>
  path.split(sep === "/" ? "/" : /[\\/]/).filter((name) => name !== "" && name !== ".");

function namesOf(path: string): string[] {
  if (typeof path !== "string" || path.includes("\0"))
    throw new AdapterError("InvalidArgument", "a path must be a string with no zero byte in it");
  if (isAbsolute(path)) outside(path, "is absolute, and must be relative to");
  const names: string[] = [];
  for (const name of split(toBytes(path))) {
    if (name.length > 255) throw new AdapterError("InvalidArgument", "a name in a path may have 255 bytes at most");
    if (name !== "..") names.push(name);
    else if (!names.pop()) outside(path, "leads out of");
  }
  return names;
}

function outside(path: string, how: string): never {
  throw refusal(path, `${how} the key's \`cwd\``, "outsideFolder");
}

function noFolder(path: string, parent: Folder, name: string): never {
  if (parent.look(name)) throw refusal(path, "passes through something that is not a folder", "wrongFileType");
  throw refusal(path, "does not exist in the key's `cwd`", "fileMissing");
}
