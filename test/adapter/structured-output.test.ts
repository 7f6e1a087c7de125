import { expect, test } from "vitest";
import { z } from "zod";
import { onCodex, onFake } from "../support/open.js";
import { eventsOf } from "../support/outcomes.js";

const asJson = { type: "object", properties: { n: { type: "number" } }, required: ["n"], additionalProperties: false };

test.each([
  ["zod", z.object({ n: z.number() })],
  ["JSON Schema", asJson],
])("a %s schema is sent for one turn, and checks the answer", async (_, outputSchema) => {
  const { adapter, model } = await onCodex(['{"n":1}', '{"n":"one"}', "one", "plain"]);
  expect(await adapter.run("alpha", "go", { outputSchema })).toMatchObject({ output: { n: 1 }, text: '{"n":1}' });
  expect(model.requests[0].body.text.format.schema).toEqual(asJson);
  await expect(adapter.run("alpha", "go", { outputSchema })).rejects.toMatchObject({
    kind: "InvalidOutput",
    message: expect.stringMatching(/\bn\b.*number/),
    text: '{"n":"one"}',
  });
  await expect(eventsOf(await adapter.startTurn("alpha", "go", { outputSchema }))).rejects.toMatchObject({
    kind: "InvalidOutput",
    message: expect.stringContaining("not JSON"),
    text: "one",
  });
  expect(await adapter.run("alpha", "go")).toMatchObject({ text: "plain", output: undefined });
  expect(model.requests[3].body.text?.format).toBeUndefined();
});

test("commentary is no part of the output, which has been through the schema's transforms", async () => {
  const aside = { text: '{"n":0}', phase: "commentary" };
  const { adapter } = await onCodex([[aside, { text: ['{"n"', ":2}"], phase: "final" }, aside]]);
  const outputSchema = z.object({ n: z.number() }).transform(async ({ n }) => n * 2);
  expect((await adapter.run("alpha", "go", { outputSchema })).output).toBe(4);
});

test("an interrupted turn has no output, and its half answer is no error", async () => {
  const { start, roundTrip } = await onFake();
  const { turn, server } = await start("alpha", "go", { outputSchema: asJson });
  server.text('{"n"');
  await roundTrip();
  await turn.interrupt();
  expect(await turn.result()).toMatchObject({ status: "interrupted", text: '{"n"' });
  expect(await turn.result()).not.toHaveProperty("output");
});

test.each([
  ["is invalid", { type: "thing" }],
  ["JSON cannot express", z.object({ at: z.date() })],
])("a schema that %s is refused before the turn is sent", async (_, outputSchema) => {
  const { adapter, start } = await onFake();
  await expect(adapter.run("alpha", "bad", { outputSchema })).rejects.toMatchObject({
    kind: "InvalidArgument",
    message: expect.stringContaining("outputSchema"),
  });
  expect((await start()).server.input).toEqual(["go"]);
});
