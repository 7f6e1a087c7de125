// `npm run chaos -- --fleet sqlite` or `postgres`: three hosts behind a round-robin, killed and drained at seeded
// moments. On SQLite they share a home. On PostgreSQL each has its own, and the database is restarted too.
import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { offlineHome, scriptedModel } from "codex-host/testkit";
import { chance, marksIn } from "./plan.mjs";
import { startPostgres } from "./postgres.mjs";
import { judge, processes } from "./verdict.mjs";

const HANG_MS = 120_000;
const TOOLS = ["inline", "background", "guarded"];
const MODES = [...TOOLS, "steered", "twice", "plain"];
const GONE = { kind: "Unavailable", message: "the host died", retryable: true };

/** Makes the run, prints its verdict, and says whether every count is 0. */
export async function runFleet({ fleet, seed, keys, steps, killEvery }) {
  const modeOf = (key, step) =>
    step === "audit" ? "plain" : MODES[Math.floor(chance(seed, key, step) * MODES.length)];
  const [unsettled, crossed, doubled, differing, unexpected] = Array.from({ length: 5 }, () => new Set());
  /** The marks that a host has accepted or finished, and those in each key's last audit. */
  const [promised, audits] = [new Set(), new Map()];
  const [done, failures] = [{ kill: 0, drain: 0, database: 0 }, {}];
  /** For each key, the ids that its watcher has had. */
  const watched = new Map();
  const servers = new Set();
  const hosts = [];
  let [requests, isOver, mishap] = [0, false, undefined];

  const folder = mkdtempSync(join(tmpdir(), "codex-host-chaos-"));
  const log = join(folder, "launches");
  writeFileSync(log, "");
  const model = await scriptedModel(reply, { record: false });
  const database = fleet === "postgres" ? await startPostgres() : undefined;
  const homes = await Promise.all(Array.from({ length: database ? 3 : 1 }, () => offlineHome(model.url)));
  const lives = [0, 1, 2].map(keepAlive);
  try {
    await Promise.all(Array.from({ length: keys }, (_, index) => converse(`k${index}`)));
  } finally {
    isOver = true;
    await mishap;
    for (const host of hosts) host.child.kill("SIGKILL");
    await Promise.all(lives);
    await Promise.all([model.close(), database?.close()]);
  }
  const left = () => processes().filter(({ group }) => servers.has(group));
  for (let waits = 0; waits < 50 && left().length > 0; waits++) await sleep(100);
  const launches = readFileSync(log, "utf8").split("\n").filter(Boolean);
  await Promise.all(homes.map((home) => home.remove()));
  rmSync(folder, { recursive: true });

  const entries = [...watched.values()].reduce((sum, ids) => sum + ids.size, 0);
  console.log(
    `seed ${seed}: ${keys} keys, ${keys * steps} turns, ${launches.length} launches, ${entries} events watched`,
  );
  console.log(`killed a host ${done.kill} times, drained one ${done.drain}, restarted the database ${done.database}`);
  console.log(`attempts that failed: ${JSON.stringify(failures)}`);
  const isHeard = (mark) => audits.get(mark.split(" ")[1])?.has(mark);
  return judge({
    "turns unsettled": [...unsettled],
    "events crossed": [...crossed],
    "launches repeated": launches.filter((mark, index) => launches.indexOf(mark) < index),
    "finished turns, boxes or steers lost": [...promised].filter((mark) => !isHeard(mark)),
    "boxes, steers, results or events doubled": [...doubled],
    "repeats with another result": [...differing],
    "errors that no mishap explains": [...unexpected],
    "processes left": left().map(({ pid }) => pid),
  });

  /** Runs one of the hosts, and starts it again whenever it ends. */
  async function keepAlive(index) {
    const plan = { seed, log, env: homes[index % homes.length].env, store: database?.config ?? join(folder, "store") };
    while (!isOver) {
      const child = fork(new URL("fleet-host.mjs", import.meta.url), [JSON.stringify(plan)], {
        stdio: ["ignore", 1, "pipe", "ipc"],
      });
      const host = { child, isUp: false, waiting: new Map() };
      let stderr = "";
      hosts[index] = host;
      child.stderr.on("data", (chunk) => {
        stderr += chunk;
      });
      child.on("message", ({ server, key, entry, id, ...answer }) => {
        if (server) host.isUp = !!servers.add(server);
        else if (entry) see(key, entry);
        else host.waiting.get(id)(answer);
      });
      const [code] = await once(child, "close");
      host.isUp = false;
      // A host cannot start while the database is down.
      if (code && !/PostgreSQL/.test(stderr)) unexpected.add(`a host crashed: ${stderr}`);
      for (const answer of host.waiting.values()) answer({ error: GONE });
    }
  }

  /** Sends a request to the next host that is up. */
  async function send(name, ...args) {
    for (; !isOver; await sleep(20)) {
      const host = hosts[requests++ % hosts.length];
      if (host.isUp) return sendTo(host, name, ...args);
    }
    return { error: GONE };
  }

  function sendTo({ child, waiting }, name, ...args) {
    const id = waiting.size;
    child.send({ id, name, args }, () => {});
    return new Promise((resolve) => waiting.set(id, resolve));
  }

  /** Repeats a request, which is safe for all of these, until it has a value or is known to have been cut off. */
  async function insist(name, ...args) {
    const late = sleep(HANG_MS, { isLate: true }, { ref: false });
    for (; ; await sleep(50)) {
      const { value, error, isLate } = await Promise.race([late, send(name, ...args)]);
      if (isLate) return void unsettled.add(`${name} ${args[0]} ${args[1]}`);
      if (!error) return { value };
      const why = error.code ?? error.kind;
      failures[why] = (failures[why] ?? 0) + 1;
      if (/cut off after a tool had started/.test(error.message)) return undefined;
      if (["Unavailable", "Interrupted", "ownerLost", "connectionLost"].includes(why)) continue;
      if (database && /connection to (the store|PostgreSQL)/.test(error.message)) continue;
      return void unexpected.add(`${name} ${args[0]} ${args[1]}: ${error.message}`);
    }
  }

  async function converse(key) {
    void watch(key);
    const add = async (kind, step, deliver) => {
      const mark = `${kind} ${key} ${step}`;
      if (await insist("add", key, `<${mark}>`, { id: mark, deliver })) promised.add(mark);
    };
    for (let step = 0; step < steps; step++) {
      const mode = modeOf(key, step);
      await add("box", step, "next");
      const run = () => insist("run", key, `<turn ${key} ${step}>`, String(step));
      const approving = mode === "guarded" && setInterval(() => send("approve", key), 300);
      const steer = () => sleep(600 * chance(seed, key, step, "when")).then(() => add("steer", step, "now"));
      const [first, second] = await Promise.all([run(), mode === "twice" && run(), mode === "steered" && steer()]);
      clearInterval(approving);
      if (first?.value.status === "completed") promised.add(`turn ${key} ${step}`);
      if (first && second && first.value.turnId !== second.value.turnId) differing.add(`${key} ${step}`);
    }
    // The last turn shows the model all of the history. Jobs outlive turns, so it is repeated until none is left.
    await sleep(500);
    for (let round = 0; round < 20; round++) {
      const audit = await insist("run", key, `<turn ${key} audit>`, `audit ${round}`);
      if (audit && (await insist("inboxSize", key))?.value === 0) return;
    }
    unsettled.add(`${key} never drained its inbox`);
  }

  /** Watches a key from one host after another, each time from where the last left off. */
  async function watch(key) {
    watched.set(key, new Set());
    for (; !isOver; await sleep(50)) {
      const { error = GONE } = await send("watch", key, [...watched.get(key)].at(-1));
      if (error !== GONE) unexpected.add(`watch ${key}: ${error.message}`);
    }
  }

  function see(key, { id, event }) {
    const ids = watched.get(key);
    if (event.type !== "gap" && ids.has(id)) doubled.add(`event ${id} of ${key}`);
    ids.delete(id);
    ids.add(id);
    for (const mark of marksIn(JSON.stringify(event))) if (mark.key !== key) crossed.add(`${key} heard ${mark.key}`);
  }

  function reply({ body: { input } }, index) {
    if (chance(seed, "kill", index) < 1 / killEvery && !isOver)
      mishap ??= strike(index).finally(() => {
        mishap = undefined;
      });
    const isTurn = (item) => item.role === "user" && JSON.stringify(item).includes("<turn ");
    const start = input.findLastIndex(isTurn);
    const { key, step } = marksIn(JSON.stringify(input[start])).findLast(({ kind }) => kind === "turn");
    const said = input.filter((item) => item.role === "user" || item.type === "function_call_output");
    const seen = new Set();
    // An answer has its mark several times. A note that quotes a lost turn's answer tells it once.
    const once = (text) => text.replace(/(<text [^>]+>)\1+/g, "$1");
    for (const mark of marksIn(once(JSON.stringify(said)))) {
      const name = `${mark.kind} ${mark.key} ${mark.step}`;
      if (mark.key !== key) crossed.add(`${key} saw ${name}`);
      // A turn that is tried again repeats its prompt, and a note repeats a call.
      if (seen.has(name) && mark.kind !== "turn" && mark.kind !== "call") doubled.add(name);
      seen.add(name);
    }
    if (step === "audit") audits.set(key, seen);
    const mode = modeOf(key, step);
    if (TOOLS.includes(mode) && !input.slice(start).some((item) => item.type === "function_call" && item.name === mode))
      return { toolCall: mode, callId: `${key}_${step}_${index}`, arguments: { mark: `<call ${key} ${step}>` } };
    const text = Array(4).fill(`<text ${key} ${step}>`);
    return [{ text }, { delayMs: 400 * chance(seed, index) }, { text }];
  }

  async function strike(index) {
    await sleep(300 * chance(seed, "when", index));
    const luck = chance(seed, "how", index);
    if (database && luck < 0.25) {
      done.database++;
      // The longest of these outlasts the time for which a host keeps its keys.
      const down = luck < 0.06 ? 5000 : 0;
      return database.restart(luck < 0.15 ? "immediate" : "fast", () => sleep(down));
    }
    const up = hosts.filter(({ isUp }) => isUp);
    const host = up[Math.floor(chance(seed, "whom", index) * up.length)];
    if (!host) return;
    host.isUp = false;
    done[luck < 0.65 ? "kill" : "drain"]++;
    if (luck < 0.65) host.child.kill("SIGKILL");
    else void sendTo(host, "drain", Math.round(1000 * chance(seed, "drain", index)));
  }
}
