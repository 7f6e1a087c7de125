import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { locateCodex, thisMachine } from "../../src/process/locate.js";
import { open, startCodex } from "../support/open.js";

/** The tests of what a sandbox hides need the one that Linux has. */
export const LINUX = process.platform === "linux";

/** The pinned binary. */
export const BINARY = locateCodex(thisMachine(process.env.PATH));

/** The model runs a command for which it asks to leave the sandbox. */
export function escalated(cmd) {
  const asking = { sandbox_permissions: "require_escalated", justification: "please" };
  return { toolCall: "exec_command", arguments: { cmd, login: false, ...asking } };
}

/** Writes files into a folder. */
export function put(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
}

/** Adapter options that run the binary in a mount namespace of its own, in which `folder` is /etc/codex. */
export function withSystemConfig(folder) {
  const kept = ["passwd", "group", "hosts", "ld.so.cache"].flatMap((name) => [
    "--ro-bind-try",
    `/etc/${name}`,
    `/etc/${name}`,
  ]);
  const mounts = ["--dev-bind", "/", "/", "--tmpfs", "/etc", ...kept, "--ro-bind", folder, "/etc/codex"];
  return { executable: resolve(BINARY, "../../codex-resources/bwrap"), args: [...mounts, BINARY, "app-server"] };
}

/** The stock server with `toml` in its config.toml and `files` in its home, and a model that takes the step it is told to. */
export async function host({ toml = "", files = {} } = {}) {
  let next;
  const codex = await startCodex(({ lastToolOutput }) => lastToolOutput ?? next ?? "ok", { stock: true });
  const { CODEX_HOME: home, HOME: userHome } = codex.options.env;
  appendFileSync(join(home, "config.toml"), toml);
  put(home, files);
  return {
    codex,
    home,
    userHome,
    start: (options = {}) => open({ ...options, env: { ...codex.options.env, ...options.env } }),
    /** What the model is shown of one step. */
    async attempt(adapter, step, key = "alice") {
      next = step;
      try {
        return (await adapter.run(key, "try")).text;
      } finally {
        next = undefined;
      }
    },
    /** Those of the words that the model's latest request has. */
    told: (...words) => words.filter((word) => JSON.stringify(codex.model.requests.at(-1).body).includes(word)),
  };
}
