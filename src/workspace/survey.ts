import { isUtf8 } from "node:buffer";
import { type Dirent, readdirSync, realpathSync, type Stats } from "node:fs";
import { join, relative, sep } from "node:path";
import { Rules } from "./ignoring.js";
import { hasCode, inRuns, isFolder, look, onDisk, toBytes, toText } from "./names.js";
import type { Repository } from "./repository.js";

/** A path, and its stamp when we looked. That of a rule file above the working folder starts with "..". */
export type Watched = [path: string, stamp: string];

/** The names in a working folder. We walk it ourselves, as git skips nested repositories and empty folders. */
export interface Survey {
  files: Set<string>;
  /** The permissions of each folder. */
  folders: Map<string, number>;
  /** What is there, but is ignored or cannot be read. A folder stands for all in it. */
  leftOut: string[];
  /** The folders and the files with rules. While none of them changes, a new survey would find the same. */
  watched: Watched[];
}

const stampOf = (stats: Stats | undefined) => (stats ? `${stats.ino} ${stats.ctimeMs}` : "none");

/** Notes a place's stamp. One so new that another change could get the same is noted as unknown. */
export function watching(path: string, stats: Stats | undefined): Watched {
  const tickMs = stats && stats.ctimeMs % 10 === 0 ? 2000 : 20;
  return [path, stats && stats.ctimeMs > Date.now() - tickMs ? "unknown" : stampOf(stats)];
}

/** The paths whose stamp is not the one noted. */
export async function changed(cwd: string, watched: Watched[]): Promise<string[]> {
  const paths: string[] = [];
  await inRuns(watched, ([path, stamp]) => {
    if (stampOf(look(onDisk(cwd, path))) !== stamp) paths.push(path);
  });
  return paths;
}

/** Walks the folder. What `held` has is found even if it is ignored now. */
export async function survey(repository: Repository, held?: Survey): Promise<Survey> {
  const { cwd, ours } = repository;
  const own = ours.map((path) => toBytes(relative(cwd, realpathSync(path)).replaceAll(sep, "/")));
  // SQLite keeps more files beside its own.
  const isOurs = (path: string): boolean =>
    own.some((name) => path.startsWith(name) && /^($|\/$|-(wal|shm|journal|locks\/)$)/.test(path.slice(name.length)));
  const found: Survey = { files: new Set(), folders: new Map(), leftOut: [], watched: [] };
  const watch = (file: string) => void found.watched.push(watching(toBytes(relative(cwd, file)), look(file)));

  /** The paths in a folder, and whether it is a repository of its own. */
  function list(folder: string): { paths: string[]; nested: boolean } {
    const place = onDisk(cwd, folder);
    const stats = look(place);
    found.watched.push(watching(folder, stats));
    const entries = stats?.isDirectory() && join(cwd, toText(folder)) !== join(repository.path, "/") && read(place);
    if (!stats || !entries) {
      if (folder === "") throw new Error(`${cwd} is not a folder that can be read`);
      found.leftOut.push(folder);
      return { paths: [], nested: false };
    }
    if (folder) found.folders.set(folder, stats.mode & 0o7777);
    const paths = [];
    for (const entry of entries) {
      const path = folder + entry.name;
      if (entry.name === ".gitignore") found.watched.push(watching(path, look(onDisk(cwd, path))));
      // Git would wait for ever to read it.
      if (entry.isFIFO() && /^\.git(ignore|attributes)$/.test(entry.name)) {
        throw new Error(`${JSON.stringify(toText(path))} is a named pipe. Remove it`);
      }
      if (entry.name.length === 4 && entry.name.toLowerCase() === ".git") continue;
      if (entry.isDirectory()) paths.push(`${path}/`);
      else if (entry.isFile() || entry.isSymbolicLink()) paths.push(path);
    }
    return { paths, nested: folder !== "" && entries.some(({ name }) => name === ".git") };
  }

  /** Goes down level by level, so that git is asked once for each and no ignored folder is entered. */
  async function walk(rules: Rules, start: string[]): Promise<void> {
    for (let level = start; level.length > 0; ) {
      const ignored = new Set(await rules.ignored(level));
      for (const path of ignored) {
        if (!held?.files.has(path) && !held?.folders.has(path)) continue;
        ignored.delete(path);
        // The next survey will leave it out.
        found.watched.push([path, "unknown"]);
      }
      const next: string[][] = [];
      const repositories = new Map<string, string[]>();
      await inRuns(level, (path) => {
        if (ignored.has(path) || isOurs(path)) return void found.leftOut.push(path);
        if (!isFolder(path)) return void found.files.add(path);
        const { paths, nested } = list(path);
        // Only a name in UTF-8 can be given to git as its work tree.
        if (nested && isUtf8(Buffer.from(path, "latin1"))) repositories.set(path, paths);
        else next.push(paths);
      });
      for (const [top, paths] of repositories) {
        await walk(new Rules(repository, join(cwd, toText(top)), (path) => path.slice(top.length), watch), paths);
      }
      level = next.flat();
    }
  }

  const { paths } = list("");
  await walk(await Rules.of(repository, watch), paths);
  return found;
}

function read(folder: Buffer): Dirent[] | undefined {
  try {
    return readdirSync(folder, { withFileTypes: true, encoding: "latin1" });
  } catch (error) {
    if (!hasCode(error, "EACCES", "EPERM", "ENOENT")) throw error;
  }
}
