export type { ModelSettings } from "./call.js";
export { type CodexHostOptions, type CodexHostProvider, createCodexHost } from "./provider.js";
