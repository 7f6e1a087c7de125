import { dirname, join, relative, sep } from "node:path";
import { look, packed, parentsOf, toBytes, unpacked } from "./names.js";
import type { Repository } from "./repository.js";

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

/**
 * What one of the user's repositories ignores, or a plain folder with .gitignore files. Of a `.git` folder only
 * `info/exclude` and the index are read, as data, and never through a link.
 */
export class Rules {
  readonly #repository: Repository;
  readonly #top: string;
  /** Turns a path in the working folder into one from the top. */
  readonly #fromTop: (path: string) => string;
  readonly #config: string[];
  readonly #index: string | undefined;
  #tracked: Set<string> | undefined;

  /** `watch` is told of each file that the rules depend on. */
  constructor(repository: Repository, top: string, fromTop: (path: string) => string, watch: (file: string) => void) {
    this.#repository = repository;
    this.#top = top;
    this.#fromTop = fromTop;
    const plainFile = (path: string) => {
      if (!parentsOf(path).every((folder) => look(join(top, folder.slice(0, -1)))?.isDirectory())) return undefined;
      watch(join(top, path));
      return look(join(top, path))?.isFile() ? join(top, path) : undefined;
    };
    const exclude = plainFile(".git/info/exclude");
    this.#config = exclude ? [`core.excludesFile=${exclude}`] : [];
    this.#index = plainFile(".git/index");
  }

  /** The rules for the working folder: those of the repository around it, unless that ignores it as a whole. */
  static async of(repository: Repository, watch: (file: string) => void): Promise<Rules> {
    const { top, way } = enclosingRepository(repository.cwd) ?? {};
    if (top && way) {
      for (const folder of ["", ...parentsOf(way)]) watch(join(top, folder, ".gitignore"));
      const prefix = toBytes(way);
      const outer = new Rules(repository, top, (path) => prefix + path, watch);
      if ((await outer.ignored([""])).length === 0) return outer;
    }
    return new Rules(repository, repository.cwd, (path) => path, watch);
  }

  /** Those of the paths that match a rule, and that the user's repository does not track all the same. */
  async ignored(paths: string[]): Promise<string[]> {
    // With "./" before it, no name is taken for the magic of a pathspec.
    const asked = (path: string) => `./${this.#fromTop(path).replace(/\/$/, "")}`;
    const run = { workTree: this.#top, config: this.#config, input: packed(paths.map(asked)), allow: 1 };
    const matches = new Set(unpacked(await this.#repository.git(["check-ignore", "--no-index", "-z", "--stdin"], run)));
    if (matches.size === 0) return [];
    this.#tracked ??= await this.#trackedThoughIgnored();
    return paths.filter((path) => matches.has(asked(path)) && !this.#tracked?.has(this.#fromTop(path)));
  }

  async #trackedThoughIgnored(): Promise<Set<string>> {
    if (!this.#index) return new Set();
    const run = { workTree: this.#top, config: this.#config, index: this.#index };
    const files = await this.#repository
      .git(["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"], run)
      // An index in a form that our repository cannot read adds nothing.
      .then(unpacked, () => []);
    return new Set(files.flatMap((path) => [path, ...parentsOf(path)]));
  }
}
