import { expect, test, vi } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex } from "../support/open.js";
import { lookup } from "../support/tools.js";

const PNG =
  "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

test("a background result with an image reaches the model once, though a compaction opens its turn", async () => {
  const job = gate();
  const script = ({ isCompaction, lastUserText, lastToolOutput }) => {
    if (isCompaction) return { compaction: "The summary" };
    if (lastUserText !== "start") return "Done";
    return lastToolOutput === undefined ? { toolCall: "lookup" } : ["Started", { usage: { inputTokens: 300_000 } }];
  };
  const tools = [{ ...lookup, background: true, execute: () => job.opened }];
  const { adapter, model } = await onCodex(script, { tools });
  await adapter.run("alpha", "start");
  job.open({ type: "image", url: PNG });
  await vi.waitUntil(() => adapter.inbox("alpha").size(), 30_000);
  const images = () => JSON.stringify(model.requests.at(-1).body.input).match(/input_image/g);
  await adapter.run("alpha", "next");
  expect(model.requests.some(({ isCompaction }) => isCompaction)).toBe(true);
  expect(images()).toHaveLength(1);
  await adapter.run("alpha", "last");
  expect(images()).toHaveLength(1);
});
