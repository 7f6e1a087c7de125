// The host under test. It notes each fact in a log before going on, and after a kill picks up where the log ends.
import { appendFileSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Adapter, AdapterError, Shim } from "codex-host";
import { sqliteStore } from "codex-host/sqlite";
import PQueue from "p-queue";
import { chance, hasShell, marksIn, modeOf } from "./plan.mjs";

const HANG_MS = 120_000;
const { seed, keys, steps, log, store, way } = JSON.parse(process.argv[2]);
const noted = new Set(readFileSync(log, "utf8").split("\n"));
const note = (...words) => appendFileSync(log, `${words.join(" ")}\n`);
process.on("disconnect", () => process.exit(1));

async function work({ mark }, { key }) {
  launched(key, mark);
  await sleep(200 * chance(seed, mark));
  return mark.replace("call", "result");
}
const tool = (name, more) => ({ name, description: name, inputSchema: { type: "object" }, ...more });
/** Set by the run: how the next write goes wrong. */
let mishap;
function unreliable(inner) {
  const open = async () => {
    const session = await inner.open();
    async function write(changes) {
      const now = mishap;
      mishap = undefined;
      if (now === "fail") throw new Error("the disk hiccuped");
      // It lands after the adapter has given up on it, and after later writes.
      if (now === "stall") await sleep(2500);
      await session.write(changes);
    }
    return { ...session, write };
  };
  return { open };
}
const adapter = await Adapter.open({
  ...way,
  // The retry of a turn that was picked up gets its result, by its idempotency key.
  onTurn: way.connect && pickedUp,
  store: unreliable(sqliteStore(store)),
  conversation: (key) => ({ builtinTools: hasShell(key) }),
  sandbox: "danger-full-access",
  // A login shell for every thread would be most of the run's work.
  config: { "features.shell_snapshot": false },
  timeouts: { livenessMs: 3000, storeMs: 2000 },
  tools: [tool("shim"), tool("inline", { execute: work }), tool("background", { execute: work, background: true })],
  limits: { maxRestarts: Number.POSITIVE_INFINITY },
});
for (const { key, callId } of adapter.recovered().calls) note("recovered", key, callId);

process.on("message", (order) => {
  if (order === "restart") adapter.restart({ drainMs: 100 }).catch(() => {});
  else mishap = order;
});

const conversations = Array.from({ length: keys }, (_, index) => () => converse(`k${index}`));
await new PQueue({ concurrency: 20 }).addAll(conversations);
await adapter.close({ drainMs: 5000 });
process.removeAllListeners("disconnect").disconnect();

async function converse(key) {
  const shim = new Shim(adapter, key, {
    codec: { toolCallBox: (call) => call.arguments.mark, boxText: (box) => box },
    launch: (mark) => launched(key, mark),
  });
  for (let step = 0; step < steps; step++) {
    if (noted.has(`settled ${key} ${step}`)) continue;
    if (!noted.has(`offered ${key} ${step}`)) {
      note("offered", key, step);
      await shim.recordBoxes([`<box ${key} ${step}>`]).then(() => note("box", key, step), unlessStore);
    }
    await settle(key, step, () => turn(shim, key, step));
  }
  // The last turn shows the model all of the history. Jobs outlive turns, so it is repeated until none is left.
  while (!noted.has(`audited ${key}`)) {
    await sleep(250);
    if (!(await settle(key, "audit", () => adapter.run(key, `<turn ${key} audit>`)))) continue;
    if ((await shim.pendingBoxCount().catch(() => 1)) > 0) continue;
    note("audited", key);
    break;
  }
}

/** Retries a turn, as a job runner would, until it has an outcome that may not be retried. True if that is no error. */
async function settle(key, step, attempt) {
  for (;;) {
    const watchdog = setTimeout(() => process.exit(3, note("unsettled", key, step)), HANG_MS);
    const outcome = await attempt().catch((error) => (error instanceof AdapterError ? error : Promise.reject(error)));
    clearTimeout(watchdog);
    if (outcome instanceof AdapterError) note("failed", key, step, outcome.kind, JSON.stringify(outcome.message));
    if (outcome?.retryable) continue;
    note("settled", key, step);
    return !(outcome instanceof AdapterError);
  }
}

async function turn(shim, key, step) {
  const mode = modeOf(seed, key, step);
  const [prompt, options] = [`<turn ${key} ${step}>`, { idempotencyKey: String(step) }];
  if (mode === "shim") return heard(key, JSON.stringify((await shim.infer(prompt, options)).items));
  const running = await adapter.startTurn(key, prompt, options);
  if (mode === "departing" && chance(seed, key, step, "early") < 0.5) {
    await sleep(60 * chance(seed, key, step, "when"));
    return running[Symbol.asyncDispose]();
  }
  let steered = mode !== "steered";
  for await (const event of running) {
    heard(key, JSON.stringify(event));
    if (event.type !== "text") continue;
    if (mode === "departing") break;
    if (mode === "slow") await sleep(30);
    if (!steered) {
      steered = true;
      const id = `${step}x${process.pid}x${Date.now()}`;
      await running.steer(`<steer ${key} ${id}>`).then(
        () => note("steer", key, id),
        () => {},
      );
    }
  }
}

function pickedUp(turn) {
  note("picked", turn.key);
  return turn.result();
}

function unlessStore(error) {
  if (error.kind !== "Store") throw error;
}

function launched(key, mark) {
  heard(key, mark);
  note("launch", key, marksIn(mark)[0].step);
}

function heard(key, text) {
  for (const mark of marksIn(text)) if (mark.key !== key) note("crossed", key, mark.key);
}
