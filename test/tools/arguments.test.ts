import { expect, test, vi } from "vitest";
import { z } from "zod";
import { onCodex, onFake } from "../support/open.js";
import { eventsOf } from "../support/outcomes.js";
import { call, calling, itemsOf, tool } from "./calling.js";

const user = { type: "object", properties: { user: { type: "object", properties: { id: { type: "string" } } } } };

test("bad arguments never reach execute or start an item, in zod and every spelling of both drafts", async () => {
  const drafts = ["http", "https"].flatMap((scheme) =>
    ["draft-07/schema#", "draft/2020-12/schema"].map((path) => `${scheme}://json-schema.org/${path}`),
  );
  const schemas = [
    z.object({ user: z.object({ id: z.string() }) }),
    user,
    ...drafts.map(($schema) => ({ $schema, ...user })),
  ];
  const execute = vi.fn(() => "ran");
  const tools = schemas.map((inputSchema, index) => tool(`t${index}`, execute, { inputSchema }));
  const round = (id) => tools.map(({ name }) => call(name, { user: { id } }, `${name}-${id}`));
  const { adapter, model } = await onCodex([round(7), "no", round("7a"), "yes"], { tools });

  expect(itemsOf(await eventsOf(await adapter.startTurn("alpha", "go")))).toEqual([]);
  const fault = expect.stringMatching(/^invalid arguments: user\.id: /);
  expect(Object.values(model.requests[1].toolOutputs)).toEqual(tools.map(() => fault));
  expect(execute).not.toHaveBeenCalled();
  expect(await adapter.journal("alpha")).toEqual([]);
  await adapter.run("alpha", "again");
  expect(execute).toHaveBeenCalledTimes(tools.length);
});

test.each([
  ["zod's defaults", z.object({ n: z.number().default(3) }), {}, '{"n":3}'],
  ["an async refinement", z.object({ n: z.number().refine(async () => false, "taken") }), { n: 1 }, "n: taken"],
  ["a tuple of draft 07", { properties: { t: { items: [{ type: "string" }] } } }, { t: [1] }, "t.0: must be string"],
  ["a tuple of 2020-12", { properties: { t: { prefixItems: [{ type: "string" }] } } }, { t: [1] }, "t.0: must be"],
  ["$async", { $async: true, required: ["id"] }, {}, "invalid arguments: id"],
  ["a member named like an inherited one", { required: ["constructor"] }, {}, "invalid arguments: constructor"],
  ["a member with a slash", { properties: { "a/b": { type: "string" } } }, { "a/b": 1 }, "arguments: a/b: "],
  ["unevaluatedProperties", { unevaluatedProperties: false }, { extra: 1 }, "arguments: extra: "],
  ["a pattern with a needless escape", { properties: { s: { pattern: "^a\\_b$" } } }, { s: "ab" }, "s: must match"],
])("a schema with %s is applied", async (_, inputSchema, input, output) => {
  const { start } = await onFake({ tools: [tool("echo", (args) => args, { inputSchema })] });
  const { server } = await start();
  expect((await server.callTool("echo", input)).result.contentItems[0].text).toContain(output);
});

test.each([
  [{ inputSchema: { $schema: "http://json-schema.org/draft-04/schema#" } }, "Use draft 07 or 2020-12"],
  [{ inputSchema: { type: "thing" } }, 'tool "odd" is not valid JSON Schema'],
  [{ inputSchema: z.object({ at: z.date() }) }, "cannot be sent as JSON Schema"],
  [{ execute: undefined, timeoutMs: 5 }, "need `execute`"],
  [{ execute: undefined, concurrency: 1 }, "need `execute`"],
])("a tool that cannot work as defined is refused at the start (%#)", async (more, message) => {
  await expect(onFake({ tools: [tool("odd", () => "", more)] })).rejects.toThrow(message);
});

test("an unknown tool and a throw are failed results", async () => {
  const tools = [tool("broken", () => JSON.parse("")), tool("rejects", () => Promise.reject("no luck"))];
  const { server } = await (await onFake({ tools })).start();
  for (const [name, text] of Object.entries({ other: 'unknown tool "other"', broken: "JSON", rejects: "no luck" })) {
    const { result } = await server.callTool(name, {});
    expect(result).toMatchObject({ success: false, contentItems: [{ text: expect.stringContaining(text) }] });
  }
  const { adapter } = await onCodex(calling(call("rejects")), { tools });
  expect((await adapter.run("alpha", "go")).text).toBe("no luck");
});
