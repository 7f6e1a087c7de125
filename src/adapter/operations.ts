// What the Adapter's methods call. It is loaded while the child starts.

export { forkFiles } from "../features/checkpoints/fork-files.js";
export { compactNow } from "../features/compaction/compaction.js";
export { filesOf } from "../features/files/handle.js";
export { attach, close, describe, erase, fork } from "../features/lineage/lineage.js";
export { rewind } from "../features/rewind/rewind.js";
export { exportConversation, importConversation } from "../features/snapshots/snapshot.js";
export { tellOwner } from "../keys/resuming.js";
export { assemble } from "./assemble.js";
export { AT_OWNER, atOwner } from "./at-owner.js";
export { inboxOf } from "./inbox-handle.js";
export { conversations, history, journal, stats, usage } from "./reports.js";
export { checks } from "./shapes.js";
