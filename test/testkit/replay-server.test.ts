import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Adapter } from "../../src/index.js";
import { replayServer } from "../../src/testkit/index.js";
import { onCodex, open } from "../support/open.js";
import { eventsOf, failureOf } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

const tools = [{ ...lookup, execute: ({ id }) => `record ${id}` }];

async function replaying(path) {
  const server = await replayServer(path);
  onTestFinished(() => server.close());
  return { server, adapter: await open({ ...server.options, tools }) };
}

test("a transcript of the real binary replays to the same events, through a tool call, an inbox and a crash", async () => {
  async function host(adapter, crash) {
    await adapter.inbox("alpha").add("a note");
    const first = await eventsOf(await adapter.startTurn("alpha", "one"));
    const [{ kind }] = await Promise.all([failureOf(adapter.run("alpha", "two")), crash?.()]);
    return { first, kind, last: await adapter.run("alpha", "three"), waiting: await adapter.inbox("alpha").size() };
  }
  const transcript = join(scratch(), "wire.ndjson");
  const { adapter, model } = await onCodex(
    [{ toolCall: "lookup", arguments: { id: "7" } }, { text: ["Fo", "und"] }, { stall: true }, "Back"],
    { tools, transcript },
  );
  const crash = () =>
    model
      .nextRequest(({ lastUserText }) => lastUserText === "two")
      .then(() => process.kill(adapter.stats().pid, "SIGKILL"));
  const recorded = await host(adapter, crash);
  await adapter.close();

  const replay = await replaying(transcript);
  expect(await host(replay.adapter)).toEqual(recorded);
  expect(recorded).toMatchObject({ kind: "Unavailable", last: { text: "Back" }, waiting: 0 });
  await replay.server.finished;
  await expect(replay.adapter.run("alpha", "four")).rejects.toThrow("the transcript has no more turn/start");
});

test("a transcript is private, and masks credentials where they are set and where they are quoted", async () => {
  const transcript = join(scratch(), "wire.ndjson");
  const conversation = () => ({
    provider: { baseUrl: model.url, apiKey: "HIDDEN-key" },
    config: { "model_providers.other": { name: "other", http_headers: { "X-Team": "HIDDEN-header" } } },
  });
  const quoting = ({ headers }) => ({
    httpError: 400,
    body: { error: { message: `bad ${headers.authorization.slice(7)}` } },
  });
  const { adapter, model } = await onCodex(quoting, { transcript, conversation, env: { MY_TOKEN: "HIDDEN-env" } });
  await failureOf(adapter.run("alpha", "HIDDEN-env, sk-HIDDEN0123456789abcdef and https://me:HIDDEN@example.invalid"));
  const text = readFileSync(transcript, "utf8");
  expect(text).toContain("bad [masked]");
  expect(text).not.toContain("HIDDEN");
  expect(statSync(transcript).mode & 0o777).toBe(0o600);
});

test("a transcript that cannot be written, or read, is a clear error", async () => {
  const folder = scratch();
  await expect(Adapter.open({ transcript: join(folder, "missing", "wire") })).rejects.toThrow(
    "`transcript` file cannot be written",
  );
  for (const [content, message] of [
    ['{"transcript":2}\n', "Upgrade codex-host"],
    ['{"transcript":1}\nhello\n', "line 2"],
    ["", "holds no message"],
  ]) {
    writeFileSync(join(folder, "wire"), content);
    await expect(replayServer(join(folder, "wire"))).rejects.toThrow(message);
  }
});
