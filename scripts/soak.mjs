// Runs many turns over many keys on the fake server with the SQLite store, and fails if the heap grows.
import { mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setImmediate as tick } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Adapter } from "../dist/index.js";
import { sqliteStore } from "../dist/store/sqlite/index.js";
import { fakeServer } from "../dist/testkit/index.js";

const ALLOWED_GROWTH = 0.1;
const USAGE =
  "Usage: node --expose-gc scripts/soak.mjs [--turns 100000] [--keys 10000] [--baseline TURNS] [--parallel 32]";

const { turns, keys, baseline, parallel } = readFlags();
const folder = mkdtempSync(join(tmpdir(), "codex-host-soak-"));
const file = join(folder, "store.sqlite");
const fake = await fakeServer({}, { record: false, onTurn: echo });
let adapter;
let done = 0;
try {
  adapter = await Adapter.open({ ...fake.options, store: sqliteStore(file) });
  const started = performance.now();
  const first = await runUntil(baseline);
  let last = first;
  while (done < turns) last = await runUntil(Math.min(turns, done + baseline));
  const seconds = (performance.now() - started) / 1000;
  const growth = last / first - 1;
  await adapter.close();
  console.log(`${turns} turns over ${keys} keys in ${seconds.toFixed(1)} s; store file ${mib(statSync(file).size)}`);
  console.log(`Heap: ${mib(first)} after ${baseline} turns, ${mib(last)} at the end (${(growth * 100).toFixed(1)}%)`);
  if (growth > ALLOWED_GROWTH) {
    console.error(`Failed: the heap grew by more than ${ALLOWED_GROWTH * 100}%`);
    process.exitCode = 1;
  }
} finally {
  await adapter?.close();
  await fake.close();
  rmSync(folder, { recursive: true, force: true });
}

function echo(turn) {
  turn.text("Echo: ", turn.input[0]);
  turn.complete();
}

/** Runs turns until `count` are done, and gives the size of the live heap. */
async function runUntil(count) {
  const work = async () => {
    while (done < count) {
      const n = done++;
      const { text } = await adapter.run(`key-${n % keys}`, `turn ${n}`, { whenBusy: "queue" });
      if (text !== `Echo: turn ${n}`) throw new Error(`turn ${n} got the answer ${JSON.stringify(text)}`);
    }
  };
  await Promise.all(Array.from({ length: parallel }, work));
  // Native objects are freed by finalizers, which run between collections.
  for (let pass = 0; pass < 3; pass++) {
    await tick();
    globalThis.gc();
  }
  const { heapUsed, rss } = process.memoryUsage();
  console.log(`${String(count).padStart(8)} turns: heap ${mib(heapUsed)}, resident ${mib(rss)}`);
  return heapUsed;
}

function mib(bytes) {
  return `${(bytes / 2 ** 20).toFixed(2)} MiB`;
}

function readFlags() {
  try {
    if (!globalThis.gc) throw new Error("Node needs --expose-gc");
    const flag = { type: "string" };
    const { values } = parseArgs({ options: { turns: flag, keys: flag, baseline: flag, parallel: flag } });
    const flags = { turns: 100_000, keys: 10_000, parallel: 32 };
    for (const [name, value] of Object.entries(values)) {
      if (!/^[1-9]\d*$/.test(value)) throw new Error(`--${name} must be a whole number above 0, not "${value}"`);
      flags[name] = Number(value);
    }
    flags.baseline ??= Math.ceil(flags.turns / 10);
    if (flags.baseline >= flags.turns) throw new Error("--turns must be above --baseline");
    return flags;
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}
