import { randomUUID } from "node:crypto";
import { existsSync, statSync } from "node:fs";
import { execa } from "execa";
import { AdapterError } from "../errors.js";
import type { Transport } from "../rpc/transport.js";
import { within } from "../waiting.js";
import { MARK, startSweeper } from "./descendants.js";

/** What to run. */
export interface Command {
  executable: string;
  args: string[];
  cwd: string | undefined;
  env: NodeJS.ProcessEnv;
}

const WINDOWS = process.platform === "win32";
const LAST_OUTPUT_MS = 1000;

/**
 * Starts the child in a process group of its own, so that its whole tree can be ended.
 * A `.js` file is run with Node. `stop` closes its stdin, then sends SIGTERM, then SIGKILL.
 */
export function spawnChild({ executable, args, cwd, env }: Command, onStderr: (chunk: Buffer) => void): Transport {
  if (cwd !== undefined && !(existsSync(cwd) && statSync(cwd).isDirectory())) {
    throw cannotStart(
      `the working folder ${JSON.stringify(cwd)} does not exist. Create it, or change the \`cwd\` option`,
      "cwdMissing",
    );
  }
  const mark = randomUUID();
  const isScript = /\.[cm]?js$/.test(executable) && existsSync(executable);
  const subprocess = execa(isScript ? process.execPath : executable, isScript ? [executable, ...args] : args, {
    cwd,
    env: { ...env, [MARK]: mark },
    extendEnv: false,
    buffer: false,
    reject: false,
    detached: !WINDOWS,
  });
  const { pid, stdin, stdout, stderr } = subprocess;
  stderr.on("data", onStderr);

  const signalTree = (signal: NodeJS.Signals): void => {
    if (pid === undefined) return;
    if (WINDOWS) return void execa("taskkill", ["/pid", String(pid), "/t", "/f"], { reject: false });
    try {
      process.kill(-pid, signal);
    } catch {
      // The group is empty already.
    }
  };

  const sweep = pid === undefined ? undefined : startSweeper(pid, mark);
  let swept: Promise<void> | undefined;
  subprocess.once("exit", async () => {
    // The group is killed too, as there may be no sweeper.
    swept = sweep?.().then(() => void (WINDOWS || signalTree("SIGKILL")));
    // A descendant that escaped both can hold the pipes open for ever.
    if (await within(subprocess, LAST_OUTPUT_MS)) return;
    stdout.destroy();
    stderr.destroy();
  });

  const gone = subprocess.then(({ code, cause }) => {
    if (pid === undefined) {
      const problem = code === "ENOENT" ? "was not found" : `could not be run (${code})`;
      return cannotStart(
        `the executable ${JSON.stringify(executable)} ${problem}. Check the \`executable\` option and CODEX_HOST_EXECUTABLE, or run \`npm install @openai/codex\``,
        "executableMissing",
        cause,
      );
    }
    const { exitCode, signalCode } = subprocess;
    const how = signalCode ? `was killed by signal ${signalCode}` : `exited with code ${exitCode}`;
    return new AdapterError("Unavailable", `the app-server ${how}`);
  });

  const stop = async (patienceMs: number): Promise<void> => {
    stdin.end();
    for (const signal of ["SIGTERM", "SIGKILL"] as const) {
      if (await within(gone, patienceMs)) break;
      if (subprocess.exitCode === null && subprocess.signalCode === null) signalTree(signal);
    }
    await gone;
    if (swept) await within(swept, patienceMs);
  };

  return { pid, stdin, stdout, stderr, gone, stop, kill: () => signalTree("SIGKILL") };
}

function cannotStart(message: string, code: string, cause?: unknown): AdapterError {
  return new AdapterError("Unavailable", message, { cause, code, retryable: false });
}
