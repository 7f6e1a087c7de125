// Our hooks, as they are defined on the child's command line. There they stay untrusted, and so are skipped, until a
// thread that needs them trusts them in its own config.

import type { Config, ServerOptions } from "../contract/settings.js";

/** The MCP server that the hooks call. */
export const HOOK_SERVER = "codex_host_hooks";

/** The tool that they call on it. */
export const HOOK_TOOL = "hook";

/** Longer than any person takes, and within what a timer can count. */
export const HOOK_SECONDS = 2_000_000;

const TURN_FIELDS = ["hook_event_name", "session_id", "turn_id"];
const TOOL_FIELDS = [...TURN_FIELDS, "tool_name", "tool_input", "tool_use_id", "cwd"];

/** What the server tells a hook of ours at each moment. */
export const FIELDS = { PreToolUse: TOOL_FIELDS, PostToolUse: [...TOOL_FIELDS, "tool_response"], Stop: TURN_FIELDS };

/** The moments at which the server can call a hook of ours. */
export type HookEvent = keyof typeof FIELDS;

/** The events for which a child with these options has hooks of ours. */
export function hookEvents(options: Pick<ServerOptions, "holdsActions" | "isolates" | "checksStops">): HookEvent[] {
  return [
    ...(options.holdsActions || options.isolates ? (["PreToolUse", "PostToolUse"] as const) : []),
    ...(options.checksStops ? (["Stop"] as const) : []),
  ];
}

/** Our hooks, after any that the host's own config has for the same events, whose places and trust stay. */
export function hookDefinitions(events: HookEvent[], config: Config = {}): Config {
  const definitions = events.map((event) => {
    const input = Object.fromEntries(FIELDS[event].map((field) => [field, `\${${field}}`]));
    // An action that has run must not be reported as blocked. A stop that went unchecked fails its turn afterwards.
    const strict = event === "PreToolUse" && { onFailure: "block" };
    const ours = {
      hooks: [{ type: "mcp_tool", server: HOOK_SERVER, tool: HOOK_TOOL, timeout: HOOK_SECONDS, input, ...strict }],
    };
    return [`hooks.${event}`, [...(config[`hooks.${event}`] ?? Object(config.hooks)[event] ?? []), ours]];
  });
  return Object.fromEntries(definitions);
}
