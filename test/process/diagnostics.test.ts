import { inspect } from "node:util";
import { expect, test } from "vitest";
import { onFake, open } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { program } from "../support/scratch.js";

const MIB = 1024 * 1024;

/** A server that only answers the handshake once all of its stderr has been read. */
const noisy = (writes: string) =>
  program(`(async () => {
    const say = (bytes) => new Promise((resolve) => process.stderr.write(bytes, resolve));
    ${writes}
    process.stdin.once("data", () => console.log('{"id":0,"result":{}}'));
  })()`);

test("1 MiB of stderr before the handshake blocks nothing and is kept whole", async () => {
  const adapter = await open(noisy(`await say("first" + "x".repeat(${MIB - 9}) + "last");`));
  await adapter.close();
  expect(adapter.diagnostics() === `first${"x".repeat(MIB - 9)}last`).toBe(true);
});

test("of 1 GiB of stderr, the head and the tail are kept", async () => {
  const flood = `await say("first");
    const block = Buffer.alloc(${MIB}, "x");
    for (let n = 0; n < 1024; n++) await say(block);
    await say("last");`;
  const adapter = await open({ ...noisy(flood), timeouts: { handshakeMs: 55_000 } });
  await adapter.close();
  const kept = adapter.diagnostics();
  expect([kept.slice(0, 6), kept.slice(-5)]).toEqual(["firstx", "xlast"]);
  expect(kept.length).toBeLessThan(MIB + 100);
});

test("every error carries stderr as diagnostics, and none prints it", async () => {
  const { adapter, fake, start } = await onFake();
  await fake.stderr("token=hunter2\n");
  const { turn, server } = await start();
  const errors = [
    await failureOf(adapter.run("alpha", "overlap")),
    await failureOf(adapter.closeConversation("alpha")),
    await failureOf(turn.respond("unknown", { success: true, output: "" })),
  ];
  server.complete("failed", { error: { message: "no luck" } });
  errors.push(await failureOf(turn.result()));

  expect(errors.map((error) => error.kind)).toEqual(["Busy", "Busy", "InvalidToolResult", "Server"]);
  for (const error of errors) {
    expect(error.diagnostics).toBe("token=hunter2\n");
    expect(error.message + inspect(error) + JSON.stringify(error)).not.toContain("hunter2");
  }
});
