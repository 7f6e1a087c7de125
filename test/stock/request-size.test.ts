import { expect, test } from "vitest";
import { onCodex } from "../support/open.js";

const tools = Array.from({ length: 60 }, (_, index) => ({
  name: `lookup_order_${index}`,
  description: `Looks up an order of kind ${index} by its number, and gives its status, lines and delivery date.`,
  inputSchema: {
    type: "object",
    properties: {
      order: { type: "string", description: "The order's number" },
      lines: { type: "boolean", description: "Whether to include its lines" },
    },
    required: ["order"],
  },
}));

/** What the model reads of a request, without the ids and times that the server adds for itself. */
function promptOf({ body }) {
  return body.input.map(({ id, internal_chat_message_metadata_passthrough, ...item }) => JSON.stringify(item));
}

test("60 tools add at most 1.25 times their own JSON to a request", async () => {
  const { adapter, model } = await onCodex(() => "Hi", {
    conversation: (key) => ({ tools: key === "with" ? tools : [] }),
  });
  for (const key of ["without", "with"]) await adapter.run(key, "go");
  const [without, withTools] = model.requests.map((request) => promptOf(request).join("").length);
  expect((withTools - without) / JSON.stringify(tools).length).toSatisfy((ratio) => ratio > 1 && ratio <= 1.25);
});

test("a request begins as the one before it did, and as another key's does, so that the provider's cache hits", async () => {
  const conversation = (key) => ({ tools: key === "alpha" ? tools : tools.toReversed() });
  const { adapter, model } = await onCodex(() => "Hi", { conversation });
  await adapter.run("alpha", "one");
  await adapter.run("alpha", "two");
  await adapter.restart();
  await adapter.run("alpha", "three");
  await adapter.run("beta", "other");
  const [first, second, third, other] = model.requests.map(promptOf);
  expect(second.slice(0, first.length)).toEqual(first);
  expect(third.slice(0, second.length)).toEqual(second);
  expect(other.slice(0, -1)).toEqual(first.slice(0, -1));
});
