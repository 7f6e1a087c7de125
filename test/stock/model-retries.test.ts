import { expect, test } from "vitest";
import { onCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { outage, shell } from "../support/steps.js";

test("the first retry on a WebSocket is reported, and commands do not get the variable that shows it", async () => {
  const billed = [];
  const onUsage = ({ usage, uncounted }) => void billed.push(uncounted ? "uncounted" : usage.inputTokens);
  const script = [outage, shell('echo "[$RUST_LOG]"'), "done"];
  const { adapter, model } = await onCodex(script, { onUsage, cwd: scratch() });
  await adapter.run("alpha", "go");
  expect(billed.toSorted()).toEqual([10, 10, "uncounted"]);
  expect(model.requests[2].lastToolOutput).toContain("[]");
});

test("a turn fails once the server has given up twice on a model that sends nothing it can read", async () => {
  const provider = {};
  const conversation = () => ({ config: { model_provider: "mine", "model_providers.mine": provider } });
  const refusal = { httpError: 400, body: { error: { code: 400, message: "A numeric code" } } };
  const script = ({ lastUserText }) => (lastUserText === "slow" ? [{ delayMs: 150 }, "ok"] : refusal);
  const { adapter, model } = await onCodex(script, { conversation, timeouts: { stalledMs: 1, graceMs: 50 } });
  const idling = { supports_websockets: true, stream_idle_timeout_ms: 1000 };
  Object.assign(provider, { name: "Mine", base_url: model.url, ...idling });
  expect((await adapter.run("alpha", "slow")).text).toBe("ok");
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ code: "modelStalled", retryable: true });
});
