// Each test has two real processes on one SQLite store, and acts from the one that does not own the key.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { gate } from "../support/gate.js";
import { deltasOf, eventsOf, failureOf } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { twoHosts } from "./two-hosts.js";

const echo = ({ lastUserText }) => `re: ${lastUserText}`;
const said = (request) => request.userTexts.filter((text) => !text.startsWith("<"));

/** A script whose answer to "slow" stops halfway until `go` is opened. */
function halting(rest = echo) {
  const go = gate();
  const slow = [{ text: ["half", "way"], phase: "commentary" }, { waitFor: go.opened }, "done"];
  return { go, script: (request) => (request.lastUserText === "slow" ? slow : rest(request)) };
}

async function entriesUntil(watcher, isLast) {
  const entries = [];
  while (!entries.some(isLast)) entries.push((await watcher.next()).value);
  return entries;
}
const isEnd = ({ event }) => event.type === "done" || event.type === "failed";

test("an idle key moves to whichever process runs a turn on it, with its whole history", async () => {
  const { here, there, model } = await twoHosts(echo);
  for (const [index, input] of ["one", "two", "three", "four"].entries())
    expect((await (index % 2 ? here.run("alpha", input) : there("run", "alpha", input))).text).toBe(`re: ${input}`);
  expect(said(model.requests.at(-1))).toEqual(["one", "two", "three", "four"]);
  expect((await there("history", "alpha")).turns).toHaveLength(4);
  expect((await there("stats")).loadedThreads).toBe(0);
});

test("a key with a command running stays where it is, and its turns, steers and stops go there", async () => {
  const cwd = scratch();
  const server = shell("while [ ! -e stop ]; do sleep 0.05; done; echo lived > after");
  server.arguments.yield_time_ms = 250;
  const { go, script } = halting((request) => {
    if (request.lastUserText === "serve" && !request.lastToolOutput) return server;
    return request.lastUserText === "count" ? '{"n":"7"}' : echo(request);
  });
  const { here, there, model } = await twoHosts(script, undefined, { cwd, sandbox: "workspace-write" });
  await there("run", "alpha", "serve");

  const events = await eventsOf(await here.startTurn("alpha", "hello"));
  expect(deltasOf(events).join("")).toBe("re: hello");
  expect(events.at(-1).result).toMatchObject({ status: "completed", text: "re: hello" });
  const outputSchema = z.object({ n: z.string().transform(Number) });
  expect((await here.run("alpha", "count", { outputSchema })).output).toEqual({ n: 7 });
  const uncarried = await failureOf(here.run("alpha", "hello", { context: new Map() }));
  expect(uncarried).toMatchObject({
    kind: "Busy",
    code: "notCarried",
    message: expect.stringMatching(/command.*not JSON/),
  });

  const steered = await here.startTurn("alpha", "slow");
  await model.nextRequest(({ lastUserText }) => lastUserText === "slow");
  await steered.steer("also this");
  expect((await steered.result()).text).toBe("re: also this");
  expect(here.stats().loadedThreads).toBe(0);
  const stopped = await here.startTurn("alpha", "slow");
  writeFileSync(join(cwd, "stop"), "");
  await vi.waitUntil(() => existsSync(join(cwd, "after")) && readFileSync(join(cwd, "after"), "utf8"), {
    timeout: 30_000,
  });
  await stopped.interrupt();
  expect((await stopped.result()).status).toBe("interrupted");
  go.open();
});

test("during a turn, the other process is refused, queues, sees it running, and reaches it with an entry", async () => {
  const { go, script } = halting();
  const { here, startThere, model } = await twoHosts(script);
  const { result } = await startThere("alpha", "slow");
  await model.nextRequest();
  await expect(here.run("alpha", "now")).rejects.toMatchObject({ kind: "Busy", code: "turnRunning" });
  await expect(here.closeConversation("alpha")).rejects.toMatchObject({ kind: "Busy", code: "turnRunning" });
  expect((await here.history("alpha")).turns.map(({ status }) => status)).toEqual(["running"]);
  expect(await here.conversations()).toMatchObject([{ key: "alpha", busy: true }]);

  const queued = here.run("alpha", "later", { whenBusy: "queue" });
  await here.inbox("alpha").add("urgent", { deliver: "now" });
  go.open();
  expect((await result).text).toContain("re: urgent");
  expect((await queued).text).toBe("re: later");
  expect(said(model.requests.at(-1))).toEqual(["slow", "urgent", "later"]);
  expect(await here.conversations()).toMatchObject([{ busy: false }]);
});

test("an interrupt stops the other process's turn, and drops the turns that wait for it", async () => {
  const { script } = halting();
  const { here, startThere, model } = await twoHosts(script);
  const { result } = await startThere("alpha", "slow");
  await model.nextRequest();
  const queued = failureOf(here.run("alpha", "never", { whenBusy: "queue" }));
  await here.interrupt("alpha");
  expect((await result).status).toBe("interrupted");
  expect(await queued).toMatchObject({ kind: "Interrupted" });
  expect((await here.run("alpha", "next")).text).toBe("re: next");
  expect(said(model.requests.at(-1))).toEqual(["slow", "next"]);
});

test("a watcher gets the turn from its start and every later one, with ids that either process accepts", async () => {
  const { go, script } = halting();
  const { here, there, startThere, other, model } = await twoHosts(script);
  await there("run", "alpha", "before");
  await startThere("alpha", "slow");
  await model.nextRequest(({ lastUserText }) => lastUserText === "slow");
  const watcher = here.watch("alpha");
  const start = await entriesUntil(watcher, ({ event }) => event.delta === "way");
  expect(deltasOf(start.map(({ event }) => event))).toEqual(["half", "way"]);
  go.open();
  const rest = await entriesUntil(watcher, isEnd);
  await here.run("alpha", "here");
  rest.push(...(await entriesUntil(watcher, isEnd)));
  await there("run", "alpha", "there");
  rest.push(...(await entriesUntil(watcher, isEnd)));
  expect(rest.filter(isEnd).map(({ event }) => event.result.text)).toEqual(["done", "re: here", "re: there"]);

  const readThere = async ({ state }, [after, count]) => {
    const entries = [];
    for await (const entry of state.adapter.watch("alpha", { after }))
      if (entries.push(entry) === count) return entries;
  };
  expect(await other.run(readThere, [start.at(-1).id, rest.length])).toEqual(rest);
});

test("when the owner dies, its watchers are told, and a turn that waited for it runs", async () => {
  const { script } = halting();
  const { here, startThere, other } = await twoHosts(script);
  const watcher = here.watch("alpha");
  await startThere("alpha", "slow");
  await entriesUntil(watcher, ({ event }) => event.delta === "way");
  const queued = here.run("alpha", "later", { whenBusy: "queue" });
  await other.kill();
  expect((await entriesUntil(watcher, isEnd)).at(-1).event.error).toMatchObject({ code: "ownerLost" });
  expect((await queued).text).toBe("re: later");
  expect((await entriesUntil(watcher, isEnd)).at(-1).event.result.text).toBe("re: later");
});

test.for(["in time", "too late"])(
  "a decision that comes while the owner drains, %s for its turn, runs once",
  async (when) => {
    const options = (state) => {
      state.runs = [];
      const execute = (_, { context }) => String(state.runs.push(context));
      const pay = { name: "pay", description: "", inputSchema: { type: "object" }, needsApproval: true, execute };
      return { tools: [pay], onApproval: () => "defer" };
    };
    const script = ({ lastToolOutput }) => (lastToolOutput === "1" ? "paid" : { toolCall: "pay" });
    const { here, there, startThere, other, state, model } = await twoHosts(script, options);
    await startThere("alpha", "pay", { context: { user: 7 } });
    const { id } = await vi.waitUntil(async () => (await here.pendingApprovals())[0], { timeout: 30_000 });
    const closed = there("close", { drainMs: when === "in time" ? 30_000 : 0 });
    await other.run(() => {});
    expect(await here.decide(id, "accept")).toBe(true);
    await model.nextRequest(({ lastToolOutput }) => lastToolOutput === "1");
    await closed;
    expect([...state.runs, ...(await other.run(({ state }) => state.runs))]).toEqual([{ user: 7 }]);
    expect(await here.pendingApprovals()).toEqual([]);
  },
);

test("the same idempotency key at the same moment gives both the same result, from one turn", async () => {
  const { here, there, model } = await twoHosts(echo);
  for (const key of ["a", "b", "c", "d", "e"]) {
    const options = { idempotencyKey: "once" };
    const [mine, theirs] = await Promise.all([here.run(key, "hi", options), there("run", key, "hi", options)]);
    expect(mine).toEqual(theirs);
  }
  expect(model.requests).toHaveLength(5);
  await expect(there("run", "a", "other", { idempotencyKey: "once" })).rejects.toMatchObject({
    code: "idempotencyMismatch",
  });
});

test("forks, rewinds, exports and deletes work on a key that the other process owns", async () => {
  const { here, there, model } = await twoHosts(echo);
  await there("run", "alpha", "one");
  const { turnId } = await there("run", "alpha", "two");
  await here.rewind("alpha", turnId);
  await here.fork("alpha", "beta");
  await here.importConversation("gamma", await here.exportConversation("alpha"));
  for (const key of ["beta", "gamma"]) {
    await here.run(key, "next");
    expect(said(model.requests.at(-1))).toEqual(["one", "next"]);
  }
  await there("deleteConversation", "beta");
  await here.deleteConversation("alpha");
  expect((await there("conversations")).map(({ key }) => key)).toEqual(["gamma"]);
});
