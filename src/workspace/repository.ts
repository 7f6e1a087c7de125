import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, realpathSync, renameSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import type { Readable, Writable } from "node:stream";
import { AdapterError } from "../errors.js";
import { isWithin } from "../paths.js";
import { ignore } from "../waiting.js";
import { ownName } from "./leftovers.js";
import { locateGit } from "./locate-git.js";
import { look } from "./names.js";
import { matcherOf } from "./ours.js";
import { Pace } from "./pace.js";

const WINDOWS = process.platform === "win32";

const CONFIG = `[core]
repositoryFormatVersion = 0
fileMode = ${!WINDOWS}
protectNTFS = ${WINDOWS}
longPaths = true
compression = 1
bigFileThreshold = 32m
[fastimport]
unpackLimit = 0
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

/** A working folder, where its checkpoints are kept, and the bounds of one piece of work on them. */
export interface Place {
  cwd: string;
  /** A folder of our own, one for each conversation and `cwd`. It is made on first use. */
  repository: string;
  /** A folder for unfinished files, on the same file system. */
  scratch: string;
  /** The host's own files and folders, which are never recorded or changed. */
  ours: string[];
  limits: Record<"maxCheckpointFileBytes" | "maxCheckpointBytes" | "maxCheckpointFiles", number>;
  signal?: AbortSignal;
}

interface Run {
  /** Without one, git sees nothing but our repository. */
  workTree?: string;
  index?: string;
  input?: Buffer | string;
  config?: string[];
  /** Whether new objects go to the scratch folder, from where `keepPacks` can take them. */
  writes?: boolean;
  signal?: AbortSignal;
}

/** A git that runs. Its `stdin` stays open unless it was given `input`. */
export interface Git {
  stdin: Writable;
  stdout: Readable;
  /** Resolves when it has exited, with the error if it failed. */
  ended: Promise<Error | undefined>;
}

/**
 * Our own git repository for a working folder, open for one piece of work. Git runs with none of the user's or the
 * agent's settings, and never opens a file in the working folder.
 */
export class Repository {
  readonly path: string;
  readonly cwd: string;
  readonly limits: Place["limits"];
  readonly pace: Pace;
  /** Whether a path in the working folder is the host's own. */
  readonly isOurs: (path: string) => boolean;
  readonly #git: string;
  readonly #scratch: string;
  readonly #closed = new AbortController();
  readonly #running = new Set<Promise<unknown>>();
  #hasScratch = false;

  constructor({ repository: path, cwd, scratch, ours, limits, signal }: Place) {
    this.limits = limits;
    this.pace = new Pace(signal);
    this.cwd = realpathSync.native(cwd);
    this.#git = locateGit(this.cwd) ?? gitMissing();
    this.#scratch = join(scratch, ownName());
    mkdirSync(path, { recursive: true, mode: 0o700 });
    this.path = realpathSync.native(path);
    if (isWithin(this.cwd, this.path)) throw new Error(`the working folder lies in ${path}, which holds checkpoints`);
    if (isWithin(resolve(path), resolve(cwd)) || isWithin(this.path, this.cwd)) refuseLinks(resolve(path));
    this.isOurs = matcherOf(this.cwd, [this.path, scratch, ...ours]);
    for (const name of ["objects/pack", "refs", "info", "indexes"]) {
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
    const draft = this.draft();
    writeFileSync(draft, text, { flag: "wx" });
    renameSync(draft, join(this.path, name));
  }

  /** A new place in the scratch folder, which goes when the repository is closed. */
  draft(): string {
    return join(this.#openScratch(), randomUUID());
  }

  /** Moves the packs that git has written into the repository, and gives their files' names. */
  keepPacks(): string[] {
    const folder = join(this.#openScratch(), "pack");
    // Git finds a pack by its .idx file, so that goes last.
    const names = readdirSync(folder).sort().reverse();
    for (const name of names) renameSync(join(folder, name), join(this.path, "objects", "pack", name));
    return names;
  }

  /** Runs git to its end, and gives its output. */
  async git(args: string[], run: Run = {}): Promise<Buffer> {
    const { stdout, ended } = this.start(args, { input: "", ...run });
    const chunks: Buffer[] = [];
    stdout.on("data", (chunk) => chunks.push(chunk));
    const error = await ended;
    if (error) throw error;
    return Buffer.concat(chunks);
  }

  start(args: string[], { workTree, index, input, config = [], writes, signal }: Run = {}): Git {
    this.pace.signal?.throwIfAborted();
    const settings = ["core.fsmonitor=false", "core.hooksPath=/dev/null", `core.bare=${!workTree}`, ...config];
    const child = spawn(this.#git, [...settings.flatMap((setting) => ["-c", setting]), ...args], {
      cwd: workTree ?? this.path,
      windowsHide: true,
      env: {
        PATH: dirname(this.#git),
        SYSTEMROOT: process.env.SYSTEMROOT,
        GIT_DIR: writes ? this.#openScratch() : this.path,
        GIT_COMMON_DIR: this.path,
        GIT_OBJECT_DIRECTORY: writes ? this.#scratch : undefined,
        GIT_WORK_TREE: workTree,
        GIT_INDEX_FILE: index ?? join(this.#scratch, "no-index"),
        GIT_CONFIG_NOSYSTEM: "1",
        GIT_CONFIG_GLOBAL: "/dev/null",
        GIT_ATTR_NOSYSTEM: "1",
        GIT_NO_REPLACE_OBJECTS: "1",
      },
    });
    const signals = [signal, this.pace.signal, this.#closed.signal];
    const kill = (): void => {
      child.kill("SIGKILL");
      child.stdout?.destroy();
    };
    for (const each of signals) each?.addEventListener("abort", kill);
    let said = "";
    const ended = new Promise<Error | undefined>((resolve) => {
      child.on("error", resolve);
      child.on("close", (code, killedBy) =>
        resolve(code === 0 ? undefined : new Error(`git ${args[0]} failed: ${said.trim() || (killedBy ?? code)}`)),
      );
    }).finally(() => {
      for (const each of signals) each?.removeEventListener("abort", kill);
      this.#running.delete(ended);
    });
    this.#running.add(ended);
    child.stderr.on("data", (chunk) => {
      said = `${said}${chunk}`.slice(-1000);
    });
    // A write fails if git has exited, and `ended` says why it has.
    child.stdin.on("error", ignore);
    if (input !== undefined) child.stdin.end(input);
    return { stdin: child.stdin, stdout: child.stdout, ended };
  }

  /** Ends every git that still runs, and deletes what is unfinished. */
  async close(): Promise<void> {
    this.#closed.abort();
    await Promise.all(this.#running);
    if (this.#hasScratch) await rm(this.#scratch, { recursive: true, force: true, maxRetries: 3 });
  }

  /** A git that `writes` puts its objects and crash reports in the scratch folder, and sees the repository from there. */
  #openScratch(): string {
    if (this.#hasScratch) return this.#scratch;
    this.#hasScratch = true;
    for (const name of ["info", "pack"]) mkdirSync(join(this.#scratch, name), { recursive: true, mode: 0o700 });
    writeFileSync(join(this.#scratch, "info", "alternates"), `${join(this.path, "objects")}\n`);
    writeFileSync(join(this.#scratch, "HEAD"), FIXED.HEAD);
    return this.#scratch;
  }
}

function gitMissing(): never {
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
