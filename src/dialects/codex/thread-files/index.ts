// The one module that reads or writes the server's thread files. It does so only for what the protocol does not show.

export { Cells } from "./cells.js";
export { Forks } from "./forks.js";
export { lacks, lastTurnOf } from "./last-turn.js";
export { requestsSince } from "./past-requests.js";
export { reviseThread } from "./revision.js";
export { hasInstructions, isHere, linesOf, metaOf } from "./rollout.js";
export { spendingIn, spendingOf } from "./spending.js";
export { type Trace, traceOf } from "./trace.js";
export { exportThread, importThreads } from "./transfer.js";
export { Unlisted, type UnlistedItem } from "./unlisted.js";
export { type Counted, type TurnFile, usageIn } from "./usage.js";
export { verdictOf } from "./verdict.js";
