// A host in a process of its own, for the benchmarks of several.
import { Adapter } from "codex-host";
import { postgresStore } from "codex-host/postgres";
import { sqliteStore } from "codex-host/sqlite";

const { env, store } = JSON.parse(process.argv[2]);
const adapter = await Adapter.open({
  env,
  store: typeof store === "string" ? sqliteStore(store) : postgresStore(store),
  // A job that never ends keeps its key in this process.
  tools: [
    { name: "stay", description: "Stays", inputSchema: { type: "object" }, background: true, execute: untilAborted },
  ],
});
process.on("disconnect", () => adapter.close());
process.on("message", async ({ keys, input, turns }) => {
  const converse = async (key) => {
    for (let turn = 0; turn < turns; turn++) await adapter.run(key, input);
  };
  await Promise.all(keys.map(converse));
  process.send("done");
});
process.send("ready");

function untilAborted(_, { signal }) {
  return new Promise((resolve) => signal.addEventListener("abort", resolve));
}
