// `npm run chaos`: many keys on the real binary, while the child, the host and the store fail at seeded moments.
// The verdict comes from what the scripted model was sent, and from the host's log of what it was promised.
import { fork, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { offlineCodex } from "codex-host/testkit";
import { childEnvironment, locateCodex, thisMachine } from "../../dist/internals.js";
import { useThrowawayHome } from "../throwaway-home.mjs";
import { runFleet } from "./fleet.mjs";
import { chance, hasShell, marksIn, modeOf } from "./plan.mjs";
import { judge, processes } from "./verdict.mjs";

const defaults = { seed: "1", keys: "200", turns: "2000", "kill-every": "40" };
const options = Object.entries(defaults).map(([name, value]) => [name, { type: "string", default: value }]);
const modes = { connect: { type: "boolean" }, fleet: { type: "string" } };
const { values } = parseArgs({ options: { ...Object.fromEntries(options), ...modes } });
const { seed, connect, fleet } = values;
const [keys, turns, killEvery] = [values.keys, values.turns, values["kill-every"]].map(Number);
const steps = Math.ceil(turns / keys);
useThrowawayHome();
if (fleet !== undefined) {
  if (connect || !["sqlite", "postgres"].includes(fleet))
    throw new Error("--fleet takes sqlite or postgres, and does not go with --connect");
  process.exit((await runFleet({ fleet, seed, keys, steps, killEvery })) ? 0 : 1);
}

const faults = {
  unsettled: new Set(),
  cutOff: new Set(),
  crossed: new Set(),
  repeated: new Set(),
  lost: new Set(),
  doubled: new Set(),
};
// With --connect the server outlives its hosts, so killing one must cost nothing.
const MISHAPS = connect ? { host: 1 } : { child: 0.35, host: 0.3, freeze: 0.05, restart: 0.1, stall: 0.1, fail: 0.1 };
const done = Object.fromEntries(Object.keys(MISHAPS).map((name) => [name, 0]));
const started = { commands: 0, subAgents: 0 };
/** A command that is left running, under a name that only this run uses. */
const SLEEPER = `sleep 900.${process.pid}`;
/** The marks in each key's last audit. */
const audits = new Map();
const servers = new Set();
let host;

const folder = mkdtempSync(join(tmpdir(), "codex-host-chaos-"));
const log = join(folder, "log");
writeFileSync(log, "");
const codex = await offlineCodex(reply, { record: false, stock: true });
const socket = join(folder, "server", "socket");
const server =
  connect &&
  spawn(locateCodex(thisMachine(process.env.PATH)), ["app-server", "--listen", `unix://${socket}`], {
    env: childEnvironment(codex.options.env, false),
    stdio: "ignore",
  });
try {
  while (server && server.exitCode === null && !existsSync(socket)) await sleep(20);
  const way = connect ? { connect: { url: `unix://${socket}` } } : codex.options;
  const plan = { seed, keys, steps, log, store: join(folder, "store.sqlite"), way };
  for (let signal = "SIGKILL"; signal === "SIGKILL"; ) {
    host = fork(new URL("host.mjs", import.meta.url), [JSON.stringify(plan)]);
    [, signal] = await once(host, "exit");
  }
  process.exitCode = (await report()) && host.exitCode === 0 ? 0 : 1;
} finally {
  if (server?.kill("SIGKILL")) await once(server, "exit");
  await codex.close();
  rmSync(folder, { recursive: true });
}

function reply(request, index) {
  if (chance(seed, "kill", index) < 1 / killEvery) void kill(index);
  if (request.lastUserText === "linger") return request.lastToolOutput === undefined ? linger() : { stall: true };
  const said = request.body.input.filter((item) => item.role === "user" || item.type === "function_call_output");
  const marks = marksIn(JSON.stringify(said));
  const { key, step } = marks.findLast(({ kind }) => kind === "turn");
  const seen = new Set();
  for (const mark of marks) {
    const name = `${mark.kind} ${mark.key} ${mark.step}`;
    if (mark.key !== key) faults.crossed.add(`${key} saw ${name}`);
    if (connect && seen.has(name) && mark.kind === "turn" && mark.step !== "audit")
      faults.cutOff.add(`${name} ran again`);
    if (seen.has(name) && mark.kind !== "turn")
      faults.doubled.add(`${name} (${modeOf(seed, mark.key, Number.parseInt(mark.step, 10))})`);
    seen.add(name);
  }
  if (step === "audit") audits.set(key, { seen, history: JSON.stringify(said) });
  const mode = step === "audit" ? "plain" : modeOf(seed, key, step);
  const sinceTurn = request.body.input.slice(request.body.input.findLastIndex((item) => item.role === "user"));
  if (["shim", "inline", "background"].includes(mode) && !sinceTurn.some((item) => item.type === "function_call")) {
    return { toolCall: mode, callId: `${key}_${step}_${index}`, arguments: { mark: `<call ${key} ${step}>` } };
  }
  if (step !== "audit" && mode === "plain" && !connect && hasShell(key) && !sinceTurn.some((item) => item.call_id)) {
    started.subAgents++;
    return [linger(), { toolCall: "spawn_agent", arguments: { message: "linger", task_name: `t${index}` } }];
  }
  const text = Array(4).fill(`<text ${key} ${step}>`);
  return [{ text }, { delayMs: 100 * chance(seed, index) }, { text }];
}

function linger() {
  started.commands++;
  const cmd = `setsid ${SLEEPER} & exec ${SLEEPER}`;
  return { toolCall: "exec_command", arguments: { cmd, login: false, yield_time_ms: 250 } };
}

async function kill(index) {
  await sleep(150 * chance(seed, "when", index));
  const children = processes().filter(({ parent, command }) => parent === host.pid && command.includes("app-server"));
  for (const { pid } of children) servers.add(pid);
  let luck = chance(seed, "whom", index);
  const [mishap] = Object.entries(MISHAPS).find(([, share]) => {
    luck -= share;
    return luck < 0;
  });
  try {
    if (mishap === "host") host.kill("SIGKILL");
    else if (mishap === "child") process.kill(children[0].pid, "SIGKILL");
    else if (mishap === "freeze") process.kill(children[0].pid, "SIGSTOP");
    else host.send(mishap, () => {});
    done[mishap]++;
  } catch {
    // It was between two lives.
  }
}

async function report() {
  const lines = readFileSync(log, "utf8").trim().split("\n");
  const facts = (kind) => lines.filter((line) => line.startsWith(`${kind} `)).map((line) => line.split(" ").slice(1));
  const settled = new Set(facts("settled").map(String));
  for (let index = 0; index < keys * steps; index++) {
    const turn = `k${index % keys},${Math.floor(index / keys)}`;
    if (!settled.has(turn)) faults.unsettled.add(turn);
  }
  for (const fact of facts("crossed")) faults.crossed.add(String(fact));
  for (const kind of ["box", "steer"]) {
    for (const [key, step] of facts(kind))
      if (!audits.get(key)?.seen.has(`${kind} ${key} ${step}`)) faults.lost.add(`${kind} ${key} ${step}`);
  }
  const launches = new Set();
  for (const [key, step] of facts("launch")) {
    if (launches.has(`${key} ${step}`)) faults.repeated.add(`${key} ${step}`);
    launches.add(`${key} ${step}`);
    if (modeOf(seed, key, step) !== "background") continue;
    // A job reaches the model once, as its result or as lost.
    const reports = audits.get(key)?.history.split(`[call ${key}_${step}_`).length - 1;
    if (reports !== 1) faults[reports > 1 ? "doubled" : "lost"].add(`job ${key} ${step}`);
  }
  // Each server leads a process group, which its own children are in.
  const left = () => processes().filter(({ group, command }) => servers.has(group) || command === SLEEPER);
  for (let waits = 0; waits < 50 && left().length > 0; waits++) await sleep(100);

  const failures = {};
  for (const [, , kind] of facts("failed")) failures[kind] = (failures[kind] ?? 0) + 1;
  const unexpected = lines.filter((line) => /^failed \S+ \S+ (?!Unavailable|Interrupted|Busy|Store)/.test(line));
  console.log(
    `seed ${seed}: ${keys} keys, ${keys * steps} turns, ${facts("box").length} boxes, ${launches.size} launches`,
  );
  if (connect) for (const fact of facts("failed")) faults.cutOff.add(fact.join(" "));
  const mishaps = connect
    ? [`killed the host ${done.host} times`, `${facts("picked").length} turns picked up`]
    : [
        `killed the child ${done.child} times and the host ${done.host}`,
        `froze the child ${done.freeze} times and restarted it ${done.restart}`,
        `stalled the store ${done.stall} times and failed it ${done.fail}`,
        `left ${started.commands} commands and ${started.subAgents} sub-agents running`,
        `${facts("recovered").length} launches cut off`,
      ];
  console.log(mishaps.join("; "));
  console.log(`attempts that failed: ${JSON.stringify(failures)}`);
  const verdict = {
    "turns unsettled": [...faults.unsettled],
    ...(connect && { "turns cut off": [...faults.cutOff] }),
    "events crossed": [...faults.crossed],
    "launches repeated": [...faults.repeated],
    "boxes, steers or job results lost": [...faults.lost],
    "boxes, steers or job results doubled": [...faults.doubled],
    "errors that no mishap explains": unexpected,
    "processes left": left().map(({ pid }) => pid),
  };
  return judge(verdict);
}
