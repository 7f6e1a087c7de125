/** The tool with which the model reads a result that was too long for it. A dialect declares it beside the host's. */
export const READ_RESULT = {
  name: "read_result",
  description:
    "Reads more of a tool result that was too long to show whole. Give `offset` to read on from that character, or `search` to find a text in it.",
  inputSchema: {
    type: "object",
    properties: { callId: { type: "string" }, offset: { type: "integer" }, search: { type: "string" } },
    required: ["callId"],
  },
};
