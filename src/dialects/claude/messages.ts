// The parts of the agent's wire, and of its session files, that we use.

/** One block of a message, as in Anthropic's Messages API. */
export interface Block {
  type: string;
  text?: string;
  thinking?: string;
  source?: { type: "base64"; media_type: string; data: string };
  /** The next three members are those of a `tool_use`. */
  id?: string;
  name?: string;
  input?: Record<string, unknown>;
  /** The next three members are those of a `tool_result`. */
  tool_use_id?: string;
  content?: string | Block[];
  is_error?: boolean;
}

/** The provider's counts. `input_tokens` leaves out what was read from the cache or written to it. */
export interface Tokens {
  input_tokens?: number | null;
  output_tokens?: number | null;
  cache_read_input_tokens?: number | null;
  cache_creation_input_tokens?: number | null;
}

/** What the model or the user said. */
export interface ApiMessage {
  id?: string;
  role?: string;
  model?: string;
  content: string | Block[];
  usage?: Tokens;
}

/** An event of the provider's stream, which the agent passes on. */
export interface StreamEvent {
  type: string;
  index?: number;
  message?: ApiMessage;
  content_block?: Block;
  delta?: { text?: string; thinking?: string };
  usage?: Tokens;
}

/** What one model has spent since the last result. */
export type ModelUsage = Record<
  "inputTokens" | "outputTokens" | "cacheReadInputTokens" | "cacheCreationInputTokens" | "contextWindow",
  number
>;

/** The end of one run of the agent. A turn has several if input came too late for the run before. */
export interface Result {
  type: "result";
  is_error: boolean;
  result?: string;
  errors?: string[];
  stop_reason?: string | null;
  terminal_reason?: string;
  api_error_status?: number | null;
  model_usage_since_last_result?: Record<string, ModelUsage>;
}

/** What the agent says about its work. Other types come too, and are passed over. */
export type Message =
  | Result
  | { type: "stream_event"; event: StreamEvent }
  | { type: "assistant"; message: ApiMessage; uuid: string; error?: string }
  | { type: "user"; message: ApiMessage }
  | { type: "command_lifecycle"; command_uuid: string; state: string }
  | { type: "system"; subtype: "status"; status: string | null; compact_result?: string; compact_error?: string }
  | { type: "system"; subtype: "api_retry"; error: string; error_status: number | null }
  | { type: "system"; subtype: "compact_boundary"; compact_metadata: { post_tokens?: number } };

/** What a hook is told. */
export interface HookInput {
  hook_event_name: string;
  cwd?: string;
  tool_name: string;
  tool_use_id: string;
  tool_input: Record<string, unknown>;
  tool_response?: { stdout?: string; stderr?: string; file?: { content?: string } };
  error?: string;
  is_interrupt?: boolean;
}

/** A JSON-RPC message to the MCP server that holds the host's tools. */
export interface McpMessage {
  id?: number | string;
  method: string;
  params?: {
    protocolVersion?: string;
    requestId?: number | string;
    name?: string;
    arguments?: unknown;
    _meta?: Record<string, unknown>;
  };
}

/** What the agent asks of us. */
export type ControlRequest =
  | { subtype: "mcp_message"; message: McpMessage }
  | { subtype: "hook_callback"; input: HookInput }
  | { subtype: "can_use_tool"; tool_use_id: string; input: unknown; mcp_server?: { source: string } };

/** A message's blocks. */
export function blocksOf(content: string | Block[] | undefined): Block[] {
  return typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);
}

/** The text in a message or in a tool's result. */
export function textOf(content: string | Block[] | undefined): string {
  return blocksOf(content)
    .flatMap(({ text }) => text ?? [])
    .join("\n");
}
