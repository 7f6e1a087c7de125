import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { eventsOf } from "../support/outcomes.js";
import { lookup } from "../support/tools.js";

/** The entries up to and with the next one of any of these types. The watcher stays open. */
async function upTo(watcher, ...types) {
  const entries = [];
  while (!types.includes(entries.at(-1)?.event.type)) entries.push((await watcher.next()).value);
  return entries;
}
const textOf = (entries) => entries.map(({ event }) => (event.type === "text" ? event.delta : "")).join("");

test("early and late watchers get what the turn's own reader gets, and then the next turn", async () => {
  const half = gate();
  const { adapter } = await onCodex([[{ text: ["a", "b"] }, { waitFor: half.opened }, { text: ["c"] }], "again"]);
  const early = adapter.watch("alpha");
  const turn = await adapter.startTurn("alpha", "go");
  const own = eventsOf(turn);
  const head = await upTo(early, "text");
  const late = adapter.watch("alpha");
  half.open();
  const all = [...head, ...(await upTo(early, "done"))];
  expect(all.map(({ event }) => event)).toEqual(await own);
  expect(new Set(all.map(({ turnId }) => turnId))).toEqual(new Set([turn.id]));
  expect(await upTo(late, "done")).toEqual(all);

  await adapter.run("alpha", "more");
  expect(textOf(await upTo(late, "done"))).toBe("again");
});

test("`after` gives exactly what came after any id, though nobody watched meanwhile", async () => {
  const { adapter, start } = await onFake();
  const first = adapter.watch("alpha");
  for (const words of [["a", "b", "c"], ["d"], ["e", "f"]]) {
    const { turn, server } = await start();
    for (const word of words) server.text(word);
    server.complete();
    await turn.result();
  }
  const all = [...(await upTo(first, "done")), ...(await upTo(first, "done")), ...(await upTo(first, "done"))];
  await first.return();
  expect(new Set(all.map(({ id }) => id)).size).toBe(9);
  const resumed = all.map(({ id }) => adapter.watch("alpha", { after: id }));
  await adapter.close();
  for (const [index, watcher] of resumed.entries()) expect(await eventsOf(watcher)).toEqual(all.slice(index + 1));
});

test("an id that is not known gives a gap, and then the running turn from its start", async () => {
  const { adapter, start, roundTrip } = await onFake();
  const { server } = await start();
  server.text("so far");
  await roundTrip();
  await fc.assert(
    fc.asyncProperty(fc.string(), async (after) => {
      const entries = await upTo(adapter.watch("alpha", { after }), "text");
      expect(entries.map(({ event }) => event)).toEqual([{ type: "gap" }, { type: "text", delta: "so far" }]);
    }),
    { seed: 1, numRuns: 20 },
  );
});

test("a watcher that does not read holds up nobody, and finds a gap where the log has moved on", async () => {
  const { adapter, start, roundTrip } = await onFake({ limits: { maxWatchBytes: 50_000 } });
  const slow = adapter.watch("alpha");
  const { turn, server } = await start();
  const result = turn.result();
  for (let index = 0; index < 10_000; index++) server.text("x");
  await roundTrip();
  expect((await slow.next()).value.event).toEqual({ type: "gap" });
  server.complete();
  expect((await result).text).toHaveLength(10_000);
  expect((await upTo(slow, "done")).length).toBeLessThan(3000);
});

test("a failure is an event, and a signal or the adapter's closing ends a watcher quietly", async () => {
  const { adapter, fake, start } = await onFake({ tools: [lookup] });
  const stop = new AbortController();
  const [aborted, closed] = [{ signal: stop.signal }, {}].map((options) => eventsOf(adapter.watch("alpha", options)));
  const leaving = adapter.watch("alpha");
  const { turn, server } = await start();
  server.text("a");
  await upTo(leaving, "text");
  const unread = leaving.next();
  await leaving.return();
  expect((await unread).done).toBe(true);
  stop.abort();
  expect(textOf(await aborted)).toBe("a");
  expect(fake.paramsOf("turn/interrupt")).toEqual([]);
  await fake.exit(1);
  await expect(turn.result()).rejects.toThrow();
  await adapter.close();
  expect((await closed).at(-1).event).toMatchObject({ type: "failed", error: { kind: "Unavailable" } });
});

test("entries tell messages apart, mark commentary and what a retry withdrew, and history has the same ids", async () => {
  const item = { type: "message", role: "assistant", id: "lost", content: [] };
  const { adapter } = await onCodex([
    [
      { text: "I will look.", phase: "commentary" },
      { raw: { type: "response.output_item.added", item } },
      { raw: { type: "response.output_text.delta", item_id: "lost", delta: "It is Pa" } },
      { delayMs: 20 },
      { cut: true },
    ],
    { text: ["It is ", "Paris."], phase: "final" },
  ]);
  const watcher = adapter.watch("alpha");
  await adapter.run("alpha", "go");
  const messages = new Map();
  for (const { event } of await upTo(watcher, "done")) {
    const { messageId: id, phase } = event;
    if (event.type === "withdrawn") expect(messages.delete(id)).toBe(true);
    if (event.type === "text") messages.set(id, { id, phase, text: (messages.get(id)?.text ?? "") + event.delta });
  }
  expect([...messages.values()]).toMatchObject([
    { phase: "commentary", text: "I will look." },
    { phase: "final", text: "It is Paris." },
  ]);
  const [turn] = (await adapter.history("alpha")).turns;
  const startedAt = expect.closeTo(Date.now(), -6);
  expect(turn).toMatchObject({ startedAt, endedAt: startedAt });
  expect(turn.items.slice(1)).toMatchObject([...messages.values()].map((message) => ({ ...message, startedAt })));
});

test("a watcher that keeps reading is not taken for one that has gone", async () => {
  const { adapter } = await onCodex(() => ({ text: ["a", "b", "c", "d"] }));
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const watcher = adapter.watch("alpha");
  await adapter.run("alpha", "go");
  for (const delta of "abcd") {
    expect((await upTo(watcher, "text", "gap")).at(-1).event).toMatchObject({ delta });
    vi.advanceTimersByTime(200_000);
  }
});
