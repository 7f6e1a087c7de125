// `node scripts/bench/isolation.mjs`: what a shell for each of 50 keys costs, and what `beforeTool` adds to a command.
// It reads memory from /proc, so it runs on Linux only, as isolation does.
import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Adapter } from "codex-host";
import { offlineCodex } from "codex-host/testkit";
import { useThrowawayHome } from "../throwaway-home.mjs";
import { interleave, quantile, spread, timed } from "./measure.mjs";

useThrowawayHome();
const KEYS = Array.from({ length: 50 }, (_, index) => `key-${index}`);
const command = { toolCall: "exec_command", arguments: { cmd: "true", login: false } };
const script = ({ lastToolOutput }) => (lastToolOutput === undefined ? command : "done");
const root = mkdtempSync(join(tmpdir(), "codex-host-bench-"));
for (const key of KEYS) mkdirSync(join(root, key));

/** The proportional set size of a process and its descendants, in MiB, so that shared pages count once. */
function memoryOf(pid) {
  const own = Number(/^Pss:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"))?.[1] ?? 0) / 1024;
  const children = spawnSync("pgrep", ["-P", pid], { encoding: "utf8" }).stdout.split("\n").filter(Boolean);
  return children.reduce((sum, child) => sum + memoryOf(child), own);
}

/** One turn with a command on each key, one after another. */
async function serve(childEach) {
  const codex = await offlineCodex(script, { stock: true, record: false });
  const options = { ...codex.options, isolation: true, conversation: (key) => ({ cwd: join(root, key) }) };
  const adapters = [];
  const ms = await timed(async () => {
    for (const key of KEYS) {
      if (childEach || adapters.length === 0) adapters.push(await Adapter.open(options));
      await adapters.at(-1).run(key, "go");
    }
  });
  const memory = adapters.reduce((sum, adapter) => sum + memoryOf(adapter.stats().pid), 0);
  await Promise.all(adapters.map((adapter) => adapter.close()));
  await codex.close();
  return { ms: ms / KEYS.length, memory: memory / KEYS.length };
}

const served = await interleave(3, { "one child": () => serve(false), "a child per key": () => serve(true) });
for (const [name, samples] of Object.entries(served))
  console.log(`${name}: ${spread(samples.map((s) => s.memory))} MiB and ${spread(samples.map((s) => s.ms))} ms a key`);

const codex = await offlineCodex(script, { stock: true, record: false });
const plain = await Adapter.open({ ...codex.options, cwd: root });
const hooked = await Adapter.open({ ...codex.options, cwd: root, beforeTool() {} });
const turnOn = (adapter) => async (round) => {
  const key = `key ${Math.floor(round / 10)}`;
  if (round % 10 === 0) await adapter.run(key, "go");
  return timed(() => adapter.run(key, "go"));
};
const turns = await interleave(99, { plain: turnOn(plain), hooked: turnOn(hooked) });
const added = quantile(turns.hooked) - quantile(turns.plain);
console.log(`a turn with a command: ${spread(turns.plain)} ms, with beforeTool ${spread(turns.hooked)} ms`);
console.log(`beforeTool adds ${added.toFixed(1)} ms`);
await Promise.all([plain.close(), hooked.close()]);
await codex.close();
rmSync(root, { recursive: true });
