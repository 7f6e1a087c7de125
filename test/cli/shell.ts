import { appendFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { DatabaseSync } from "@photostructure/sqlite";
import { execa } from "execa";
import { onTestFinished } from "vitest";
import { startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";

/** The built command. */
export const MAIN = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

/** The model repeats its prompt. */
export const echo = ({ lastUserText }) => `heard ${lastUserText}`;

/** The model never answers its first request, and repeats the prompt of any other. */
export const stallOnce = (request, index) => (index === 0 ? { stall: true } : echo(request));

/** A user's shell, in a workspace that holds `files`, with `codex-host` on its PATH and a scripted model behind it. */
export async function startShell(script = echo, files = {}) {
  const codex = await startCodex(script);
  // The snapshot runs the developer's login shell for every thread.
  appendFileSync(join(codex.home.path, "config.toml"), "features.shell_snapshot = false\n");
  const cwd = scratch(files);
  const own = scratch({ "bin/codex-host": `#!/bin/sh\nexec '${process.execPath}' '${MAIN}' "$@"\n` });
  const data = join(own, "data");
  const env = {
    ...codex.options.env,
    PATH: `${join(own, "bin")}${delimiter}${process.env.PATH}`,
    CODEX_HOST_DATA_DIR: data,
    CODEX_HOST_TASK_ID: undefined,
    CODEX_HOST_API_KEY: undefined,
    NO_COLOR: undefined,
    TERM: "xterm",
  };

  function start(file, args, options = {}) {
    const child = execa(file, args, { cwd, reject: false, ...options, env: { ...env, ...options.env } });
    onTestFinished(async () => {
      child.kill();
      await child;
    });
    return child;
  }
  const run = (args, options?) => start(process.execPath, [MAIN, ...args], options);
  const lines = async (args, options?) => objectsIn((await run(["--json", ...args], options)).stdout);

  return {
    cwd,
    data,
    codex,
    model: codex.model,
    start,
    run,
    lines,
    /** The last object that a command prints under `--json`, with its exit code. */
    async json(args, options?) {
      const { stdout, exitCode } = await run(["--json", ...args], options);
      return { ...objectsIn(stdout).at(-1), exitCode };
    },
    list: (...args) => lines(["list", ...args]),
    /** Records a task, and gives its handle. */
    record: async (...args) => (await lines(["spawn", "--resumable", ...args]))[0].task,
    /** Runs the hint that a command ended with, as a shell reads it. */
    follow({ next, stderr }, prompt = "hinted", options = {}) {
      const hint = next ?? /next: use `(.*)`$/.exec(stderr)[1];
      return start("sh", ["-c", hint.replace("<PROMPT>", prompt)], options);
    },
    /** Changes the store behind the command's back. */
    sql(statements) {
      const db = new DatabaseSync(join(data, "store.sqlite"), { timeout: 5000 });
      db.exec(statements);
      db.close();
    },
  };
}

/** Resolves once a stream has printed something that matches. */
export function printed(stream, pattern) {
  let text = "";
  return new Promise((resolve, reject) => {
    stream.on("data", (chunk) => {
      text += chunk;
      if (pattern.test(text)) resolve(text);
    });
    stream.on("end", () => reject(new Error(`${pattern} is not in: ${text}`)));
  });
}

function objectsIn(stdout) {
  return stdout === "" ? [] : stdout.split("\n").map((line) => JSON.parse(line));
}
