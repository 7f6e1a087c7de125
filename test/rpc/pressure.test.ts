import { PassThrough, Writable } from "node:stream";
import { afterEach, expect, test, vi } from "vitest";
import { Connection } from "../../src/rpc/connection.js";
import { Writer } from "../../src/rpc/writer.js";
import { onFake, open } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { program } from "../support/scratch.js";

const MIB = 1024 * 1024;

afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

test("a full pipe gets nothing more until it drains, and then a bounded batch at a time, in order", async () => {
  const writes = [];
  const pipe = new Writable({ write: (chunk, _, done) => writes.push({ text: String(chunk), done }) });
  const writer = new Writer(pipe, 60_000, () => expect.unreachable());
  const messages = Array.from({ length: 40 }, (_, id) => ({ id, text: "x".repeat(MIB / 4) }));
  const written = Promise.all(messages.map((message) => writer.write(message)));
  expect(pipe.writableLength).toBe(writes[0].text.length);
  for (const { done } of writes) {
    done();
    await new Promise(setImmediate);
  }
  await written;
  expect(Math.max(...writes.map(({ text }) => text.length))).toBeLessThan(2 * MIB);
  const lines = writes.flatMap(({ text }) => text.trim().split("\n"));
  expect(lines.map((line) => JSON.parse(line).id)).toEqual(messages.map(({ id }) => id));
});

test("a child that stops reading is a Timeout, and is given up", async () => {
  const deaf = program(
    `fs.readSync(0, Buffer.alloc(9999)); console.log('{"id":0,"result":{}}'); setTimeout(() => {}, 1e5)`,
  );
  const logger = { error: vi.fn(), warn() {}, info() {}, debug() {} };
  const timeouts = { requestMs: 200, closeMs: 50 };
  const adapter = await open({ ...deaf, baseInstructions: "x".repeat(4 * MIB), timeouts, logger });
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ kind: "Timeout" });
  await expect.poll(() => logger.error.mock.calls[0]?.[0].err.message).toContain("stopped reading");
});

test("an overloaded server is asked again, and the turn runs once", async () => {
  let refusals = 2;
  const overloaded = ({ refuse, proceed }) => (refusals-- > 0 ? refuse(-32001, "overloaded") : proceed());
  const { fake, start } = await onFake({}, { "turn/start": overloaded });
  const { turn, server } = await start();
  server.complete();
  expect((await turn.result()).turnId).toBe("turn-1");
  expect(fake.paramsOf("turn/start")).toHaveLength(3);
});

test.each([
  [0, [25, 50, 100, 200, 400, 800]],
  [1, [50, 100, 200, 400, 800, 1600]],
])("with a jitter of %i, the waits after -32001 are %j, and then the request fails", async (jitter, waits) => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "Date"], now: 0 });
  vi.spyOn(Math, "random").mockReturnValue(jitter);
  const [stdin, stdout, times] = [new PassThrough(), new PassThrough(), []];
  stdin.on("data", (line) => {
    times.push(Date.now());
    stdout.write(`${JSON.stringify({ id: JSON.parse(line).id, error: { code: -32001, message: "overloaded" } })}\n`);
  });
  const connection = new Connection({ stdin, stdout }, { envelope: {}, maxLineBytes: MIB, requestMs: 60_000 }, {});
  const failure = failureOf(connection.request("model/list", {}));
  await vi.runAllTimersAsync();
  expect(await failure).toMatchObject({ kind: "Server", rpcCode: -32001, retryable: true });
  expect(times.slice(1).map((time, index) => time - times[index])).toEqual(waits);
});
