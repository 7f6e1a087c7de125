import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { crc32, deflateSync } from "node:zlib";
import { expect, test, vi } from "vitest";
import { onCodex, onFake } from "../support/open.js";
import { effortOf } from "../support/requests.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

const imagesIn = ({ body }) => body.input.at(-1).content.filter(({ type }) => type === "input_image");
const choicesOf = (model) => model.requests.map((request) => [request.body.model, effortOf(request)]);

test("images reach the model, from a data URL and from a file", async () => {
  const path = join(scratch(), "dot.png");
  writeFileSync(path, onePixel());
  const url = `data:image/png;base64,${onePixel().toString("base64")}`;
  const { adapter, model } = await onCodex(["ok"]);
  await adapter.run("alpha", ["compare", { type: "image", url }, { type: "localImage", path }]);
  expect(model.requests[0].lastUserText).toContain("compare");
  expect(imagesIn(model.requests[0])).toMatchObject([{ image_url: url }, { image_url: url }]);
});

test("an image file that is missing is refused before the model is asked", async () => {
  const { adapter, model } = await onCodex(["ok"]);
  const refused = adapter.run("alpha", [{ type: "localImage", path: join(scratch(), "missing.png") }]);
  await expect(refused).rejects.toMatchObject({
    code: "inputRefused",
    message: expect.stringContaining("missing.png"),
  });
  expect(model.requests).toEqual([]);
});

test.each([undefined, "medium"])("a turn's model and effort last one turn, with the key's effort %s", async (own) => {
  const { adapter, model } = await onCodex(() => "ok", { reasoningEffort: own });
  const turns = [{}, { model: "other" }, { reasoningEffort: "high" }, { model: "other" }, {}, {}];
  for (const options of turns) await adapter.run("alpha", "go", options);
  expect(choicesOf(model)).toEqual(
    turns.map((turn) => [
      turn.model ?? "gpt-6.3-astra",
      turn.reasoningEffort ?? own ?? (turn.model ? undefined : "low"),
    ]),
  );
});

test.each([60, 0])("a turn's model and effort do not outlast an unload that takes %i s", async (delay) => {
  const { adapter, model } = await onCodex(() => "ok", {
    limits: { maxLoadedThreads: 1 },
    config: { thread_unload_delay_secs: delay },
  });
  await adapter.run("alpha", "go", { model: "other", reasoningEffort: "high" });
  await adapter.inbox("alpha").size();
  await adapter.run("beta", "go");
  await adapter.run("alpha", "go");
  expect(choicesOf(model).at(-1)).toEqual(["gpt-6.3-astra", "low"]);
});

test("context reaches its own turn's tools, approvals and usage reports, and never the model", async () => {
  const execute = vi.fn(() => "found");
  const onApproval = vi.fn(() => "accept");
  const onUsage = vi.fn();
  const { adapter, model } = await onCodex(({ lastToolOutput }) => (lastToolOutput ? "ok" : { toolCall: "lookup" }), {
    tools: [{ ...lookup, execute, needsApproval: true }],
    onApproval,
    onUsage,
  });
  const context = { user: "<ada>" };
  await Promise.all([adapter.run("alpha", "go", { context }), adapter.run("alpha", "go", { whenBusy: "queue" })]);
  for (const { mock } of [execute, onApproval]) {
    expect(mock.calls[0][1].context).toBe(context);
    expect(mock.calls[1][1].context).toBeUndefined();
  }
  expect(onUsage.mock.calls.map(([report]) => report.context)).toEqual([context, context, undefined, undefined]);
  expect(JSON.stringify(model.requests)).not.toContain("<ada>");
});

test.each([{ whenBusy: "wait" }, { signal: {} }, { model: "" }, { effort: "high" }, { outputSchema: "object" }])(
  "the turn options %j are refused by name",
  async (options) => {
    const { adapter } = await onFake();
    await expect(adapter.run("alpha", "go", options)).rejects.toMatchObject({
      kind: "InvalidArgument",
      message: expect.stringContaining(Object.keys(options)[0]),
    });
  },
);

function onePixel() {
  const word = (value) => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
  const chunk = (name, data) => {
    const body = Buffer.concat([Buffer.from(name), data]);
    return Buffer.concat([word(data.length), body, word(crc32(body))]);
  };
  return Buffer.concat([
    Buffer.from("\x89PNG\r\n\x1a\n", "latin1"),
    chunk("IHDR", Buffer.concat([word(1), word(1), Buffer.from([8, 2, 0, 0, 0])])),
    chunk("IDAT", deflateSync(Buffer.from([0, 255, 0, 0]))),
    chunk("IEND", Buffer.alloc(0)),
  ]);
}
