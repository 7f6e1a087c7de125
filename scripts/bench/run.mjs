// `npm run bench [-- NAME…] [--write]`. With --write, a full run replaces the tables and the chart in docs/.
import { execSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { parseArgs } from "node:util";
import { useThrowawayHome } from "../throwaway-home.mjs";
import { chart } from "./chart.mjs";
import * as fake from "./fake.mjs";
import * as fleet from "./fleet.mjs";
import { quantile, ratioRange, spread } from "./measure.mjs";
import * as real from "./real.mjs";

const LABELS = { floor: "bare client", host: "codex-host", provider: "AI SDK provider", sdk: "official SDK" };
const ALL = Object.keys(LABELS);
const labelOf = (name) =>
  name
    .replace(/^\w+/, (client) => LABELS[client] ?? client)
    .replace(" shell", ", with a shell")
    .replace(" hiding", " and a hidden path")
    .replace(" sqlite", ", SQLite")
    .replace(" watched", ", watched");

// A target is [numerator, denominator, comparison, bound]. With no denominator, the figure itself is compared.
// With no bound, the ratio is only shown.
const WORK = {
  later: {
    title: "Later turn on a key (ms)",
    run: () => real.laterTurn([...ALL, "host sqlite"], 399),
    targets: [
      ["host", "floor", "≤", 1.05],
      ["host sqlite", "floor", "≤", 1.05],
    ],
  },
  shell: {
    title: "Later turn on a key with a shell (ms)",
    run: () => real.laterTurn(["floor shell", "floor shell hiding", "host shell"], 149),
    targets: [
      ["host shell", "floor shell", "≤", 1.05],
      ["host shell", "floor shell hiding"],
    ],
  },
  keys: {
    title: "50 keys × 4 turns (turns a second)",
    run: () => real.manyKeys(ALL, 11),
    targets: [
      ["host", "floor", "≥", 0.95],
      ["host", "provider", "≥", 1],
    ],
  },
  first: {
    title: "First token (ms)",
    run: () => real.firstToken(60),
    targets: [["prepared key", "later turn", "≤", 1.2]],
  },
  start: {
    title: "Process start to first token (ms)",
    run: () => real.coldStart(ALL, 61),
    targets: [["host", "sdk", "≤", 1.2]],
  },
  deltas: {
    title: "1,000,000 deltas over 100 keys (thousands a second)",
    run: () => fake.deltas(11),
    targets: [
      ["host", "floor", "≥", 0.75],
      ["host watched", "floor", "≥", 0.7],
    ],
  },
  tools: { title: "Tool round trip (µs)", run: () => fake.toolCalls(61), targets: [["host", "floor", "≤", 1.5]] },
  line: {
    title: "A 32 MiB line (ms)",
    run: () => fake.bigLine(11),
    targets: [["host", "floor", "≤", 1.05]],
  },
  "more-keys": {
    title: "A turn, by number of keys (µs)",
    run: () => fake.growth(5, (index) => `key ${index}`),
    targets: [["10,000", "1,000", "≤", 1.2]],
  },
  "more-turns": {
    title: "A turn, by number of turns on its key (µs)",
    run: () => fake.growth(5, () => "key"),
    targets: [["10,000", "1,000", "≤", 1.2]],
  },
  "more-entries": {
    title: "An inbox entry, by their number (µs)",
    run: () => fake.entries(5),
    targets: [["10,000", "1,000", "≤", 1.2]],
  },
  "more-watchers": {
    title: "A watcher, by their number (µs)",
    run: () => fake.watchers(11),
    targets: [
      ["10,000", "1,000", "≤", 1.2],
      ["10,000 empty loops", "1,000 empty loops"],
    ],
  },
  "other-turn": {
    title: "A turn with two processes on SQLite, by what its key does (ms)",
    run: () => fleet.turnElsewhere(40),
    targets: [
      ["moves", "local", "≤", 1.5],
      ["stays", "local", "≤", 1.5],
    ],
  },
  "other-delta": {
    title: "A delta with two processes on SQLite, by what its key does (ms)",
    run: () => fleet.deltaElsewhere(20),
    targets: [
      ["moves", undefined, "≤", 50],
      ["stays", undefined, "≤", 50],
    ],
  },
  hosts: { title: "12 keys on PostgreSQL (turns a second)", run: () => fleet.hosts(5), targets: [] },
  traffic: {
    title: "A turn's use of PostgreSQL",
    run: () => fleet.storeTraffic(1000),
    targets: [["bytes at turn 1,000", "bytes at turn 10", "≤", 1.2]],
  },
  heap: { title: "Heap per idle key (bytes)", run: () => fake.idleKeys(3), targets: [["host", undefined, "≤", 2048]] },
};

const { values, positionals } = parseArgs({ allowPositionals: true, options: { write: { type: "boolean" } } });
if (positionals.some((name) => !Object.hasOwn(WORK, name)) || (values.write && positionals.length > 0)) {
  console.error(`Usage: npm run bench -- --write | [${Object.keys(WORK).join("] [")}]`);
  process.exit(2);
}
const peers = new URL("peers/", import.meta.url);
if (!existsSync(new URL("node_modules", peers))) {
  execSync("npm install --omit=optional --no-package-lock --ignore-scripts --no-audit --no-fund", {
    cwd: peers,
    stdio: ["ignore", 2, 2],
  });
}

useThrowawayHome();

const verdicts = ["| Work | Ratio | Measured (90% range) | Target | Holds |", "|---|---|---|---|---|"];
const figures = ["| Work | Of | Median (quartiles) |", "|---|---|---|"];
const panels = [];
for (const name of positionals.length > 0 ? positionals : Object.keys(WORK)) {
  const { title, run, targets } = WORK[name];
  console.error(`${title}…`);
  const samples = await run();
  const labelled = Object.entries(samples).map(([each, values]) => [labelOf(each), values]);
  if (name === "later" || name === "keys") panels.push({ title, samples: Object.fromEntries(labelled) });
  figures.push(
    ...labelled.map(([label, values], index) => `| ${index === 0 ? title : ""} | ${label} | ${spread(values)} |`),
  );
  for (const [index, [over, under, sign, bound]] of targets.entries()) {
    const ratio = quantile(samples[over]) / (under ? quantile(samples[under]) : 1);
    const range = under ? ratioRange(samples[over], samples[under]) : [ratio];
    const within = range.map((end) => (sign === "≤" ? end <= bound : end >= bound));
    const holds = within.every(Boolean) ? "yes" : within.some(Boolean) ? "too close to say" : "**no**";
    const cells = [
      index === 0 ? title : "",
      under ? `${labelOf(over)} ÷ ${labelOf(under)}` : labelOf(over),
      under ? `${ratio.toFixed(2)} (${range.map((end) => end.toFixed(2)).join("–")})` : ratio.toFixed(0),
      ...(sign ? [`${sign} ${bound}`, holds] : ["", ""]),
    ];
    verdicts.push(`| ${cells.join(" | ")} |`);
  }
}

const { devDependencies } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
const machine = `${cpus().length} cores of ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, ${process.platform}, Node ${process.versions.node}, codex ${devDependencies["@openai/codex"]}`;
const report = [`Measured on ${machine}.`, verdicts.join("\n"), figures.join("\n")].join("\n\n");
console.log(report);
if (values.write) {
  const page = new URL("../../docs/performance.md", import.meta.url);
  writeFileSync(
    page,
    readFileSync(page, "utf8").replace(/(?<=<!-- bench -->\n).*(?=\n<!-- \/bench -->)/s, () => report),
  );
  writeFileSync(new URL("performance.svg", page), chart(panels));
}
