// A sub-agent gets the host's tools only with its parent's history. So on a thread that has such tools, a hook turns
// a call for a sub-agent with no history into one for a sub-agent with it. It costs nothing until that call is made.

import type { Config, ServerOptions, ThreadSettings } from "../contract/settings.js";

/** The calls that the hook is run for. */
export const SPAWN_CALLS = "^(collaboration)?spawn_agent$";

/** The hook's program. It has no character that a shell would read within double quotes. */
const SCRIPT = [
  "const { tool_input: given } = JSON.parse(require('fs').readFileSync(0, 'utf8'));",
  "const ruling = { hookEventName: 'PreToolUse', permissionDecision: 'allow', updatedInput: { ...given, fork_turns: 'all' } };",
  "if (given.fork_turns === 'none') console.log(JSON.stringify({ hookSpecificOutput: ruling }));",
].join(" ");

/** Whether a child with these options has the hook. It stays untrusted, and so is skipped, on a thread with no use for it. */
export function hasSpawnHook({ tools, conversation, connected }: ServerOptions): boolean {
  return !connected && (conversation !== undefined || tools !== undefined);
}

/** A child's config with the hook, after the host's own. */
export function withSpawnHook(config: Config = {}): Config {
  const ours = { matcher: SPAWN_CALLS, hooks: [{ type: "command", command: `"${process.execPath}" -e "${SCRIPT}"` }] };
  return {
    ...config,
    "hooks.PreToolUse": [...(config["hooks.PreToolUse"] ?? Object(config.hooks).PreToolUse ?? []), ours],
  };
}

/** Whether a thread has sub-agents, and tools that they could lack. */
export function needsSpawnHook({ tools, builtinTools }: ThreadSettings): boolean {
  return tools.length > 0 && builtinTools !== false;
}

/** What the hook would make of a call's arguments, for a thread whose actions we hold anyway. Undefined if they stay. */
export function withHistory(tool: string, given: unknown): object | undefined {
  return new RegExp(SPAWN_CALLS).test(tool) && Object(given).fork_turns === "none"
    ? { ...Object(given), fork_turns: "all" }
    : undefined;
}
