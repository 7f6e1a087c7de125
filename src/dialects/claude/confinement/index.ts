// What a key's built-in tools reach. Commands run in the agent's own sandbox. Its file tools run outside that, so we
// check each of their paths ourselves.

import { existsSync, mkdirSync, mkdtempSync, realpathSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { AdapterError } from "../../../errors.js";
import { isWithin, realOr, SYSTEM_FOLDERS } from "../../../paths.js";
import { isFile, onPath, thisMachine } from "../../../process/locate.js";
import { isClaudeKey } from "../../../secrets.js";
import { ignore } from "../../../waiting.js";
import { type Access, accessToCommit, accessToRead } from "../../../workspace/git-access.js";
import type { ThreadSettings } from "../../contract/settings.js";
import { unsupported } from "../../dialect.js";
import { FileRules, PROTECTED } from "../../shared/confinement/file-rules.js";
import { useFolder } from "../../shared/confinement/mount-points.js";
import { NO_GIT } from "../../shared/confinement/no-git.js";
import { quoted } from "../../shared/quoted.js";
import { MOUNT_POINTS } from "./mount-points.js";

/** The only variables that an isolated key's commands get. */
const PLAIN = /^(PATH|HOME|SHELL|TERM|TZ|USER|LOGNAME|LANG|LANGUAGE|LC_\w+|TMPDIR)$/;

/** What an isolated key sees of the system. */
const SYSTEM = SYSTEM_FOLDERS.filter(existsSync);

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
  readonly files: FileRules;
  readonly #temp: string;
  #leaveFolder: (() => void) | undefined;

  /** With `mayEscalate`, a command can ask to leave the sandbox. */
  constructor(thread: ThreadSettings, { env, folder, executable }: Place, mayEscalate: boolean) {
    const { isolation } = thread;
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    this.files = new FileRules(thread, {
      hidden: [realOr(env.CLAUDE_CONFIG_DIR ?? folder)],
      // The agent moves a command's long output into the thread's folder.
      readable: [join(realOr(folder), "tool-results")],
    });
    const { cwd, isSandboxed, mayWrite, hidden, readable, gitPrograms } = this.files;
    this.cwd = cwd;
    this.isSandboxed = isSandboxed;
    const repository = isolation ? repositoryAccess(this.cwd, mayWrite) : { read: [], write: [] };
    const writable = isolation ? [isolation.home ?? [], isolation.writable, repository.write].flat() : [];
    // The sandbox runs the agent's own program, to set itself up.
    const shown = isolation
      ? [...SYSTEM, realOr(executable), ...isolation.readable, ...repository.read, ...writable]
      : [];
    if (this.isSandboxed) checkSandbox([this.cwd, ...hidden, ...readable, ...shown], env);

    const withheld = Object.keys(env).filter(isolation ? (name) => !PLAIN.test(name) : isClaudeKey);
    // The agent runs this before each command.
    const script = join(folder, "variables.sh");
    const own = isolation?.home
      ? `export HOME=${quoted(isolation.home)} TMPDIR=${quoted(isolation.home)}\ncd ${quoted(this.cwd)} || exit\n`
      : "";
    const unset = withheld.filter(isClaudeKey).map((name) => `unset ${name}\n`);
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

    const guarded = mayWrite ? PROTECTED.map((name) => join(this.cwd, name)).filter(existsSync) : [this.cwd];
    const sandbox = {
      enabled: true,
      failIfUnavailable: true,
      allowUnsandboxedCommands: mayEscalate,
      network: { allowedDomains: thread.network?.allow ?? [], strictAllowlist: true },
      filesystem: {
        denyRead: [...(isolation ? ["/"] : []), ...hidden],
        allowRead: [...readable, ...shown, this.#temp],
        allowWrite: [...writable, ...gitPrograms.write],
        denyWrite: [
          ...(isolation ? repository.read.filter((path) => writable.some((each) => isWithin(path, each))) : guarded),
          ...gitPrograms.read,
        ],
      },
      // `hidden` already has the user's credentials, less those that the host has made `readable`.
      credentials: { preset: "none", envVars: withheld.map((name) => ({ name, mode: "deny" })) },
    };
    this.#leaveFolder = this.isSandboxed && !isolation ? useFolder(this.cwd, MOUNT_POINTS) : undefined;
    this.settings = this.isSandboxed ? { sandbox } : {};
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
