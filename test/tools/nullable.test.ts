import { expect, test } from "vitest";
import { onCodex } from "../support/open.js";
import { call, calling, tool } from "./calling.js";

const schema = {
  type: "object",
  $defs: { name: { type: "string" } },
  properties: {
    union: { nullable: true, anyOf: [{ type: "string" }, { type: "boolean" }] },
    referred: { nullable: true, allOf: [{ $ref: "#/$defs/name" }] },
    listed: { nullable: true, type: "string", enum: ["a"] },
    list: { type: "array", items: { nullable: true, $ref: "#/$defs/name" } },
    never: { nullable: false, enum: ["a"] },
    nullable: { type: "boolean" },
  },
  required: ["union", "referred", "listed", "list"],
};
const nulls = { union: null, referred: null, listed: null, list: [null, "a"] };

test("OpenAPI's nullable lets null into a tool's arguments, with or without type, and nothing else", async () => {
  const faults = { union: 1, referred: 1, listed: "b", never: null, nullable: null };
  const bad = Object.entries(faults).map(([name, value]) => call("echo", { ...nulls, [name]: value }, name));
  const { adapter, model } = await onCodex(calling(call("echo", nulls, "good"), ...bad), {
    tools: [tool("echo", (args) => args, { inputSchema: schema })],
  });
  await adapter.run("alpha", "go");
  const { good, ...refused } = model.requests[1].toolOutputs;
  expect(JSON.parse(good)).toEqual(nulls);
  for (const name of Object.keys(faults)) expect(refused[name]).toContain(`invalid arguments: ${name}`);
  expect(JSON.stringify(model.requests[0].body)).toContain("referred: nullable true");
});

test("and into an answer", async () => {
  const { adapter } = await onCodex([JSON.stringify({ ...nulls, never: null, nullable: null })]);
  expect((await adapter.run("alpha", "go", { outputSchema: schema })).output).toEqual(nulls);
});
