// A host in a process of its own, which runs the functions that its test sends it.

import { Adapter } from "../../dist/index.js";
import { sqliteStore } from "../../dist/store/sqlite/index.js";

const scope = { Adapter, sqliteStore, state: {} };
process.on("disconnect", () => process.exit());
process.on("message", async ({ id, source, argument }) => {
  try {
    process.send({ id, value: await new Function(`return ${source}`)()(scope, argument) });
  } catch (error) {
    process.send({ id, error: { message: error.message, kind: error.kind, code: error.code } });
  }
});
