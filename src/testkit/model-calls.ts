// How the scripted model uses a tool: in the way that a real model would, given what the request offers.

import { type InputItem, isCellTool, type OfferedTool } from "./model-request.js";

/** A step that uses a tool. */
export type CallStep =
  /**
   * A tool call: direct where the tool is on offer, and else from one of the server's cells. `namespace` chooses
   * among tools of one name. String `arguments` are sent as they are, so they can be invalid JSON.
   */
  | { toolCall: string; arguments?: unknown; callId?: string; namespace?: string }
  /** JavaScript for the server's own `exec`, in which `text(value)` gives output. It needs a model that has cells. */
  | { cell: string; callId?: string }
  /** An edit in the server's patch format, with or without its `*** Begin Patch` and `*** End Patch` lines. */
  | { patch: string; callId?: string };

/** The item with which the model makes this call. */
export function callItem(step: CallStep, offered: OfferedTool[], defaultId: string): InputItem {
  const { callId = defaultId } = step;
  const hasCells = offered.some(isCellTool);
  const custom = (name: string, input: string): InputItem => ({
    type: "custom_tool_call",
    call_id: callId,
    name,
    input,
  });
  if ("cell" in step) {
    if (hasCells) return custom("exec", step.cell);
    throw new TypeError("this model has no cells; use { toolCall }, or the stock server's default model");
  }
  if ("patch" in step) {
    const lines = step.patch.trimEnd();
    const patch = lines.startsWith("*** Begin Patch") ? lines : `*** Begin Patch\n${lines}\n*** End Patch`;
    if (offered.some(({ name, type }) => name === "apply_patch" && type === "custom"))
      return custom("apply_patch", patch);
    if (hasCells) return custom("exec", cellCalling("apply_patch", JSON.stringify(patch)));
    const cmd = `apply_patch <<'END_OF_PATCH'\n${patch}\nEND_OF_PATCH`;
    return callItem({ toolCall: "exec_command", arguments: { cmd, login: false } }, offered, callId);
  }
  const { toolCall: name, arguments: given = {}, namespace: wanted } = step;
  const input = typeof given === "string" ? given : JSON.stringify(given);
  const direct = offered.filter(
    (tool) => tool.type === "function" && tool.name === name && (wanted === undefined || tool.namespace === wanted),
  );
  if (direct.length === 0 && hasCells) return custom("exec", cellCalling(wanted ? `${wanted}__${name}` : name, input));
  // The host's own tool goes before one of the server's with the same name.
  const namespace = wanted ?? (direct.find((tool) => tool.namespace === "host") ?? direct[0])?.namespace;
  return { type: "function_call", call_id: callId, name, namespace, arguments: input };
}

/** A cell that calls one tool. There a name is an identifier, with any namespace before it. */
function cellCalling(name: string, json: string): string {
  const identifier = JSON.stringify(name.replace(/\W/g, "_"));
  return [
    `const name = ${identifier} in tools ? ${identifier} : ALL_TOOLS.find((each) => each.name.endsWith("__" + ${identifier}))?.name;`,
    `if (!name) throw new Error("unsupported call: " + ${identifier});`,
    `text(await tools[name](JSON.parse(${JSON.stringify(json)})));`,
  ].join("\n");
}
