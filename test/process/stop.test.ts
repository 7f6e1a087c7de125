import { expect, test } from "vitest";
import { onCodex, onFake, open } from "../support/open.js";
import { deltasOf, eventsOf, failureOf } from "../support/outcomes.js";
import { program } from "../support/scratch.js";

const HANDSHAKE = `
  process.stdin.once("data", () => console.log('{"id":0,"result":{}}'));
  process.on("SIGTERM", () => { console.error("SIGTERM"); process.exit(); });
`;

test("a turn completes when the child exits right after its last lines", async () => {
  const { fake, start } = await onFake();
  const { turn, server } = await start();
  const deltas = Array.from({ length: 500 }, (_, n) => `${n} `.padEnd(500));
  server.text(...deltas);
  server.complete();
  fake.exit(0);
  const events = await eventsOf(turn);
  expect(deltasOf(events).join("")).toBe(deltas.join(""));
  expect(events.at(-1).result.status).toBe("completed");
});

test("a child that exits mid-turn fails every running turn with its code and diagnostics", async () => {
  const { fake, start } = await onFake();
  const running = [await start("alpha"), await start("beta")];
  fake.stderr("panicked at the disco\n");
  fake.exit(101);
  for (const { turn } of running) {
    const error = await failureOf(turn.result());
    expect(error).toMatchObject({ kind: "Unavailable", message: expect.stringContaining("101") });
    expect(error.diagnostics).toContain("panicked at the disco");
  }
});

test("a child that is killed mid-turn is reported with the signal", async () => {
  const { fake, start } = await onFake();
  const { turn } = await start();
  process.kill(fake.children[0].pid, "SIGKILL");
  await expect(eventsOf(turn)).rejects.toMatchObject({ kind: "Unavailable" });
  expect((await failureOf(turn.result())).message).toContain("SIGKILL");
});

test("a child that closes its stdin is Unavailable, for running turns and for the write that found out", async () => {
  const { adapter, fake, start } = await onFake({ timeouts: { closeMs: 200, graceMs: 200 } });
  const { turn } = await start("alpha");
  await fake.stderr("no longer listening\n");
  await fake.closeStdin();
  for (const error of await Promise.all([failureOf(adapter.run("beta", "go")), failureOf(turn.result())])) {
    expect(error.kind).toBe("Unavailable");
    expect(error.diagnostics).toContain("no longer listening");
  }
});

test("close waits for a child that takes a moment to finish, and sends it no signal", async () => {
  const lingers = `process.stdin.on("end", () => setTimeout(() => console.error("finished"), 100));`;
  const adapter = await open({ ...program(HANDSHAKE + lingers), timeouts: { closeMs: 30_000 } });
  await adapter.close();
  expect(adapter.diagnostics()).toBe("finished\n");
});

test("close signals a child that outstays the wait, after closing its stdin", async () => {
  const stays = `process.stdin.on("end", () => console.error("stdin closed")); setInterval(() => {}, 1000);`;
  const adapter = await open({ ...program(HANDSHAKE + stays), timeouts: { closeMs: 1000 } });
  await adapter.close();
  expect(adapter.diagnostics()).toBe("stdin closed\nSIGTERM\n");
});

test("close interrupts running turns, is harmless twice, and refuses later use", async () => {
  const { adapter, model } = await onCodex([{ stall: true }]);
  const turn = await adapter.startTurn("alpha", "go");
  await model.nextRequest();
  await Promise.all([adapter.close(), adapter[Symbol.asyncDispose]()]);
  await expect(turn.result()).rejects.toMatchObject({ kind: "Interrupted" });
  await expect(adapter.run("alpha", "again")).rejects.toMatchObject({ kind: "Unavailable" });
});

test("close unsubscribes from nothing and leaves no child", async () => {
  const { adapter, fake, start } = await onFake();
  const { turn, server } = await start();
  server.complete();
  await turn.result();
  await adapter.close();
  expect(fake.paramsOf("thread/unsubscribe")).toEqual([]);
  expect(() => process.kill(fake.children[0].pid, 0)).toThrow("ESRCH");
});
