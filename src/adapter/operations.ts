// What the Adapter's methods call. It is loaded while the child starts.

export { compact } from "../keys/compaction.js";
export { attach, close, erase, fork } from "../keys/lineage.js";
export { rewind } from "../keys/rewind.js";
export { exportConversation, importConversation } from "../keys/snapshot.js";
export { takeOver } from "../keys/waking.js";
export { orInterrupted } from "../turns/request.js";
export { assemble } from "./assemble.js";
export { inboxOf } from "./inbox-handle.js";
export { conversations, history, journal, stats, usage } from "./reports.js";
export { checks } from "./shapes.js";
