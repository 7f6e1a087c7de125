// How the host's tools are declared, so that the model calls them directly and under its own call ids.
//
// Most catalogued models reach a plain tool only from the server's JavaScript cells, where a call gets an id that
// the server makes up, and a repeat cannot be told. A namespace can be kept out of cells, so for those models the
// tools go in one. Each also gets a short plain alias, for an endpoint that drops the namespace and for code mode.
// Any other model gets plain tools, which every endpoint understands.

import { isDeepStrictEqual } from "node:util";
import { AdapterError } from "../../errors.js";
import { READ_RESULT } from "../../tools/read-result.js";
import type { ThreadSettings } from "../contract/settings.js";
import { offersReader } from "../shared/host-tools.js";
import type { DynamicToolFunctionSpec, DynamicToolSpec } from "./generated/protocol.js";
import { spellOut } from "./tool-schema.js";

type Declared = ThreadSettings["tools"][number];

/** Where a thread has the host's tools. Only a revised copy of the thread can have them elsewhere. */
export type Layout = "namespace" | "plain";

/** The namespace of the host's tools. */
export const HOST = "host";

/** The built-in tools that a host's tool must not be mistaken for, unless they are turned off. */
const BUILT_IN = names(
  "exec_command write_stdin shell shell_command local_shell apply_patch view_image update_plan message_user",
  "request_user_input request_permissions web_search tool_search image_generation",
  "goals get_goal create_goal update_goal multi_agent_v1 spawn_agent send_input wait_agent resume_agent close_agent",
  "list_mcp_resources list_mcp_resource_templates read_mcp_resource",
);
/** The server accepts a plain tool with one of these names, and may then never call it. */
const HIDDEN = names(
  "list_agent_models send_message_to_user_async request_user_input_async web__run clock__curr_time",
  "apply_patch tool_search list_mcp_resources list_mcp_resource_templates read_mcp_resource",
);
/** The names that the server may never call on a model that has cells. */
const HIDDEN_BY_CELLS = names("exec wait clock collaboration");

/** Refuses the names that the server would refuse, or that the model would take for a built-in tool's. */
export function checkToolNames({ tools = [], builtinTools }: Partial<ThreadSettings>): void {
  for (const { name } of tools) {
    const clash =
      BUILT_IN.has(name) && builtinTools !== false
        ? "belongs to a built-in tool"
        : /^mcp($|__)/.test(name) && "is reserved by the server";
    if (clash)
      throw new AdapterError("InvalidArgument", `the tool name "${name}" ${clash}. Give the tool another name`);
  }
}

/** The host's tools, and ours that go with them. */
export function toolsOf(settings: ThreadSettings): Declared[] {
  return offersReader(settings) ? [...settings.tools, READ_RESULT] : settings.tools;
}

/** The `dynamicTools` of a new thread. With no layout, as for a server that names no version, they go as they are. */
export function declareTools(settings: ThreadSettings, layout: Layout | undefined): DynamicToolSpec[] {
  if (!layout) return settings.tools.map((tool) => toFunction(tool.name, tool));
  const { cellTools } = settings;
  const tools = toolsOf(settings);
  const full = tools.map((tool) => toFunction(tool.name, spellOut(tool)));
  const inside = layout === "namespace" ? full : full.filter(({ name }) => HIDDEN.has(name));
  const description = "The tools of the program that you are running in.";
  const namespace = inside.length > 0 ? [{ type: "namespace" as const, name: HOST, description, tools: inside }] : [];
  if (layout === "plain") return [...namespace, ...full];

  const taken = new Set([HOST, ...HIDDEN, ...HIDDEN_BY_CELLS]);
  const offered = cellTools ?? tools.map(({ name }) => name);
  // In a cell `get-user` is `get_user`, and must not answer for a tool that has that very name.
  const isOwn = (name: string): boolean => {
    const identifier = name.replaceAll("-", "_");
    const rival = (other: Declared): boolean => other.name !== name && other.name.replaceAll("-", "_") === identifier;
    return !taken.has(identifier) && (!cellTools || name === identifier || !tools.some(rival));
  };
  const aliases = offered.filter(isOwn).map((name) => ({
    ...toFunction(name, {
      description: cellTools
        ? `Takes the arguments of ${HOST}.${name}. Its value is \`structuredContent\`; check \`isError\` first.`
        : `Do not use. Call ${HOST}.${name} directly.`,
      inputSchema: { type: "object" },
    }),
    ...(cellTools && { outputSchema: {} }),
  }));
  return [...namespace, ...aliases];
}

/** The namespaces that must be kept out of cells. Plain tools share theirs with the shell, which moves with them. */
export function directNamespaces({ tools }: ThreadSettings, layout: Layout): string[] {
  if (layout === "namespace") return [HOST];
  return tools.length > 0 ? [HOST, "functions"] : [];
}

/**
 * Whether cells have a use for any plain tool. If not, the server need not describe those to the model: our aliases,
 * which would double the list of tools, and built-ins that have nothing to act on. A direct call still finds an alias.
 */
export function cellsNeedPlainTools({ tools, builtinTools, cellTools }: ThreadSettings, layout: Layout): boolean {
  return builtinTools !== false || cellTools !== undefined || (layout === "plain" && tools.length > 0);
}

/** Whether a thread that was made with these `dynamicTools` has a tool. */
export function declares(dynamicTools: Record<string, unknown>[], tool: Declared): boolean {
  const all = dynamicTools.flatMap((each) => (each.name === HOST && Array.isArray(each.tools) ? each.tools : each));
  return all.some(
    ({ name, description, inputSchema }) =>
      name === tool.name &&
      [tool, spellOut(tool)].some(
        (form) => form.description === description && isDeepStrictEqual(form.inputSchema, inputSchema),
      ),
  );
}

function toFunction(name: string, { description, inputSchema }: Omit<Declared, "name">) {
  return { type: "function" as const, name, description, inputSchema } as {
    type: "function";
  } & DynamicToolFunctionSpec;
}

function names(...lists: string[]): Set<string> {
  return new Set(lists.flatMap((list) => list.split(" ")));
}
