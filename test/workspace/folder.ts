import { execFileSync } from "node:child_process";
import { lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { changesOf, checkUndo, takeState, undo } from "../../src/workspace/index.js";
import { scratch } from "../support/scratch.js";

/** Every name under a folder with its mode and bytes, read without the code under test. */
export function contents(folder, under = "") {
  const place = (path) => Buffer.concat([Buffer.from(`${folder}/`), Buffer.from(path, "latin1")]);
  const all = {};
  for (const name of readdirSync(place(under), "latin1")) {
    const path = under + name;
    const stats = lstatSync(place(path));
    const read = stats.isSymbolicLink() ? readlinkSync : stats.isFile() ? readFileSync : () => "";
    all[path] = `${stats.mode.toString(8)} ${read(place(path), "latin1")}`;
    if (stats.isDirectory()) Object.assign(all, contents(folder, `${path}/`));
  }
  return all;
}

export function shell(cwd, script, input?) {
  const env = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
  const commit = "commit() { git add -A; git -c user.name=test -c user.email=test@example.com commit -qm test; }";
  return execFileSync("sh", ["-ec", `umask 022; ${commit}; ${script}`], { cwd, env, input, stdio: "pipe" }).toString();
}

/** A working folder that `setup` has filled, in a scratch folder `root` that also holds its checkpoints. */
export function workspace(setup = ":", { within = ".", checkpoints = "checkpoints" } = {}) {
  const root = scratch();
  shell(root, `mkdir work; cd work; ${setup}`);
  const [cwd, repository] = [join(root, "work", within), join(root, checkpoints)];
  const take = () => takeState(repository, cwd);
  const sh = (script, input?) => shell(cwd, script, input);
  return {
    root,
    cwd,
    repository,
    take,
    sh,
    contents: () => contents(cwd),
    async turn(script) {
      const before = await take();
      sh(script);
      return { before, after: await takeState(repository, cwd, [], true) };
    },
    changes: (...steps) => changesOf(repository, cwd, steps),
    check: (...steps) => checkUndo(repository, cwd, steps),
    undo: (...steps) => undo(repository, cwd, steps),
  };
}
