import { expect, test } from "vitest";
import { onCodex, onFake } from "../support/open.js";
import { outage } from "../support/steps.js";
import { lookup } from "../support/tools.js";

const limitReached = { httpError: 429, body: { error: { type: "usage_limit_reached" } } };
const tooLong = {
  raw: { type: "response.failed", response: { error: { code: "context_length_exceeded", message: "too long" } } },
};

test.each([
  ["unauthorized", { httpError: 401 }, "codex login"],
  ["usageLimitExceeded", limitReached, "limit to reset"],
  ["contextWindowExceeded", [tooLong, { cut: true }], "Compact"],
])("%s is a code with its remedy, and the key goes on", async (code, reply, remedy) => {
  let failing = true;
  const { adapter } = await onCodex(() => (failing ? reply : "back"));
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({
    kind: "Server",
    code,
    retryable: false,
    message: expect.stringContaining(remedy),
  });
  failing = false;
  expect((await adapter.run("alpha", "again")).text).toBe("back");
});

test("a provider's outage is retryable, unless a tool of the turn has started", async () => {
  const { adapter } = await onCodex(
    ({ lastUserText, lastToolOutput }) =>
      lastUserText === "work" && !lastToolOutput ? { toolCall: "lookup" } : outage,
    { tools: [{ ...lookup, execute: () => "found" }] },
  );
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ kind: "Server", retryable: true });
  await expect(adapter.run("beta", "work")).rejects.toMatchObject({ kind: "Server", retryable: false });
});

test.each([
  ["projectSpendLimitExceeded", "projectSpendLimitExceeded", /spending limit/],
  [{ responseStreamDisconnected: { httpStatusCode: 401 } }, "unauthorized", /codex login/],
  [{ futureFault: {} }, "futureFault", /^no$/],
])("the fault %j has the code %s", async (codexErrorInfo, code, message) => {
  const { turn, server } = await (await onFake()).start();
  server.complete("failed", { error: { message: "no", codexErrorInfo } });
  await expect(turn.result()).rejects.toMatchObject({
    code,
    retryable: false,
    message: expect.stringMatching(message),
  });
});
