// What a key's built-in tools reach. Commands run in the agent's own sandbox. Its file tools run outside that, so we
// check each of their paths ourselves.

import { existsSync, lstatSync, mkdirSync, mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from "node:path";
import { AdapterError } from "../../../errors.js";
import { isWithin, realOr } from "../../../paths.js";
import { isFile, onPath, thisMachine } from "../../../process/locate.js";
import { SECRET_NAME } from "../../../secrets.js";
import { ignore } from "../../../waiting.js";
import { type Access, accessToCommit, accessToRead } from "../../../workspace/git-access.js";
import { NO_GIT } from "../../codex/isolation.js";
import { type ThreadSettings, unsupported } from "../../dialect.js";
import { useFolder } from "./mount-points.js";

/** Folders whose files other programs run, outside any sandbox. */
const PROTECTED = [".git", ".claude", ".codex", ".agents"];

/** The variables that hold the provider's keys. */
const isKey = (name: string): boolean =>
  /^(ANTHROPIC|CLAUDE|AWS)_\w+$/.test(name) && (SECRET_NAME.test(name) || /HEADERS$/.test(name));

/** The only variables that an isolated key's commands get. */
const PLAIN = /^(PATH|HOME|SHELL|TERM|TZ|USER|LOGNAME|LANG|LANGUAGE|LC_\w+|TMPDIR)$/;

/** What an isolated key sees of the system. */
const SYSTEM = ["/bin", "/etc", "/lib", "/lib64", "/nix/store", "/sbin", "/usr"].filter(existsSync);

/** Where a child runs. `folder` is the thread's own in the agent's home. */
type Place = { env: NodeJS.ProcessEnv; folder: string; executable: string };

/** The limits of one child's built-in tools. */
export class Confinement {
  /** For the agent's `--settings`. */
  readonly settings: object;
  /** For its environment. */
  readonly env: NodeJS.ProcessEnv;
  /** For its system prompt. */
  readonly instructions: string | undefined;
  /** The folder that it is started in. */
  readonly start: string;
  readonly cwd: string;
  readonly isSandboxed: boolean;
  readonly #mayWrite: boolean;
  readonly #hidden: string[];
  readonly #readable: string[];
  readonly #temp: string;
  #leaveFolder: (() => void) | undefined;

  /** With `mayEscalate`, a command can ask to leave the sandbox. */
  constructor(thread: ThreadSettings, { env, folder, executable }: Place, mayEscalate: boolean) {
    const { isolation } = thread;
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    this.cwd = realOr(thread.cwd ?? ".");
    this.isSandboxed = thread.sandbox !== "danger-full-access";
    this.#mayWrite = thread.sandbox === "workspace-write";
    this.#hidden = outermost([...(thread.hidden ?? []), realOr(env.CLAUDE_CONFIG_DIR ?? folder)]);
    // The agent moves a command's long output into the thread's folder.
    this.#readable = [...(thread.readable ?? []), join(realOr(folder), "tool-results")];
    const repository = isolation ? repositoryAccess(this.cwd, this.#mayWrite) : { read: [], write: [] };
    const writable = isolation ? [isolation.home ?? [], isolation.writable, repository.write].flat() : [];
    // The sandbox runs the agent's own program, to set itself up.
    const shown = isolation
      ? [...SYSTEM, realOr(executable), ...isolation.readable, ...repository.read, ...writable]
      : [];
    if (this.isSandboxed) checkSandbox([this.cwd, ...this.#hidden, ...this.#readable, ...shown], env);

    const withheld = Object.keys(env).filter(isolation ? (name) => !PLAIN.test(name) : isKey);
    // The agent runs this before each command.
    const script = join(folder, "variables.sh");
    const own = isolation?.home
      ? `export HOME=${quoted(isolation.home)} TMPDIR=${quoted(isolation.home)}\ncd ${quoted(this.cwd)} || exit\n`
      : "";
    const unset = withheld.filter(isKey).map((name) => `unset ${name}\n`);
    const git = `export ${NO_GIT.name}=${quoted((!isolation && env[NO_GIT.name]) || "0")}\n`;
    writeFileSync(script, unset.join("") + git + own);
    this.#temp = realpathSync(mkdtempSync(join(tmpdir(), "codex-host-")));
    this.env = {
      CLAUDE_CODE_TMPDIR: this.#temp,
      TMPDIR: this.#temp,
      CLAUDE_ENV_FILE: script,
      [NO_GIT.name]: NO_GIT.value,
    };

    // The agent's sandbox cannot hide all but the folder that the agent runs in, and keep that read-only or let git
    // work in it. So for an isolated key the agent runs in an empty folder, and each command goes to the key's.
    this.start = isolation ? emptyFolder(this.#temp) : this.cwd;
    if (isolation) this.env.CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR = "1";
    this.instructions =
      isolation &&
      `Your working directory is ${JSON.stringify(this.cwd)}, whatever other one you are told of. Every command starts there.`;

    const guarded = this.#mayWrite ? PROTECTED.map((name) => join(this.cwd, name)).filter(existsSync) : [this.cwd];
    const sandbox = {
      enabled: true,
      failIfUnavailable: true,
      allowUnsandboxedCommands: mayEscalate,
      network: { allowedDomains: thread.network?.allow ?? [], strictAllowlist: true },
      filesystem: {
        denyRead: [...(isolation ? ["/"] : []), ...this.#hidden],
        allowRead: [...this.#readable, ...shown, this.#temp],
        allowWrite: writable,
        denyWrite: isolation
          ? repository.read.filter((path) => writable.some((each) => isWithin(path, each)))
          : guarded,
      },
      // `hidden` already has the user's credentials, less those that the host has made `readable`.
      credentials: { preset: "none", envVars: withheld.map((name) => ({ name, mode: "deny" })) },
    };
    this.#leaveFolder = this.isSandboxed && !isolation ? useFolder(this.cwd) : undefined;
    this.settings = this.isSandboxed ? { sandbox } : {};
  }

  /** Whether a file tool may use a path as it is, only with an approval, or not at all. */
  judge(given: unknown, writes: boolean): "free" | "approval" | "never" {
    if (!this.isSandboxed) return "free";
    const path = typeof given === "string" && isAbsolute(given) ? followed(resolve(given)) : undefined;
    if (path === undefined) return "never";
    const isIn = (folders: string[]): boolean => folders.some((folder) => isWithin(path, folder));
    if (!writes && isIn(this.#readable)) return "free";
    // Under /proc are the agent's own variables and open files.
    if (isIn([...this.#hidden, "/proc", "/sys", "/dev"])) return "never";
    if (!writes) return "free";
    const names = relative(this.cwd, path).toLowerCase().split(sep);
    return this.#mayWrite && isIn([this.cwd]) && !names.some((name) => PROTECTED.includes(name)) ? "free" : "approval";
  }

  /** Whether a file does not exist yet. */
  isNew(path: unknown): boolean {
    return !existsSync(String(path));
  }

  /** The child is gone. */
  dispose(): Promise<void> {
    this.#leaveFolder?.();
    this.#leaveFolder = undefined;
    return rm(this.#temp, { recursive: true, force: true }).catch(ignore);
  }
}

/** A folder with nothing in it, for a child that is not to run in the key's or the host's. */
export function emptyFolder(home: string): string {
  const folder = join(home, "empty");
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  return folder;
}

/** A path with its links resolved, also if its end does not exist yet. Nothing if it leads through a broken link. */
function followed(path: string): string | undefined {
  try {
    if (lstatSync(path, { throwIfNoEntry: false })) return realpathSync.native(path);
    const parent = followed(dirname(path));
    return parent && join(parent, basename(path));
  } catch {
    return undefined;
  }
}

function quoted(text: string): string {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

function outermost(paths: string[]): string[] {
  return [...new Set(paths)].filter((path) => !paths.some((other) => other !== path && isWithin(path, other)));
}

function checkSandbox(paths: string[], env: NodeJS.ProcessEnv): void {
  const pattern = paths.find((path) => /[*?[\]]/.test(path));
  if (pattern)
    throw unsupported(
      `a sandbox for ${JSON.stringify(pattern)}, which it would read as a pattern. Rename it`,
      "claude",
    );
  const machine = thisMachine(env.PATH);
  const needed = machine.platform === "linux" ? ["bwrap", "socat"] : [];
  if (machine.platform !== "win32" && needed.every((name) => onPath([name], machine).some(isFile))) return;
  const message =
    "the sandbox of Claude's agent needs macOS, or Linux with bubblewrap and socat on PATH. Install those, or set `builtinTools: false`";
  throw new AdapterError("Unsupported", message, { code: "noSandbox" });
}

/** The paths of its repository that an isolated key only reads, and those that it writes. */
function repositoryAccess(cwd: string, mayWrite: boolean): Record<Access[string], string[]> {
  const access = mayWrite ? accessToCommit(cwd, true, false) : accessToRead(cwd);
  const having = (mode: string): string[] => Object.keys(access).filter((path) => access[path] === mode);
  // A `.git` with a link in it cannot be guarded, and stays read-only as a whole.
  const unguarded = access[join(cwd, ".git")] ? [] : [join(cwd, ".git")].filter(existsSync);
  return { read: [...having("read"), ...unguarded.filter((path) => realOr(path) === path)], write: having("write") };
}
