// What a preset's built-in tools reach. The agents have no sandbox that we could rely on, so they are made to run every
// command through a script of ours. It runs only what we have admitted, and that in bubblewrap.

import { randomUUID } from "node:crypto";
import { existsSync, mkdtempSync, realpathSync, rmSync, statSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { AdapterError } from "../../../errors.js";
import { realOr } from "../../../paths.js";
import { MARK } from "../../../process/descendants.js";
import { isFile, locateCodex, type Machine, onPath, thisMachine } from "../../../process/locate.js";
import { SECRET_NAME } from "../../../secrets.js";
import { ignore } from "../../../waiting.js";
import type { ThreadSettings } from "../../contract/settings.js";
import { FileRules, PROTECTED } from "../../shared/confinement/file-rules.js";
import { quoted } from "../../shared/quoted.js";
import type { ThreadFolder } from "../thread-files/folder.js";

/** The limits of one child's built-in tools. */
export class Confinement {
  readonly files: FileRules;
  /** Whether each command needs an approval. In a read-only folder, that lets it write there. */
  readonly asksForCommands: boolean;
  /** The script's path. */
  readonly shell: string;
  /** The one folder outside the key's that commands may write to. */
  readonly temp: string;
  readonly #folder: ThreadFolder;
  readonly #bash: string;
  readonly #sandbox: string[];

  /** `home` has every thread, and `path` is the child's PATH. */
  constructor(
    settings: ThreadSettings,
    policy: ThreadSettings["approvalPolicy"],
    { folder, home, path }: { folder: ThreadFolder; home: string; path: string | undefined },
  ) {
    const { sandbox = "read-only" } = settings;
    const machine = thisMachine(path);
    const bash = machine.platform === "win32" ? undefined : onPath(["bash"], machine).find(isFile);
    if (!bash)
      throw noSandbox("this agent's built-in tools need bash, and do not run on Windows. Set `builtinTools: false`");
    const bubblewrap = sandbox === "danger-full-access" ? undefined : locateBubblewrap(machine);
    rmSync(join(folder.path, "admitted"), { recursive: true, force: true });
    this.#folder = folder;
    this.#bash = bash;
    this.shell = join(folder.make("bin"), "bash");
    this.files = new FileRules(settings, { hidden: [realOr(home)], readable: [] });
    this.asksForCommands = policy === "untrusted" || (policy === "on-request" && sandbox === "read-only");
    this.temp = realpathSync(mkdtempSync(join(tmpdir(), "codex-host-")));
    const mayWrite = sandbox === "workspace-write" || this.asksForCommands;
    this.#sandbox = bubblewrap ? [bubblewrap, ...this.#mounts(mayWrite), "--"] : [];
  }

  /** Writes the script. Commands get the `given` variables but for secret ones, whatever the `agent` has or adds. */
  writeShell(given: NodeJS.ProcessEnv, agent: NodeJS.ProcessEnv): void {
    const passed = Object.entries(given).filter(
      ([name]) => /^[a-z_]\w*$/i.test(name) && !SECRET_NAME.test(name) && !/^(OPENCODE|GEMINI)_/.test(name),
    );
    const kept = [MARK, "PWD", ...passed.flatMap(([name, value]) => (value === undefined ? [] : name))];
    const script = [
      // With -p, no variable makes bash run a file first.
      `#!${this.#bash} -p`,
      `for name in $(compgen -e); do case $name in ${kept.join("|")}) ;; *) unset "$name" ;; esac; done`,
      ...passed.flatMap(([name, value]) => (value && value !== agent[name] ? `export ${name}=${quoted(value)}` : [])),
      `for file in ${quoted(join(this.#folder.path, "admitted"))}/*.txt; do`,
      `  [ -f "$file" ] || continue`,
      `  IFS= read -r -d '' admitted < "$file"`,
      `  if [ -z "$admitted" ] || [ "$admitted" = "\${!#}" ]; then`,
      `    exec ${[...this.#sandbox, this.#bash].map(quoted).join(" ")} "$@"`,
      "  fi",
      "done",
      `echo "The host was not asked about this command, so it did not run. Begin it with the name of a program." >&2`,
      "exit 126",
    ];
    this.#folder.write({ "bin/bash": `${script.join("\n")}\n` }, 0o700);
  }

  /** Lets the script run this command or, with none, whichever it is given. It returns the way to end that. */
  admit(command: string | undefined): () => void {
    const name = `admitted/${randomUUID()}.txt`;
    this.#folder.write({ [name]: command ?? "" });
    return () => rmSync(join(this.#folder.path, name), { force: true });
  }

  /** The child is gone. */
  dispose(): Promise<void> {
    return rm(this.temp, { recursive: true, force: true }).catch(ignore);
  }

  /** A later mount covers an earlier one, so outer paths go first and, of two that are the same, the hidden one last. */
  #mounts(mayWrite: boolean): string[] {
    const { cwd, hidden, readable, gitPrograms } = this.files;
    const bind = (flag: string) => (path: string) => ({ path, args: [flag, path, path] });
    const mounts = [
      bind(mayWrite ? "--bind" : "--ro-bind")(cwd),
      bind("--bind")(this.temp),
      ...gitPrograms.write.map(bind("--bind-try")),
      ...[
        ...PROTECTED.map((name) => join(cwd, name)).filter((path) => realOr(path) === path),
        ...gitPrograms.read,
        "/run/current-system",
      ].map(bind("--ro-bind-try")),
      // The sockets of the machine's services are under /run.
      ...[...hidden, "/run"].filter(existsSync).map((path) => ({
        path,
        args: statSync(path).isDirectory() ? ["--tmpfs", path] : ["--ro-bind", "/dev/null", path],
      })),
      ...readable.map(bind("--ro-bind-try")),
    ];
    return [
      ...["--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent"],
      ...["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"],
      ...mounts.sort((a, b) => a.path.length - b.path.length).flatMap(({ args }) => args),
    ];
  }
}

/** The one on PATH, or else the one that codex brings along. */
function locateBubblewrap(machine: Machine): string {
  const candidates = onPath(["bwrap"], machine);
  try {
    candidates.push(join(dirname(locateCodex(machine)), "..", "codex-resources", "bwrap"));
  } catch {
    // codex need not be installed.
  }
  const found = machine.platform === "linux" ? candidates.find(isFile) : undefined;
  if (found) return found;
  throw noSandbox(
    'the `sandbox` for this agent\'s commands needs Linux, with bubblewrap on PATH. Install that, set `builtinTools: false`, or accept the agent as it is with `sandbox: "danger-full-access"`',
  );
}

function noSandbox(message: string): AdapterError {
  return new AdapterError("Unsupported", message, { code: "noSandbox" });
}
