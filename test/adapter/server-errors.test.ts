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

const refused = (httpError, error = {}) => ({ httpError, body: { error: { message: "no", ...error } } });
const ended = (type, response) => [{ raw: { type, response } }, { cut: true }];
const failed = (code, message) => ended("response.failed", { error: { code, message } });
const incomplete = (reason) => ended("response.incomplete", { incomplete_details: { reason } });
const FULL = "This model's maximum context length is 4096 tokens.";

/** What a provider does, and the code and `retryable` that it is filed under. */
const FAILURES = [
  [{ cut: true }, "responseStreamDisconnected", true],
  [failed("server_error", "The server had an error"), "responseStreamDisconnected", true],
  [refused(429, { code: "rate_limit_exceeded" }), "rateLimitExceeded", true],
  [failed("rate_limit_exceeded", "Please try again in 20ms"), "rateLimitExceeded", true],
  [refused(429, { code: "flex_unavailable" }), "flexUnavailable", true],
  [refused(429, { code: "insufficient_quota" }), "insufficientQuota", false],
  [failed("insufficient_quota", "no"), "insufficientQuota", false],
  [refused(402, { message: "Insufficient credits" }), "insufficientQuota", false],
  [refused(400, { message: "Your credit balance is too low to access the API" }), "insufficientQuota", false],
  [refused(400, { code: "context_length_exceeded" }), "contextWindowExceeded", false],
  [refused(400, { code: 400, message: FULL }), "contextWindowExceeded", false],
  [refused(400, { message: "prompt is too long: 210000 tokens > 200000 maximum" }), "contextWindowExceeded", false],
  [refused(500, { message: "no" }), "internalServerError", true],
  [failed("400", FULL), "contextWindowExceeded", false],
  [refused(400, { message: "Unknown parameter" }), "badRequest", false],
  [refused(413), "badRequest", false],
  [refused(422), "badRequest", false],
  [refused(403), "forbidden", false],
  [refused(404, { code: "model_not_found" }), "modelNotFound", false],
  [refused(404), "httpConnectionFailed", false],
  [refused(502), "httpConnectionFailed", true],
  [refused(503), "serverOverloaded", true],
  [refused(529), "serverOverloaded", true],
  [refused(400, { code: "content_filter" }), "contentFiltered", false],
  [incomplete("content_filter"), "contentFiltered", false],
  [incomplete("max_output_tokens"), "outputLimitExceeded", false],
];

test("what providers send is filed under a code that says what to do", async () => {
  // Another provider's server, which gives up after one retry and not after half a minute.
  const script = ({ lastUserText }) => FAILURES[Number(lastUserText)][0];
  const { adapter } = await onCodex(script, { builtinTools: false }, { stock: false });
  const filed = FAILURES.map(async ([reply], index) => {
    const { code, retryable } = await adapter.run(`key-${index}`, `${index}`).catch((error) => error);
    return [reply, code, retryable];
  });
  expect(await Promise.all(filed)).toEqual(FAILURES);
});

test("a stream that drops is retryable on the stock server too", async () => {
  const { adapter } = await onCodex(() => ({ cut: true }));
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({
    code: "responseStreamDisconnected",
    retryable: true,
  });
});
