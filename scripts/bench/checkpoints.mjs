// What checkpoints add to a turn on a large tree, against one `git status` in the user's repository there.
// It also gives the longest time for which each step kept the event loop from running.
// Usage, after `npm run build`: node scripts/bench/checkpoints.mjs [FILES] [FILES_PER_FOLDER]
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { rename } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { changesOf, LIMITS, takeState, undo } from "../../dist/internals.js";
import { interleave, quantile, spread, timed } from "./measure.mjs";

const [files = 50_000, perFolder = 20] = process.argv.slice(2).map(Number);
const root = mkdtempSync(join(tmpdir(), "codex-host-bench-"));
const cwd = join(root, "work");
const place = { cwd, repository: join(root, "checkpoints"), scratch: join(root, "scratch"), ours: [], limits: LIMITS };
const env = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
const git = (...args) => execFileSync("git", args, { cwd, env });

let lastTurn;
async function turn(work) {
  const before = await takeState(place);
  await work?.();
  lastTurn = { before, after: await takeState(place, { endsTurn: true }) };
  return changesOf(place, [lastTurn]);
}

/** The milliseconds that this thread has spent waiting for a core, where the system says. */
const SCHEDULER = "/proc/thread-self/schedstat";
const queued = existsSync(SCHEDULER) ? () => readFileSync(SCHEDULER, "utf8").split(" ")[1] / 1e6 : () => 0;

/** Prints what a step took, and its longest stall: by the clock, and without what other programs added to it. */
async function report(name, step) {
  let [last, longest, own] = [[performance.now(), queued()], 0, 0];
  const timer = setInterval(() => {
    const now = [performance.now(), queued()];
    longest = Math.max(longest, now[0] - last[0]);
    own = Math.max(own, now[0] - last[0] - (now[1] - last[1]));
    last = now;
  }, 1);
  const taken = await timed(step);
  await setTimeout(5);
  clearInterval(timer);
  const stall = `longest stall ${Math.round(longest)}, or ${Math.round(own)} without waiting for a core`;
  console.log(`${name}: ${Math.round(taken)}, ${stall} (the target is 50 at most)`);
}

try {
  for (let file = 0; file < files; file++) {
    const number = Math.floor(file / perFolder);
    const folder = join(cwd, `package-${number % 50}`, `folder-${number}`);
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
  await report("the first state", () => takeState(place));
  const { status, idle } = await interleave(21, {
    status: () => timed(() => git("status", "--porcelain")),
    idle: () => timed(turn),
  });
  console.log(`git status: ${spread(status)}`);
  console.log(`a turn that changes nothing: ${spread(idle)}`);
  console.log(`ratio: ${(quantile(idle) / quantile(status)).toFixed(2)} (the target is 1.3 at most)`);
  const writing = async (name, text) => {
    const taken = await timed(() => turn(() => writeFileSync(join(cwd, name), text)));
    // A real turn goes on after its last edit. These do not, so the next state would read their file again.
    await takeState(place);
    return taken;
  };
  const { edit, add } = await interleave(3, {
    edit: (round) => writing("edited.ts", `${round}\n`),
    add: (round) => writing(`added-${round}.ts`, ""),
  });
  console.log(`a turn that edits one file: ${spread(edit)}`);
  console.log(`a turn that adds one file: ${spread(add)}`);
  await report("a turn that changes nothing", turn);
  await report("a turn that renames a fiftieth of the files", () =>
    turn(() => rename(join(cwd, "package-0"), join(cwd, "renamed"))),
  );
  await report("its rewind", () => undo(place, [lastTurn], join(root, "saved")));
} finally {
  rmSync(root, { recursive: true, force: true });
}
