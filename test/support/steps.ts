/** The model runs a shell command. */
export function shell(cmd, callId?) {
  return { toolCall: "exec_command", arguments: { cmd, login: false }, callId };
}

/** The model edits files. `lines` are in the server's patch format. */
export function patch(lines, callId?) {
  return shell(["apply_patch <<'EOF'", "*** Begin Patch", ...lines, "*** End Patch", "EOF"].join("\n"), callId);
}

/** The model calls a tool in a namespace, as those of sub-agents and MCP servers are. */
export function callIn(namespace, name, input) {
  const item = { type: "function_call", namespace, name, call_id: name, arguments: JSON.stringify(input) };
  return { raw: { type: "response.output_item.done", item } };
}
