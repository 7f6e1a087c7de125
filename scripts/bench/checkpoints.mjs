// What checkpoints add to a turn on a large tree, against one `git status` in the user's repository there.
// Usage, after `npm run build`: node scripts/bench/checkpoints.mjs [FILES] [FILES_PER_FOLDER]
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { changesOf, takeState } from "../../dist/internals.js";
import { interleave, quantile, spread, timed } from "./measure.mjs";

const [files = 50_000, perFolder = 20] = process.argv.slice(2).map(Number);
const root = mkdtempSync(join(tmpdir(), "codex-host-bench-"));
const [cwd, repository] = [join(root, "work"), join(root, "checkpoints")];
const env = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
const git = (...args) => execFileSync("git", args, { cwd, env });

async function turn(work) {
  const before = await takeState(repository, cwd);
  work?.();
  return changesOf(repository, cwd, [{ before, after: await takeState(repository, cwd, [], true) }]);
}

try {
  for (let file = 0; file < files; file++) {
    const place = Math.floor(file / perFolder);
    const folder = join(cwd, `package-${place % 50}`, `folder-${place}`);
    if (file % perFolder === 0) mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, `file-${file}.ts`), `export const value = ${file};\n`);
  }
  writeFileSync(join(cwd, ".gitignore"), "node_modules/\n*.log\n");
  // Files that are only seconds old are read again each time, by git and by us.
  await setTimeout(2500);
  git("init", "-q");
  git("add", ".");
  git("-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0", "commit", "-qm", "all");
  await setTimeout(100);

  console.log(`${files} files; milliseconds, median (quartiles)`);
  console.log(`the first state: ${Math.round(await timed(() => takeState(repository, cwd)))}`);
  const { status, idle } = await interleave(21, {
    status: () => timed(() => git("status", "--porcelain")),
    idle: () => timed(turn),
  });
  console.log(`git status: ${spread(status)}`);
  console.log(`a turn that changes nothing: ${spread(idle)}`);
  console.log(`ratio: ${(quantile(idle) / quantile(status)).toFixed(2)} (the target is 2 at most)`);
  const writing = async (name, text) => {
    const taken = await timed(() => turn(() => writeFileSync(join(cwd, name), text)));
    // A real turn goes on after its last edit. These do not, so the next state would read their file again.
    await takeState(repository, cwd);
    return taken;
  };
  const { edit, add } = await interleave(5, {
    edit: (round) => writing("edited.ts", `${round}\n`),
    add: (round) => writing(`added-${round}.ts`, ""),
  });
  console.log(`a turn that edits one file: ${spread(edit)}`);
  console.log(`a turn that adds one file: ${spread(add)}`);
} finally {
  rmSync(root, { recursive: true, force: true });
}
