// A worker in a process of its own. It tells its parent of every launch, and dies where it is told to.

import { DefaultLogger, NativeConnection, Runtime } from "@temporalio/worker";
import { defineTool } from "codex-host";
import { postgresStore } from "codex-host/postgres";
import { startWorker } from "codex-host/temporal";

const { address, database, env, adapter, folders, ...options } = JSON.parse(process.env.WORKER);
Runtime.install({ logger: new DefaultLogger("ERROR") });

const tool = (name, more = {}) =>
  defineTool({
    name,
    description: name,
    inputSchema: { type: "object" },
    async execute(_, { key, context }) {
      await new Promise((sent) => process.send({ launch: { name, key, context } }, sent));
      return `${name} done`;
    },
    ...more,
  });

let finishJob;
const job = tool("job", {
  background: true,
  wake: true,
  execute: () =>
    new Promise((resolve) => {
      finishJob = resolve;
    }),
});

let doomed;
const store = {
  async open() {
    const session = await postgresStore(database).open();
    const write = async (changes, options) => {
      await session.write(changes, options);
      if (changes.some(({ op, key, kind }) => op === "put" && key === doomed && kind === "receipt"))
        process.kill(process.pid, "SIGKILL");
    };
    return { ...session, write };
  },
};

const worker = await startWorker({
  ...options,
  connection: await NativeConnection.connect({ address }),
  adapter: {
    env,
    store,
    config: { "features.shell_snapshot": false },
    tools: [tool("pay"), tool("deploy", { needsApproval: true }), job],
    ...adapter,
    ...(folders && { conversation: (key) => ({ cwd: folders[key] }) }),
  },
});

const orders = {
  dieBeforeReport(key) {
    doomed = key;
  },
  close: (given) => void worker.close(given),
  closeConversation: (key) => worker.adapter.closeConversation(key),
  deleteConversation: (key) => worker.adapter.deleteConversation(key),
  pendingApprovals: (key) => worker.adapter.pendingApprovals(key),
  finishJob: () => finishJob("job done"),
  history: (key) => worker.adapter.history(key, { order: "oldest" }),
  rewind: ([key, turnId]) => worker.adapter.rewind(key, turnId),
  decide: (id) => worker.adapter.decide(id, "accept"),
};
process.on("message", async ({ order, argument }) => process.send({ done: (await orders[order](argument)) ?? true }));
process.on("disconnect", () => process.exit(1));
process.send({ id: worker.id });
await worker.closed;
process.exit(0);
