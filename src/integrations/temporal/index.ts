export { type TemporalConversation, temporalConversation } from "./client.js";
export type { ConversationStatus, MessageOptions } from "./messages.js";
export { startWorker, type TemporalWorker, type TemporalWorkerOptions } from "./worker.js";
