import { expect, test } from "vitest";
import { onFake, open } from "../support/open.js";
import { nextEvent } from "../support/outcomes.js";
import { program } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

test("messages are compact JSON, one per line, with no jsonrpc member", async () => {
  const echo = `process.stdin.once("data", () => console.log('{"id":0,"result":{}}')).pipe(process.stderr)`;
  const adapter = await open(program(echo));
  await adapter.close();
  const lines = adapter.diagnostics().split("\n");
  expect(lines.pop()).toBe("");
  const messages = lines.map((line) => JSON.parse(line));
  expect(messages.map((message) => message.method)).toEqual(["initialize", "initialized"]);
  expect(messages.map((message) => JSON.stringify(message))).toEqual(lines);
  expect(messages[0]).not.toHaveProperty("jsonrpc");
});

test("request ids are integers from 0, and the handshake happens once", async () => {
  const { fake, start } = await onFake();
  await start("alpha");
  await start("beta");
  expect(fake.received.map(({ id, method }) => [id, method])).toEqual([
    [0, "initialize"],
    [undefined, "initialized"],
    [1, "thread/start"],
    [2, "turn/start"],
    [3, "thread/start"],
    [4, "turn/start"],
  ]);
  expect(fake.paramsOf("initialize")[0].capabilities.experimentalApi).toBe(true);
});

test('the server\'s ids 41 and "41" are two requests, each answered under its own', async () => {
  const { start } = await onFake({ tools: [lookup] });
  const { turn, server } = await start();
  const events = turn[Symbol.asyncIterator]();
  const number = server.callTool("lookup", {}, { callId: "number", requestId: 41 });
  const string = server.callTool("lookup", {}, { callId: "string", requestId: "41" });
  await nextEvent(events, "toolCall");
  await nextEvent(events, "toolCall");
  await turn.respond("string", { success: false, output: "s" });
  await turn.respond("number", { success: true, output: "n" });
  expect(await number).toEqual({ id: 41, result: { success: true, contentItems: [{ type: "inputText", text: "n" }] } });
  expect(await string).toMatchObject({ id: "41", result: { success: false, contentItems: [{ text: "s" }] } });
});

test("a server request that shares the id of one of ours is not taken for its reply", async () => {
  let answer;
  async function threadStart(request, fake) {
    answer = await fake.request("some/question", {}, request.id);
    request.proceed();
  }
  const { start } = await onFake({}, { "thread/start": threadStart });
  const { turn } = await start();
  expect(answer.error.code).toBe(-32601);
  expect(turn.id).toBe("turn-1");
});

test("a request that is never answered times out, names the option, and frees the key", async () => {
  let count = 0;
  const ignoreFirst = (request) => count++ > 0 && request.proceed();
  const { adapter, start } = await onFake({ timeouts: { requestMs: 1000 } }, { "thread/start": ignoreFirst });
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({
    kind: "Timeout",
    message: expect.stringContaining("requestMs"),
  });
  expect((await start("alpha")).turn.key).toBe("alpha");
});
