// The one module that reads or writes the server's thread files. It does so only for what the protocol does not show.

export { memoryOf } from "./memory.js";
export { hasForks, hasInstructions, metaOf } from "./rollout.js";
export { spendingOf } from "./spending.js";
export { type Trace, traceOf } from "./trace.js";
export { exportThread, importThreads } from "./transfer.js";
