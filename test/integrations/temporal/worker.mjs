// A worker in a process of its own. It tells its parent of every launch, and dies where it is told to.

import { DefaultLogger, NativeConnection, Runtime } from "@temporalio/worker";
import { defineTool } from "codex-host";
import { postgresStore } from "codex-host/postgres";
import { startWorker } from "codex-host/temporal";

const { address, database, env, adapter, folders, hooked, ...options } = JSON.parse(process.env.WORKER);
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

let doomed;
const store = {
  async open() {
    const session = await postgresStore(database).open();
    const write = (changes) => {
      if (changes.some(({ op, key, id }) => op === "put" && key === doomed && id === "history"))
        process.kill(process.pid, "SIGKILL");
      // This is how a command is noted once the server reports it. With a hook, it is noted with its launch.
      const late = !changes.some(({ kind }) => kind === "launch");
      if (hooked && late && changes.some(({ kind, value }) => kind === "turn" && value?.includes('"toolStarted":true')))
        return new Promise(() => {});
      return session.write(changes);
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
    tools: [tool("pay"), tool("deploy", { needsApproval: true })],
    ...adapter,
    ...(folders && { conversation: (key) => ({ cwd: folders[key] }) }),
    ...(hooked && { beforeTool() {} }),
  },
});

const orders = {
  dieBeforeSnapshot(key) {
    doomed = key;
  },
  close: (given) => void worker.close(given),
  closeConversation: (key) => worker.adapter.closeConversation(key),
  deleteConversation: (key) => worker.adapter.deleteConversation(key),
  pendingApprovals: (key) => worker.adapter.pendingApprovals(key),
  decide: (id) => worker.adapter.decide(id, "accept"),
};
process.on("message", async ({ order, argument }) => process.send({ done: (await orders[order](argument)) ?? true }));
process.on("disconnect", () => process.exit(1));
process.send({ id: worker.id });
await worker.closed.catch((error) => new Promise((sent) => process.send({ failed: error.code }, sent)));
process.exit(0);
