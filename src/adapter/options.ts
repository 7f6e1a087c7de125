import type { Call, Ruling } from "../conversations/actions.js";
import type { TurnResult } from "../conversations/events.js";
import type { ApprovalReply, ApprovalRequest, UserInputAnswer, UserInputRequest } from "../conversations/requests.js";
import type { Tokens } from "../dialects/contract/accounts.js";
import type { DialectName } from "../dialects/index.js";
import type { StopRuling } from "../features/before-stop/before-stop.js";
import type { UsageReport } from "../features/usage/reports.js";
import type { RequestContext } from "../keys/turn/approvals.js";
import type { AfterToolContext, BeforeToolContext } from "../keys/turn/hooks.js";
import type { Turn } from "../keys/turn/turn.js";
import type { Logger } from "../log.js";
import type { Address } from "../rpc/transport.js";
import type { Limits, Timeouts } from "../settings/limits.js";
import type { ConversationSettings } from "../settings/settings.js";
import type { Store } from "../store/store.js";

/** Everything `Adapter.open` takes. Its conversation settings are the defaults for every key. */
export interface AdapterOptions<Context = unknown> extends Omit<ConversationSettings<Context>, "server"> {
  /** The server's program. By default CODEX_HOST_EXECUTABLE, an installed `@openai/codex`, or `codex` on PATH. */
  executable?: string;
  /** Replaces `["app-server"]`. */
  args?: readonly string[];
  /** Added to the child's environment, which the agent's commands can read but for API keys. */
  env?: Record<string, string | undefined>;
  /** Gives the child all of the host's environment, secrets included. */
  inheritEnv?: boolean;
  /** Gives every key the MCP servers, connectors, plugins, skills, rules, instructions and writable roots in the server's home. */
  inheritConfig?: boolean;
  /** A server that someone else started, in place of a child. Its turns outlive this adapter. */
  connect?: Address;
  /** Starts the server only when something needs it, and takes up no work that the store holds for others. */
  lazy?: boolean;
  /** Which kind of server it is. The default is `"codex"`. */
  dialect?: DialectName;
  /** A key's own settings, asked for before each turn and laid over the defaults. */
  conversation?(
    key: string,
  ): ConversationSettings<Context> | undefined | Promise<ConversationSettings<Context> | undefined>;
  /** Decides what the agent may do, or defers that. Without it, and when it throws, the request is declined. */
  onApproval?(request: ApprovalRequest, context: RequestContext<Context>): ApprovalReply | Promise<ApprovalReply>;
  /** Sees every action before it runs, and may decline it or change its arguments. If it throws, nothing runs. */
  // biome-ignore lint/suspicious/noConfusingVoidType: a hook that only looks has no return statement.
  beforeTool?(call: Call, context: BeforeToolContext<Context>): Ruling | void | Promise<Ruling | void>;
  /** Hears how each action that was let through has ended. */
  afterTool?(call: Call, context: AfterToolContext<Context>): unknown;
  /** Checks the agent's work as it is about to end a turn, and may send it back with a reason. If it throws, the turn fails. */
  beforeStop?(
    result: TurnResult<unknown> & { status: "completed" },
    context: BeforeToolContext<Context>,
    // biome-ignore lint/suspicious/noConfusingVoidType: a check that is content has no return statement.
  ): StopRuling | void | Promise<StopRuling | void>;
  /** Answers the agent's questions and MCP elicitations. Without it they are declined. */
  onUserInput?(request: UserInputRequest, context: RequestContext<Context>): UserInputAnswer | Promise<UserInputAnswer>;
  /** Gets the turns that no caller is waiting for: those that the server starts, an entry wakes, or another host left. */
  onTurn?(turn: Turn): unknown;
  /** Hears of every model request, at least once. If it throws, it gets the report again. */
  onUsage?(report: UsageReport<Context>): unknown;
  /** Gives new tokens when the provider refuses those of `login({ accessToken })`. The server waits ten seconds. */
  onTokenRefresh?(previous: { accountId: string | undefined }): Tokens | Promise<Tokens>;
  /** Where conversations are kept. By default in memory. */
  store?: Store;
  /** Compacts before a turn that would take the context past `threshold` (0.85) of the window. */
  compaction?: { contextWindow?: number; threshold?: number };
  limits?: Partial<Limits>;
  timeouts?: Partial<Timeouts>;
  logger?: Logger;
  /** An OpenTelemetry tracer, for a span per turn and per tool call. */
  tracer?: { startSpan(name: string): unknown };
  /** A file to append every message to, with credentials masked. The test kit can replay it. */
  transcript?: string;
  /** Notifications to keep for `raw(adapter).on` that the adapter would otherwise opt out of. */
  notifications?: readonly string[];
}
