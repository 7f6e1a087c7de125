import { execFileSync } from "node:child_process";
import { lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { LIMITS } from "../../src/settings/limits.js";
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
export function workspace(setup = ":", { within = ".", checkpoints = "checkpoints", limits = {} } = {}) {
  const root = scratch();
  shell(root, `mkdir work; cd work; ${setup}`);
  const [cwd, repository, saved] = [join(root, "work", within), join(root, checkpoints), join(root, "saved")];
  const place = { cwd, repository, scratch: join(root, "scratch"), ours: [], limits: { ...LIMITS, ...limits } };
  const take = (how?) => takeState(place, how);
  const sh = (script, input?) => shell(cwd, script, input);
  return {
    root,
    cwd,
    repository,
    saved,
    place,
    take,
    sh,
    contents: () => contents(cwd),
    async turn(script) {
      const before = await take();
      sh(script);
      return { before, after: await take({ endsTurn: true }) };
    },
    changes: (...steps) => changesOf(place, steps),
    check: (...steps) => checkUndo(place, steps),
    /** Gives the paths that were left. */
    undo: async (...steps) => (await undo(place, steps, saved)).left,
  };
}

export const listed = (changes) => changes.map(({ kind, path }) => `${kind} ${path}`);
export const joined = (changes) => changes.map(({ diff }) => diff).join("");

/** The bytes that the files under a folder take, counting hard links to one file once. */
export function diskUse(folder) {
  const all = readdirSync(folder, { recursive: true }).map((name) => lstatSync(join(folder, name)));
  const sizes = new Map(all.filter((stats) => stats.isFile()).map(({ ino, size }) => [ino, size]));
  return [...sizes.values()].reduce((sum, size) => sum + size, 0);
}
