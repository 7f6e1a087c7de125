/** What the stock server shows a model that has no built-in tools. */
export const INERT = ["clock__curr_time", "exec", "read_result", "send_message_to_user_async", "wait"];

/** In code mode it shows these too, which have no file system or server to act on. */
const INERT_IN_CELLS = ["apply_patch", "list_mcp_resource_templates", "list_mcp_resources", "read_mcp_resource"];

/** The tools that a request offers beside those. */
export function toolsIn({ toolNames }) {
  return toolNames.filter((name) => ![...INERT, ...INERT_IN_CELLS].includes(name));
}

/** One of the host's tools, as the model is told of it. */
export function declared({ body }, name) {
  const all = [...(body.tools ?? []), ...body.input.flatMap((item) => item.tools ?? [])];
  return (all.find((tool) => tool.name === "host")?.tools ?? all).find((tool) => tool.name === name);
}

/** The effort that the model is asked for. The stock server changes it with an item of the history. */
export function effortOf({ body }) {
  return (body.input.findLast(({ type }) => type === "configuration_update") ?? body).reasoning?.effort;
}
