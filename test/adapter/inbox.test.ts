import { expect, test, vi } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";

const echo = ({ lastUserText }) => (lastUserText === "stall" ? { stall: true } : `heard ${lastUserText}`);

test("entries go before the next turn's input, in order and once", async () => {
  const { adapter } = await onCodex(echo);
  const inbox = adapter.inbox("alpha");
  await Promise.all([inbox.add("one"), inbox.add("two", { deliver: "now" })]);
  expect(await inbox.size()).toBe(2);
  expect((await adapter.run("beta", "go")).text).toBe("heard go");
  expect((await adapter.run("alpha", "go")).text).toBe("heard one\ntwo\ngo");
  expect(await inbox.size()).toBe(0);
  expect((await adapter.run("alpha", "again")).text).toBe("heard again");
});

test.each(["now", "wake"])('"%s" goes into the running turn, past an entry for the next', async (deliver) => {
  const onTurn = vi.fn();
  const { adapter, model } = await onCodex(echo, { onTurn });
  const turn = await adapter.startTurn("alpha", "stall");
  await model.nextRequest();
  await adapter.inbox("alpha").add("later");
  await adapter.inbox("alpha").add("urgent", { deliver });
  expect((await turn.result()).text).toBe("heard urgent");
  expect((await adapter.run("alpha", [])).text).toBe("heard later");
  expect(onTurn).not.toHaveBeenCalled();
});

test('"now" reaches a turn whose start has not been acknowledged yet', async () => {
  const held = gate();
  const { adapter, fake } = await onFake({}, { "turn/start": held.open, "turn/steer": ({ reply }) => reply({}) });
  const starting = adapter.startTurn("alpha", "go");
  const request = await held.opened;
  await adapter.inbox("alpha").add("urgent", { deliver: "now" });
  request.proceed();
  await starting;
  expect((await fake.next("turn/steer")).params.input).toMatchObject([{ text: "urgent" }]);
});

test('"wake" starts a turn on an idle key, and onTurn gets it', async () => {
  const woken = gate();
  const { adapter } = await onCodex(echo, { onTurn: (turn) => woken.open(turn.result()) });
  await adapter.inbox("alpha").add("earlier");
  await adapter.inbox("alpha").add("ring", { deliver: "wake" });
  expect((await woken.opened).text).toBe("heard earlier\nring");
  expect(await adapter.inbox("alpha").size()).toBe(0);
});

test('"wake" that just misses the running turn gets a turn of its own', async () => {
  const missed = ({ params, refuse }, fake) => {
    refuse(-32600, "no active turn to steer");
    fake.turn(params.threadId, params.expectedTurnId).complete();
  };
  const { adapter, fake, start } = await onFake({}, { "turn/steer": missed });
  await start();
  await adapter.inbox("alpha").add("ring", { deliver: "wake" });
  expect((await fake.nextTurn()).input).toEqual(["ring"]);
});

test("a woken turn that fails keeps its entry and does not wake again", async () => {
  const failed = gate();
  const { adapter, fake, start } = await onFake({ onTurn: (turn) => turn.result().catch(failed.open) });
  await adapter.inbox("alpha").add("ring", { deliver: "wake" });
  (await fake.nextTurn()).complete("failed");
  await failed.opened;
  expect((await start()).server.input).toEqual(["ring\ngo"]);
});

test("interrupting a key keeps an unheard entry without waking for it", async () => {
  const { adapter, start } = await onFake({}, { "turn/steer": ({ reply }) => reply({}) });
  await start();
  await adapter.inbox("alpha").add("ring", { deliver: "wake" });
  await adapter.interrupt("alpha");
  expect((await start()).server.input).toEqual(["ring\ngo"]);
});

test("an entry that the server recorded is not sent again when its turn fails", async () => {
  const { adapter, model } = await onCodex([{ httpError: 400 }, "ok"]);
  await adapter.inbox("alpha").add("note");
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({ kind: "Server" });
  await adapter.run("alpha", "again");
  expect(model.requests[1].userTexts.slice(-2)).toEqual(["note\ngo", "again"]);
});

test("a full inbox, an empty entry and an unknown way to deliver are refused whole", async () => {
  const { adapter } = await onFake({ limits: { maxInboxEntries: 2 } });
  const inbox = adapter.inbox("alpha");
  await expect(inbox.addAll(["a", "b", "c"])).rejects.toMatchObject({ kind: "LimitExceeded" });
  await expect(inbox.addAll(["a", []])).rejects.toMatchObject({ kind: "InvalidArgument" });
  await expect(inbox.add("a", { deliver: "soon" })).rejects.toMatchObject({ kind: "InvalidArgument" });
  expect(await inbox.size()).toBe(0);
});

test("a forced entry is stored in a full inbox, and one that cannot be sent is set aside by the next turn", async () => {
  const { adapter } = await onCodex(echo, { limits: { maxInboxEntries: 1, maxInputBytes: 1000 } });
  const inbox = adapter.inbox("alpha");
  await inbox.add("one");
  await expect(inbox.add("two")).rejects.toMatchObject({ kind: "LimitExceeded" });
  await inbox.addAll(["two", "x".repeat(1001)], { force: true });
  await inbox.addAll(["later", "later still"], { force: true, at: new Date(Date.now() + 3_600_000) });
  await expect(inbox.add(42, { force: true })).rejects.toMatchObject({ kind: "InvalidArgument" });
  const { text, warnings } = await adapter.run("alpha", "go");
  expect(text).toBe("heard one\ntwo\ngo");
  expect(warnings).toMatchObject([{ code: "entrySetAside" }]);
  expect(await inbox.list()).toMatchObject([
    { refused: expect.stringContaining("maxInputBytes") },
    { input: ["later"] },
    { input: ["later still"] },
  ]);
});

test("a job's result that reaches the server as its turn ends stays in the inbox until the turn it starts records it", async () => {
  const [finish, adopted] = [gate(), gate()];
  const tools = [{ name: "job", description: "", inputSchema: {}, background: true, execute: () => finish.opened }];
  const handlers = {
    "turn/start"({ params, proceed }, fake) {
      if (params.toolOutput) fake.turn(params.threadId, "turn-1").complete();
      proceed();
    },
  };
  const { adapter, start, fake } = await onFake({ tools, onTurn: adopted.open }, handlers);
  const { turn, server } = await start();
  await server.callTool("job");
  finish.open("late");
  await turn.result();
  expect(await adapter.inbox("alpha").size()).toBe(1);
  (await fake.nextTurn()).complete();
  await (await adopted.opened).result();
  expect(await adapter.inbox("alpha").size()).toBe(0);
});
