import { fork } from "node:child_process";
import { once } from "node:events";
import { onTestFinished } from "vitest";

/**
 * Starts another process. `run(fn, argument)` calls `fn({ Adapter, sqliteStore, state }, argument)` there, so `fn` can
 * use nothing of the test's own scope.
 */
export function otherHost() {
  const child = fork(new URL("other-host.mjs", import.meta.url), { execArgv: [] });
  const exited = once(child, "exit");
  const waiting = new Map();
  child.on("message", ({ id, value, error }) =>
    error ? waiting.get(id).reject(Object.assign(new Error(error.message), error)) : waiting.get(id).resolve(value),
  );
  const kill = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  onTestFinished(kill);
  const run = (fn, argument = undefined) =>
    new Promise((resolve, reject) => {
      const id = waiting.size;
      waiting.set(id, { resolve, reject });
      child.send({ id, source: String(fn), argument });
    });
  return { run, kill };
}
