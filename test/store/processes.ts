import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";
import { sqliteStore } from "../../src/store/sqlite/index.js";

const built = new URL("../../dist/store/sqlite/index.js", import.meta.url).href;

/** A change that stores `value` under the kind "kind" and the key "key". */
export const put = (id, value = "") => ({ op: "put" as const, kind: "kind", key: "key", id, value });

/** Opens a session that is closed when the test ends. */
export async function openStore(path) {
  const session = await sqliteStore(path).open();
  onTestFinished(() => session.close());
  return session;
}

/** Runs `source` in another process, with `store` and `put` in scope. It lives until killed. */
export function elsewhere(path, source, { maxFileBlocks = undefined } = {}) {
  const script = `import { sqliteStore } from ${JSON.stringify(built)};
    const store = sqliteStore(process.argv[1]);
    const put = ${put};
    const go = new Promise((resolve) => process.stdin.on("data", resolve));
    ${source}`;
  const node = [process.execPath, "--expose-gc", "--input-type=module", "-e", script, path];
  const [command, ...args] = maxFileBlocks
    ? ["sh", "-c", `ulimit -f ${maxFileBlocks}; exec "$@"`, "sh", ...node]
    : node;
  const child = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const kill = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  onTestFinished(kill);
  return { kill, go: () => child.stdin.write("\n"), line: async () => (await lines.next()).value };
}
