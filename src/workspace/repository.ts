import { randomUUID } from "node:crypto";
import {
  accessSync,
  constants,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { delimiter, dirname, isAbsolute, join, resolve } from "node:path";
import { execa } from "execa";
import { AdapterError } from "../errors.js";
import { isWithin } from "../paths.js";
import { look } from "./names.js";

const WINDOWS = process.platform === "win32";
const GIT_TIMEOUT_MS = 600_000;

const CONFIG = `[core]
repositoryFormatVersion = 0
fileMode = ${!WINDOWS}
protectNTFS = ${WINDOWS}
longPaths = true
looseCompression = 1
bigFileThreshold = 32m
`;

/** All that tells git how to behave. It is put right before each use, as the agent may be able to write here. */
const FIXED = {
  HEAD: "ref: refs/heads/unused\n",
  config: CONFIG,
  // These outrank every .gitattributes, so bytes are stored as they are.
  "info/attributes": "* -text -eol -ident -filter -working-tree-encoding\n",
  "info/all-binary": "* -diff\n",
  // Hides this repository from the user's, and from those of other conversations.
  ".gitignore": "*\n",
};

interface Run {
  /** Without one, git sees nothing but our repository. */
  workTree?: string;
  index?: string;
  input?: Buffer | string;
  config?: string[];
  /** An exit code other than 0 that is no failure. */
  allow?: number;
  signal?: AbortSignal;
  /** An open file that takes the output. */
  into?: number;
}

/** Our own git repository for a working folder. Git runs with none of the user's or the agent's settings. */
export class Repository {
  readonly path: string;
  readonly cwd: string;
  /** The host's own files and folders, which are left out as if they were ignored. */
  readonly ours: string[];
  readonly #git: string;

  constructor(path: string, cwd: string, ours: string[]) {
    this.ours = ours;
    this.cwd = realpathSync.native(cwd);
    this.#git = locateGit(this.cwd);
    mkdirSync(path, { recursive: true, mode: 0o700 });
    this.path = realpathSync.native(path);
    if (isWithin(this.cwd, this.path)) throw new Error(`the working folder lies in ${path}, which holds checkpoints`);
    if (isWithin(resolve(path), resolve(cwd)) || isWithin(this.path, this.cwd)) refuseLinks(resolve(path));
    for (const name of ["objects", "refs", "info", "states", "indexes"]) {
      mkdirSync(join(this.path, name), { recursive: true });
    }
    for (const [name, text] of Object.entries(FIXED)) if (this.read(name) !== text) this.write(name, text);
  }

  read(name: string): string | undefined {
    const file = join(this.path, name);
    return look(file)?.isFile() ? readFileSync(file, "utf8") : undefined;
  }

  /** Writes a file whole or not at all. */
  write(name: string, text: string): void {
    const draft = join(this.path, `draft-${randomUUID()}`);
    writeFileSync(draft, text, { flag: "wx" });
    renameSync(draft, join(this.path, name));
  }

  /** A place for an index. None is used twice, so a lock that a killed host left is in nobody's way. */
  newIndex(): string {
    return join(this.path, "indexes", randomUUID());
  }

  dropIndexesBut(kept: string): void {
    for (const name of readdirSync(dirname(kept))) {
      const file = join(dirname(kept), name);
      if (file !== kept) rmSync(file, { force: true });
    }
  }

  async git(args: string[], { workTree, index, input, config = [], allow, signal, into }: Run = {}): Promise<Buffer> {
    const settings = ["core.fsmonitor=false", "core.hooksPath=/dev/null", `core.bare=${!workTree}`, ...config];
    const result = await execa(this.#git, [...settings.flatMap((setting) => ["-c", setting]), ...args], {
      cwd: workTree ?? this.path,
      extendEnv: false,
      env: {
        PATH: dirname(this.#git),
        SYSTEMROOT: process.env.SYSTEMROOT,
        GIT_DIR: this.path,
        GIT_COMMON_DIR: this.path,
        GIT_WORK_TREE: workTree,
        GIT_INDEX_FILE: index ?? this.newIndex(),
        GIT_CONFIG_NOSYSTEM: "1",
        GIT_CONFIG_GLOBAL: "/dev/null",
        GIT_ATTR_NOSYSTEM: "1",
        GIT_NO_REPLACE_OBJECTS: "1",
        GIT_FLUSH: "0",
      },
      ...(input === undefined ? { stdin: "ignore" } : { input }),
      // The types of execa know only the descriptors up to 9, but it takes any.
      stdout: (into as 3 | undefined) ?? "pipe",
      encoding: "buffer",
      stripFinalNewline: false,
      maxBuffer: 500_000_000,
      timeout: GIT_TIMEOUT_MS,
      cancelSignal: signal,
      reject: false,
    });
    if (result.failed && (allow === undefined || result.exitCode !== allow)) {
      const said = Buffer.from(result.stderr ?? []).toString();
      throw new Error(`git ${args[0]} failed: ${said.trim().slice(-1000) || result.shortMessage}`);
    }
    return Buffer.from(result.stdout ?? []);
  }
}

/** The first git on `PATH` that the agent cannot have put there. */
function locateGit(cwd: string): string {
  // Every program lies in the root of the file system, so that cannot count against one.
  const isAgents = (path: string) => cwd !== dirname(cwd) && isWithin(path, cwd);
  for (const folder of (process.env.PATH ?? "").replaceAll('"', "").split(delimiter).filter(isAbsolute)) {
    try {
      const file = join(folder, WINDOWS ? "git.exe" : "git");
      accessSync(file, constants.X_OK);
      const real = realpathSync.native(file);
      if (look(real)?.isFile() && ![folder, realpathSync.native(folder), real].some(isAgents)) return file;
    } catch {
      // Not in this folder.
    }
  }
  throw new AdapterError(
    "Unsupported",
    "checkpoints need the git program, and PATH has none outside the working folder. Install git, or turn `checkpoints` off",
    { code: "gitMissing" },
  );
}

/** Git would write through a link in the repository. Its folders lie at most two deep. */
function refuseLinks(path: string, depth = 2): void {
  const refuse = (link: string) => new Error(`${link} is a link, which checkpoints never hold. Remove it`);
  if (look(path)?.isSymbolicLink()) throw refuse(path);
  for (const entry of readdirSync(path, { withFileTypes: true })) {
    if (entry.isSymbolicLink()) throw refuse(join(path, entry.name));
    if (entry.isDirectory() && depth > 1) refuseLinks(join(path, entry.name), depth - 1);
  }
}
