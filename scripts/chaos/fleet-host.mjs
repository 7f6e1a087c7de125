// One host of a fleet. It serves whatever request it is sent, for any key, as a web server behind a balancer would.
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Adapter } from "codex-host";
import { postgresStore } from "codex-host/postgres";
import { sqliteStore } from "codex-host/sqlite";
import { chance } from "./plan.mjs";

const { seed, log, store, env } = JSON.parse(process.argv[2]);
process.on("disconnect", () => process.exit(1));

async function execute({ mark }) {
  appendFileSync(log, `${mark}\n`);
  await sleep(400 * chance(seed, mark));
  return mark.replace("call", "result");
}
const tool = (name, more) => ({ name, description: name, inputSchema: { type: "object" }, execute, ...more });
const adapter = await Adapter.open({
  env,
  store: typeof store === "string" ? sqliteStore(store) : postgresStore(store),
  tools: [tool("inline"), tool("background", { background: true }), tool("guarded", { needsApproval: true })],
  onApproval: () => "defer",
});

const requests = {
  run: (key, input, idempotencyKey) => adapter.run(key, input, { idempotencyKey, whenBusy: "queue" }),
  add: (key, input, options) => adapter.inbox(key).add(input, options),
  inboxSize: (key) => adapter.inbox(key).size(),
  async approve(key) {
    for (const { id } of await adapter.pendingApprovals(key)) await adapter.decide(id, "accept", { wake: false });
  },
  async watch(key, after) {
    for await (const entry of adapter.watch(key, { after: after ?? undefined })) process.send({ key, entry }, () => {});
  },
  async drain(drainMs) {
    await adapter.close({ drainMs });
    setTimeout(() => process.exit(0), 100);
  },
};
process.on("message", ({ id, name, args }) =>
  requests[name](...args)
    .then(
      (value) => ({ id, value }),
      ({ kind, code, message, retryable }) => ({ id, error: { kind, code, message, retryable } }),
    )
    .then((reply) => process.send(reply, () => {})),
);
process.send({ server: adapter.stats().pid });
