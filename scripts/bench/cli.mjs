// How long the command takes to list 10,000 tasks and to print its help, as ratios to starting Node and doing nothing.
// And how the time to record a task grows with their number.
import { spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Tasks, workspaceAt } from "../../dist/internals.js";
import { interleave, quantile, spread, timed } from "./measure.mjs";

const TASKS = 10_000;
const ROUNDS = Number(process.argv[2] ?? 40);
const MAIN = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

const cwd = mkdtempSync(join(tmpdir(), "codex-host-bench-"));
const [few, many] = [join(cwd, "few"), join(cwd, "many")];
// With this set, Node reads certificates as it starts, which would flatter every ratio.
delete process.env.NODE_EXTRA_CA_CERTS;
try {
  await fill(few, TASKS / 10);
  await fill(many, TASKS);
  const samples = await interleave(ROUNDS, {
    "node -e 0": () => run(["-e", "0"], 0),
    "--help": () => run([MAIN, "--help"], 10),
    list: () => run([MAIN, "list"], TASKS),
    "list --json": () => run([MAIN, "list", "--json"], TASKS),
  });
  for (const [name, times] of Object.entries(samples)) {
    const ratios = times.map((ms, round) => ms / samples["node -e 0"][round]);
    console.log(`${name.padEnd(12)} ${spread(times).padEnd(20)} ms   ratio ${spread(ratios)}`);
    if (quantile(ratios) >= 3) process.exitCode = 1;
  }
  const spawn = (data) => () => run([MAIN, "spawn", "--resumable", "Go"], 0, data);
  const growth = await interleave(ROUNDS, { few: spawn(few), many: spawn(many) });
  const ratio = (quantile(growth.many) / quantile(growth.few)).toFixed(2);
  console.log(
    `spawn --resumable, ten times the tasks: ${spread(growth.many)} against ${spread(growth.few)} ms, ${ratio}`,
  );
} finally {
  rmSync(cwd, { recursive: true });
}

function fill(data, count) {
  process.env.CODEX_HOST_DATA_DIR = data;
  const { key, folder } = workspaceAt(cwd);
  return Tasks.use(undefined, async (tasks) =>
    tasks.atomically(() => {
      for (let index = 0; index < count; index++) {
        const handle = `${key}/${index.toString(16).padStart(10, "0")}`;
        tasks.add(
          handle,
          randomUUID(),
          `Find out why test ${index} fails on the “main” branch, and fix it without changing the API`,
          { folder },
        );
        tasks.countRun(handle);
        tasks.addUsage(handle, { inputTokens: 12_000, outputTokens: 800 });
        tasks.finish(handle, { state: "succeeded", answer: "The test expected the old format. ".repeat(6) });
      }
    }),
  );
}

async function run(args, lines, data = many) {
  process.env.CODEX_HOST_DATA_DIR = data;
  let result;
  const ms = await timed(() => {
    result = spawnSync(process.execPath, args, { cwd, maxBuffer: 2 ** 26 });
  });
  if (result.status !== 0 || String(result.stdout).split("\n").length <= lines)
    throw new Error(`${args.join(" ")} failed: ${result.stderr}`);
  return ms;
}
