/** The model runs a shell command. */
export function shell(cmd, callId?) {
  return { toolCall: "exec_command", arguments: { cmd, login: false }, callId };
}

/** The model edits files. `lines` are in the server's patch format. */
export function patch(lines, callId?) {
  return { patch: lines.join("\n"), callId };
}

/** The model starts a sub-agent, whose `lastUserText` is then `message`. */
export function spawn(message, name = "helper") {
  return { toolCall: "spawn_agent", arguments: { message, task_name: name }, callId: "spawn" };
}

/** The provider is down, and says that it may be asked again at once. */
export const outage = { httpError: 500, headers: { "retry-after": "0" } };
