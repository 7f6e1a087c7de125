export { Adapter, type ServerOption } from "./adapter/adapter.js";
export type { EntryOptions, Inbox, WaitingEntry } from "./adapter/inbox-handle.js";
export type { AdapterOptions } from "./adapter/options.js";
export type { ContextUsage, ConversationInfo, ConversationQuery, Stats } from "./adapter/reports.js";
export type { Call, Ruling } from "./conversations/actions.js";
export type {
  Artifact,
  Item,
  Progress,
  Review,
  ToolCall,
  TurnEvent,
  TurnResult,
  Warning,
} from "./conversations/events.js";
export type { HistoryItem, HistoryPage, HistoryQuery, HistoryTurn } from "./conversations/history.js";
export type { ImagePart, Input, InputPart, ReviewTarget } from "./conversations/input.js";
export type {
  ApprovalAnswer,
  ApprovalReply,
  ApprovalRequest,
  Decision,
  FileChange,
  UserInputAnswer,
  UserInputRequest,
} from "./conversations/requests.js";
export type { Budget, Usage } from "./conversations/usage.js";
export { secretEntries } from "./dialects/codex/secret-config.js";
export type { Account, Login, Tokens } from "./dialects/contract/accounts.js";
export type { Model, ServerInfo } from "./dialects/contract/client.js";
export type { Config, ConfigValue } from "./dialects/contract/settings.js";
export { AdapterError, type ErrorCode, type ErrorKind } from "./errors.js";
export type { StopRuling } from "./features/before-stop/before-stop.js";
export type { Rewound } from "./features/checkpoints/checkpoints.js";
export type { ForkedFiles } from "./features/checkpoints/fork-files.js";
export type { FileData, FileEntry } from "./features/files/files.js";
export type { Files } from "./features/files/handle.js";
export type { Snapshot } from "./features/snapshots/snapshot.js";
export type { UsageReport } from "./features/usage/reports.js";
export type { WatchEntry } from "./keys/feed/feed.js";
export type { WatchOptions } from "./keys/feed/watcher.js";
export type { Job } from "./keys/inbox/jobs.js";
export type { RequestContext } from "./keys/turn/approvals.js";
export type { AfterToolContext, BeforeToolContext } from "./keys/turn/hooks.js";
export type { ReviewOptions, Turn, TurnOptions } from "./keys/turn/turn.js";
export type { Logger } from "./log.js";
export type { Address } from "./rpc/transport.js";
export { serve } from "./servers/serve/index.js";
export type { ServeOptions } from "./servers/serve/options.js";
export type { Serving } from "./servers/serve/supervising.js";
export type { ServerSetting } from "./servers/setting.js";
export type { Isolation } from "./settings/isolation.js";
export type { Limits, Timeouts } from "./settings/limits.js";
export type { ConversationSettings } from "./settings/settings.js";
export { Shim, ShimError, type ShimItem, type ShimOptions } from "./shim/shim.js";
export { memoryStore } from "./store/memory.js";
export type { JournalEntry, Recovered } from "./store/records.js";
export type { Change, KeyRange, Row, Store, StoreSession } from "./store/store.js";
export { checkOutputSchema } from "./tools/check-output-schema.js";
export { ASYNC_TOOL_ACKNOWLEDGEMENT } from "./tools/results.js";
export type { JsonSchema, Schema } from "./tools/schema.js";
export { defineTool, type RunOptions, type Tool, type ToolContext } from "./tools/tool.js";
