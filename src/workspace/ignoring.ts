import { closeSync, createReadStream, createWriteStream, realpathSync } from "node:fs";
import { basename, dirname, join, relative, resolve, sep } from "node:path";
import { pipeline } from "node:stream/promises";
import { isWithin } from "../paths.js";
import { Folder } from "./folder.js";
import { ifReachable, isFolder, look, parentsOf, toBytes, toText, unpacked, withoutSlash } from "./names.js";
import { type Pattern, patternOf } from "./patterns.js";
import type { Repository } from "./repository.js";

/** A larger rule file or index is not read. */
export const RULE_BYTES = 2 ** 20;
const INDEX_BYTES = 2 ** 28;

/** An empty `.git` folder, such as a sandbox leaves, makes no repository. */
function isRepository(folder: string): boolean {
  const stats = look(join(folder, ".git"));
  return stats?.isDirectory() ? look(join(folder, ".git", "HEAD")) !== undefined : stats !== undefined;
}

/** The top of the user's repository that a folder lies in, and the way down from there. */
export function enclosingRepository(cwd: string): { top: string; way: string } | undefined {
  for (let top = cwd; ; top = dirname(top)) {
    if (isRepository(top)) return { top, way: top === cwd ? "" : `${relative(top, cwd).replaceAll(sep, "/")}/` };
    if (top === dirname(top)) return undefined;
  }
}

/** What all the rules of one of the user's repositories share. */
interface Scope {
  repository: Repository;
  /** Is told of each file that the rules depend on, before it is read. */
  watch(file: string): void;
  /** Whether the user's repository tracks a path from its top, or a file in it. Paths must come in order. */
  tracks(path: string): Promise<boolean>;
}

/**
 * What git would ignore in one folder. Of a `.git` folder only `info/exclude` and the index are read, as data, and
 * never through a link.
 */
export class Rules {
  readonly #scope: Scope;
  /** The folder's path from the top of the user's repository. */
  readonly #path: string;
  /** Strongest first. `depth` is how far below the top the pattern's file lies. */
  readonly #files: { depth: number; patterns: Pattern[] }[];

  private constructor(scope: Scope, path: string, files: { depth: number; patterns: Pattern[] }[]) {
    this.#scope = scope;
    this.#path = path;
    this.#files = files;
  }

  /** The rules for the working folder: those of the repository around it, unless that ignores it as a whole. */
  static async of(repository: Repository, watch: Scope["watch"]): Promise<Rules> {
    const { top = repository.cwd, way = "" } = enclosingRepository(repository.cwd) ?? {};
    let rules = await Rules.#atTop(repository, watch, top);
    for (const path of way ? [...parentsOf(way), way] : []) {
      const above = join(top, dirname(path), ".gitignore");
      watch(above);
      rules = await rules.with(await readSmall(above));
      const name = toBytes(`${basename(path)}/`);
      if (await rules.matches(name)) return Rules.#atTop(repository, watch, repository.cwd);
      rules = rules.below(name);
    }
    return rules;
  }

  static async #atTop(repository: Repository, watch: Scope["watch"], top: string): Promise<Rules> {
    const { own, common } = await gitFoldersOf(top, repository.cwd);
    const [index, exclude] = [join(own, "index"), join(common, "info", "exclude")];
    for (const file of [index, exclude]) watch(file);
    let tracked: Iterator<string, undefined> | undefined;
    let next: string | undefined = "";
    const tracks = async (path: string): Promise<boolean> => {
      tracked ??= unpacked(await trackedIn(repository, index));
      while (next !== undefined && next < path) {
        next = tracked.next().value;
        if (repository.pace.due) await repository.pace.rest();
      }
      return isFolder(path) ? !!next?.startsWith(path) : next === path;
    };
    return new Rules({ repository, watch, tracks }, "", []).with(await readSmall(exclude));
  }

  /** The rules for a folder that is a repository of its own, at this path in the working folder. */
  nested(path: string): Promise<Rules> {
    const { repository, watch } = this.#scope;
    return Rules.#atTop(repository, watch, join(repository.cwd, toText(path)));
  }

  below(name: string): Rules {
    return new Rules(this.#scope, this.#path + name, this.#files);
  }

  /** These rules, outranked by the folder's own .gitignore. */
  async with(file: Buffer | undefined): Promise<Rules> {
    if (!file) return this;
    const patterns: Pattern[] = [];
    const lines = file
      .toString("latin1")
      .replace(/^\xef\xbb\xbf/, "")
      .split("\n");
    await this.#scope.repository.pace.each(lines.reverse(), (line) => {
      const pattern = patternOf(line);
      if (pattern) patterns.push(pattern);
    });
    return new Rules(this.#scope, this.#path, [{ depth: this.#path.split("/").length - 1, patterns }, ...this.#files]);
  }

  /** Whether the user's repository tracks a child of the folder, which then counts whatever the rules say. */
  tracks(name: string): Promise<boolean> {
    return this.#scope.tracks(this.#path + name);
  }

  /** Whether the patterns ignore a child of the folder. */
  async matches(name: string): Promise<boolean> {
    const { pace } = this.#scope.repository;
    const all = withoutSlash(this.#path + name).split("/");
    let tried = 0;
    for (const { depth, patterns } of this.#files) {
      const names = all.slice(depth);
      for (const { negated, foldersOnly, matches } of patterns) {
        if ((!foldersOnly || isFolder(name)) && matches(names)) return !negated;
        if (++tried % 32 === 0 && pace.due) await pace.rest();
      }
    }
    return false;
  }
}

function readSmall(file: string): Promise<Buffer | undefined> {
  return Folder.at(dirname(file), (folder) => folder.readSmall(toBytes(basename(file)), RULE_BYTES));
}

/**
 * Where a repository keeps its own files, and those that its worktrees share. In a linked worktree or a submodule,
 * `.git` is a file that names the place. The agent may have written that file, so a place outside its folder counts
 * only if it names this worktree in turn.
 */
async function gitFoldersOf(top: string, cwd: string): Promise<{ own: string; common: string }> {
  const real = (path: string) => ifReachable(() => realpathSync.native(path));
  const named = async (file: string): Promise<string | undefined> => {
    const text = (await readSmall(file))?.toString().replace(/^gitdir: /, "");
    return text && !text.includes("\0") ? real(resolve(dirname(file), text.trim())) : undefined;
  };
  const plain = join(top, ".git");
  const own = await named(plain);
  if (own && (await named(join(own, "gitdir"))) === plain) return { own, common: dirname(dirname(own)) };
  return own && isWithin(own, cwd) ? { own, common: own } : { own: plain, common: plain };
}

/** The paths in the user's index. One in a form that our repository cannot read has none. */
async function trackedIn(repository: Repository, index: string): Promise<Buffer> {
  const file = await Folder.at(dirname(index), (folder) => folder.openFile("index"));
  const size = Number(file?.stats.size);
  if (!file || size === 0 || size > INDEX_BYTES) {
    if (file) closeSync(file.fd);
    return Buffer.alloc(0);
  }
  const copy = repository.draft();
  await pipeline(createReadStream("", { fd: file.fd, end: size - 1 }), createWriteStream(copy));
  return repository.git(["ls-files", "-z", "--cached"], { index: copy }).catch(() => Buffer.alloc(0));
}
