import { expect, test } from "vitest";
import { signatureOf } from "../../src/tools/code-mode/signatures.js";

test.each([
  [
    { type: "object", properties: { a: { type: "integer" }, "b-c": { enum: ["x", 1] } }, required: ["a"] },
    '{ a: number; "b-c"?: "x" | 1 }',
  ],
  [{ type: "array", items: { type: ["string", "null"] } }, "Array<string | null>"],
  [{ type: "array", prefixItems: [{ const: true }, {}] }, "[true, unknown]"],
  [
    { type: "object", additionalProperties: { anyOf: [{ type: "number" }, { type: "boolean" }] } },
    "Record<string, number | boolean>",
  ],
  [{ $ref: "#/$defs/node", $defs: { node: { properties: { next: { $ref: "#/$defs/node" } } } } }, "{ next?: unknown }"],
  [{ properties: { id: { type: "string", description: "ends */ here" } } }, "{ /** ends *\\/ here */ id?: string }"],
])("the schema %j reads as %s", (schema, type) => {
  expect(signatureOf("my-tool", "", schema)).toBe(`"my-tool"(input: ${type}): Promise<any>;`);
});
