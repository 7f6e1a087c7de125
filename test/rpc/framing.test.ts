import { expect, test } from "vitest";
import { onCodex, onFake } from "../support/open.js";
import { deltasOf, eventsOf } from "../support/outcomes.js";

const MIB = 1024 * 1024;
const deltaLine = ({ threadId, turnId }, delta) =>
  JSON.stringify({ method: "item/agentMessage/delta", params: { threadId, turnId, delta } });

test("line separators and wide characters cross the real binary intact, both ways", async () => {
  const text = "a\u2028b\u2029c\r\n🦊é";
  const { adapter } = await onCodex((request) => request.lastUserText);
  expect((await adapter.run("alpha", text)).text).toBe(text);
});

test("text is intact wherever a chunk ends, even inside a character", async () => {
  const { fake, start } = await onFake();
  const { turn, server } = await start();
  for (const byte of Buffer.from(`${deltaLine(server, "é\u2028🦊")}\n`)) await fake.write(Buffer.of(byte));
  server.complete();
  expect((await turn.result()).text).toBe("é\u2028🦊");
});

test.each(["Welcome to codex!", "null", "42", '"text"', "[1,2]", "{ not json"])(
  "the line %s goes to diagnostics, and the messages around it arrive",
  async (noise) => {
    const { adapter, fake, start } = await onFake();
    const { turn, server } = await start();
    await fake.write(`${deltaLine(server, "before ")}\n${noise}\n${deltaLine(server, "after")}\n`);
    server.complete();
    expect((await turn.result()).text).toBe("before after");
    expect(adapter.diagnostics()).toContain(noise);
  },
);

test("a banner before the handshake, blank lines and CRLF endings are tolerated", async () => {
  const initialize = (request, fake) => fake.write("codex 9.9\r\n\r\n").then(request.proceed);
  const { adapter, fake, start } = await onFake({}, { initialize });
  const { turn, server } = await start();
  await fake.write(`\n${deltaLine(server, "a")}\r\n\r\n  \n${deltaLine(server, "b")}\r\n`);
  server.complete();
  expect((await turn.result()).text).toBe("ab");
  expect(adapter.diagnostics()).toContain("codex 9.9");
});

test("a 24 MiB line that comes in 64 KiB pieces arrives whole", async () => {
  const { fake, start } = await onFake();
  const { turn, server } = await start();
  const events = eventsOf(turn);
  const text = "x".repeat(24 * MIB);
  const line = Buffer.from(`${deltaLine(server, text)}\n`);
  for (let at = 0; at < line.length; at += 64 * 1024) await fake.write(line.subarray(at, at + 64 * 1024));
  server.complete();
  expect(deltasOf(await events).join("") === text).toBe(true);
});

test("a line past the limit fails its own turn, names the option, and other keys go on", async () => {
  const { start } = await onFake({ limits: { maxLineBytes: 100_000 } });
  const alpha = await start("alpha");
  const beta = await start("beta");
  alpha.server.text("x".repeat(MIB));
  beta.server.text("fine");
  await expect(alpha.turn.result()).rejects.toMatchObject({
    kind: "LimitExceeded",
    message: expect.stringContaining("maxLineBytes"),
  });
  beta.server.complete();
  expect((await beta.turn.result()).text).toBe("fine");
});

test("a line past the limit is refused without waiting for its end", async () => {
  const { fake, start } = await onFake({ limits: { maxLineBytes: 100_000 }, timeouts: { graceMs: 100 } });
  const { turn, server } = await start();
  await fake.write(deltaLine(server, "x".repeat(MIB)).slice(0, -10));
  await expect(turn.result()).rejects.toMatchObject({ kind: "LimitExceeded" });
});

test("a reply past the limit fails the request that it answers", async () => {
  const huge = ({ reply }) => reply({ thread: { id: "thread", preview: "x".repeat(MIB) } });
  const { adapter } = await onFake({ limits: { maxLineBytes: 100_000 } }, { "thread/start": huge });
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ kind: "LimitExceeded" });
});
