import { expect, test } from "vitest";
import { z } from "zod";
import { onCodex } from "../support/open.js";

const tree = z.object({
  name: z.string().optional(),
  get children() {
    return z.array(tree);
  },
});
const shape = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("dot"), note: z.string().nullable() }),
  z.object({ kind: z.literal("line"), note: z.string().optional() }),
]);
const nested = { anyOf: [{ type: "number" }, { type: "array", items: { $ref: "#" } }] };

/** The name of a case, a schema, what a model that is held to its strict form says, and what the caller gets. */
const CASES = [
  ["an optional member", z.object({ a: z.string().optional() }), { a: null }, {}],
  ["a member that may be null", z.object({ a: z.string().nullish() }), { a: null }, { a: null }],
  ["a default", z.object({ a: z.number().default(3) }), { a: null }, { a: 3 }],
  ["an array at the root", z.array(z.object({ a: z.url().optional() })), { value: [{ a: null }] }, [{}]],
  ["a string at the root", z.enum(["yes", "no"]), { value: "no" }, "no"],
  ["a union's one case", shape, { value: { kind: "dot", note: null } }, { kind: "dot", note: null }],
  ["a union's other case", shape, { value: { kind: "line", note: null } }, { kind: "line" }],
  ["a tuple", z.object({ at: z.tuple([z.number(), z.string()]) }), { at: [1, "a"] }, { at: [1, "a"] }],
  ["a record of known keys", z.record(z.enum(["a", "b"]), z.number()), { a: 1, b: 2 }, { a: 1, b: 2 }],
  [
    "an intersection",
    z.object({ a: z.number() }).and(z.object({ b: z.number().optional() })),
    { a: 1, b: null },
    { a: 1 },
  ],
  [
    "recursion",
    tree,
    { name: "a", children: [{ name: null, children: [] }] },
    { name: "a", children: [{ children: [] }] },
  ],
  ["recursion at a root that is wrapped", nested, { value: [1, [2]] }, [1, [2]]],
  [
    "plain JSON Schema",
    {
      type: "object",
      properties: { a: { $ref: "#/definitions/a", description: "A" }, b: { type: "integer", default: 7 } },
      definitions: { a: { properties: { c: { enum: ["x"] } } } },
    },
    { a: { c: null }, b: null },
    { a: {}, b: 7 },
  ],
];

test("a schema is rewritten for strict mode, and its answer is mapped back", async () => {
  const { adapter } = await onCodex(({ lastUserText }) => lastUserText);
  for (const [name, outputSchema, said, expected] of CASES) {
    const { output, text } = await adapter.run("alpha", JSON.stringify(said), { outputSchema });
    expect(output, name).toEqual(expected);
    if (name !== "a default") expect(JSON.parse(text), name).toEqual(expected);
  }
});

test.each([
  [z.object({ user: z.object({ tags: z.record(z.string(), z.number()) }) }), "`user.tags` is a record"],
  [z.object({ items: z.array(z.unknown()) }), "`items[]` may be anything"],
  [{ type: "object", properties: { a: { type: "string", not: { const: "x" } } } }, "`a` uses `not`"],
  [{ type: "object" }, "the root is a record"],
])("what strict mode cannot say is refused by its member, before anything is sent (%#)", async (outputSchema, why) => {
  const { adapter, model } = await onCodex([]);
  await expect(adapter.run("alpha", "go", { outputSchema })).rejects.toMatchObject({
    kind: "InvalidArgument",
    message: expect.stringContaining(why),
  });
  expect([model.requests, await adapter.conversations()]).toEqual([[], []]);
});

const values = (count, prefix = "v") => Array.from({ length: count }, (_, index) => `${prefix}${index}`);
const deep = (levels) => (levels === 0 ? z.string() : z.object({ a: deep(levels - 1) }));
const wide = (names) => z.object(Object.fromEntries(names.map((name) => [name, z.string()])));

test("what is past the API's limits is described to the model, and checked here", async () => {
  const { adapter, model } = await onCodex(({ lastUserText }) => lastUserText);
  const long = "x".repeat(60);
  /** A member's schema, the keyword that the API would refuse, an answer that fits and one that does not. */
  const cases = [
    [z.string().regex(/^(?!-)[\w-]+$/), "pattern", "a-b", "-b"],
    [{ type: "string", pattern: "^(a|b)\\1$" }, "pattern", "aa", "ab"],
    [z.enum(values(1001)), "enum", "v1000", "v1001"],
    [z.enum(values(251, long)), "enum", `${long}0`, long],
    [z.enum(values(3, "x".repeat(41_000))), "enum", `${"x".repeat(41_000)}0`, "x"],
    [z.enum(['5" nail', "screw"]), "enum", "screw", "nail"],
    [z.literal("a\nb"), "const", "a\nb", "a"],
  ];
  for (const [index, [member, keyword, good, bad]] of cases.entries()) {
    const outputSchema = member.parse
      ? z.object({ a: member, b: z.enum(["x"]) })
      : { type: "object", properties: { a: member, b: { enum: ["x"] } }, required: ["a", "b"] };
    const run = (a) => adapter.run(`key-${index}`, JSON.stringify({ a, b: "x" }), { outputSchema });
    expect((await run(good)).output.a).toBe(good);
    const { a, b } = model.requests.at(-1).body.text.format.schema.properties;
    expect([keyword in a, a.description?.startsWith(`${keyword}: `), b.enum]).toEqual([false, true, ["x"]]);
    await expect(run(bad)).rejects.toMatchObject({ kind: "InvalidOutput" });
  }
});

test("a schema that is too deep or too wide for the API is refused before the turn", async () => {
  const { adapter, model } = await onCodex(["{}"]);
  for (const [outputSchema, why] of [
    [deep(11), "10 levels"],
    [z.array(deep(10)), "10 levels"],
    [wide(values(5001)), "5000"],
    [wide(values(130, "x".repeat(1000))), "120000"],
  ]) {
    const refusal = { kind: "InvalidArgument", message: expect.stringContaining(why) };
    await expect(adapter.run("alpha", "go", { outputSchema })).rejects.toMatchObject(refusal);
  }
  expect(model.requests).toEqual([]);
  await expect(adapter.run("alpha", "go", { outputSchema: deep(10) })).rejects.toMatchObject({ kind: "InvalidOutput" });
});
