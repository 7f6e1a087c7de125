import { PassThrough } from "node:stream";
import { expect, test, vi } from "vitest";
import { Connection } from "../../src/rpc/connection.js";
import { gate } from "../support/gate.js";
import { listening } from "../support/listening.js";
import { open, startCodex } from "../support/open.js";

const MIB = 1024 * 1024;

test("a request that a connected server would drop the socket for is refused, and other keys go on", async () => {
  const release = gate();
  const codex = await startCodex([[{ waitFor: release.opened }, "unharmed"]]);
  const { direct } = await listening(codex);
  // Fewer characters than the limit, and more bytes.
  const baseInstructions = "é".repeat(35 * MIB);
  const conversation = (key) => (key === "large" ? { baseInstructions } : undefined);
  const adapter = await open({ connect: direct, conversation });
  const turn = await adapter.startTurn("small", "go");
  await expect(adapter.run("large", "go")).rejects.toMatchObject({
    kind: "LimitExceeded",
    retryable: false,
    message: expect.stringContaining("thread/start"),
  });
  release.open();
  expect((await turn.result()).text).toBe("unharmed");
});

test("an answer that is too large goes as an error, so the server does not wait for it", async () => {
  const pipes = { stdin: new PassThrough(), stdout: new PassThrough(), maxMessageBytes: 1000 };
  const noise = vi.fn();
  const connection = new Connection(pipes, { envelope: {}, maxLineBytes: MIB, requestMs: 60_000 }, { noise });
  await connection.reply(7, { result: "x".repeat(1000) });
  expect(JSON.parse(pipes.stdin.read())).toMatchObject({ id: 7, error: { message: expect.stringContaining("1000") } });
  expect(noise).toHaveBeenCalledOnce();
});
