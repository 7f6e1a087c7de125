/** A tool without `execute`, so that its calls reach the host as events. */
export const lookup = {
  name: "lookup",
  description: "Looks up a record",
  inputSchema: { type: "object", properties: { id: { type: "string" } } },
};
