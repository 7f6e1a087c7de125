// The host of the chaos run on another vendor's agent. It notes what it was promised, and a new one goes on where it was killed.
import { appendFileSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Adapter } from "codex-host";
import { sqliteStore } from "codex-host/sqlite";

const { options, folder, keys, steps } = JSON.parse(process.argv[2]);
const note = (line) => appendFileSync(`${folder}/log`, `${line}\n`);
const earlier = new Set(readFileSync(`${folder}/log`, "utf8").split("\n"));
const HANG_MS = 240_000;

const tool = (name, more) => ({
  ...{ name, description: "Does a job.", inputSchema: { type: "object" }, ...more },
  async execute({ step }, { callId }) {
    note(`ran ${step}`);
    if (more) note(`job ${step} ${callId}`);
    await sleep(more ? 300 : 30);
    return "done";
  },
});
const adapter = await Adapter.open({
  ...options,
  store: sqliteStore(`${folder}/store.sqlite`),
  tools: [tool("work"), tool("job", { background: true })],
  timeouts: { livenessMs: options.dialect === "claude" ? 4000 : 15_000, handshakeMs: 180_000 },
});
process.on("message", () => adapter.restart().catch(() => {}));

/** Runs one step. A mark is noted as accepted only once its call has resolved. */
async function runStep(key, step) {
  const offer = async (kind, send) => {
    const mark = `{${key} ${kind} ${step}}`;
    const result = await send(mark);
    note(`accepted ${mark}`);
    process.send(mark);
    return result;
  };
  if (step % 2 === 0) await offer("entry", (mark) => adapter.inbox(key).add(mark));
  const turn = await offer("input", (mark) => adapter.startTurn(key, mark, { whenBusy: "queue" }));
  if (step % 3 === 0) await offer("steer", (mark) => turn.steer(mark)).catch(() => {});
  if (step % 7 === 0) await turn.interrupt();
  await turn.result();
}

async function runKey(key) {
  for (let step = 1; step <= steps; step++) {
    if (earlier.has(`began ${key} ${step}`)) continue;
    note(`began ${key} ${step}`);
    const outcome = runStep(key, step).then(
      () => "settled",
      (error) => `failed ${error.kind} ${error.code}`,
    );
    note(await Promise.race([outcome, sleep(HANG_MS, "unsettled", { ref: false })]));
  }
}

const names = Array.from({ length: keys }, (_, index) => `k${index}`);
await Promise.all(names.map(runKey));
// The mishaps end with the first of these, which may itself still be hit.
for (const round of ["CALM", "AUDIT"]) {
  while (adapter.jobs().length > 0) await sleep(50);
  await Promise.all(names.map((key) => adapter.run(key, `${round} ${key}`, { whenBusy: "queue" }).catch(() => {})));
}
await adapter.close();
note("finished");
process.disconnect();
