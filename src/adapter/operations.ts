// What the Adapter's methods call. It is loaded while the child starts.

export { compact } from "../features/compaction/compaction.js";
export { attach, close, erase, fork } from "../features/lineage/lineage.js";
export { rewind } from "../features/rewind/rewind.js";
export { exportConversation, importConversation } from "../features/snapshots/snapshot.js";
export { takeOver } from "../keys/inbox/waking.js";
export { orInterrupted } from "../keys/turn/request.js";
export { assemble } from "./assemble.js";
export { inboxOf } from "./inbox-handle.js";
export { conversations, history, journal, stats, usage } from "./reports.js";
export { checks } from "./shapes.js";
