import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { killChild } from "../support/child.js";
import { gate } from "../support/gate.js";
import { openMortal, writing } from "../support/mortal.js";
import { onFake, open, startCodex } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { toolsIn } from "../support/requests.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

const copiesOf = (text, request) => JSON.stringify(request.body.input).split(text).length - 1;
const calling = ({ lastUserText, lastToolOutput }) =>
  lastUserText === "call" && lastToolOutput === undefined
    ? { toolCall: "lookup", arguments: { id: "7" }, callId: "c1" }
    : "Done";

async function setUp(script, more = {}) {
  const codex = await startCodex(script);
  return {
    codex,
    model: codex.model,
    options: { ...codex.options, builtinTools: false, store: memoryStore(), ...more },
  };
}

test.each([1, 2, 3, 4])("a box enters the history once when the host dies at write %i of its turn", async (fatal) => {
  const { model, options } = await setUp(() => "Done");
  let writes = -1;
  const { adapter, died } = await openMortal(options, () => ++writes === fatal);
  await adapter.inbox("alpha").add("THE BOX");
  await failureOf(adapter.run("alpha", "one"));
  await died;

  const after = await open(options);
  await after.run("alpha", "two");
  expect(copiesOf("THE BOX", model.requests.at(-1))).toBe(1);
  expect(await after.inbox("alpha").size()).toBe(0);
});

/** Leaves the thread as a server would that was killed before it wrote the line that `cut` picks. */
function cutRollout({ home }, cut) {
  const sessions = join(home.path, "sessions");
  const path = join(
    sessions,
    readdirSync(sessions, { recursive: true }).find((name) => name.endsWith(".jsonl")),
  );
  const lines = readFileSync(path, "utf8").split(/(?<=\n)/);
  writeFileSync(path, lines.slice(0, lines.findIndex(cut)).join(""));
  forgetListing(home);
}
function forgetListing(home) {
  for (const name of readdirSync(home.path)) if (name.startsWith("thread_history")) rmSync(join(home.path, name));
}
const forTheModel = (line) => line.includes("THE BOX");
const forTheList = (line) => line.includes("THE BOX") && line.includes("item_completed");

test.each([
  ["before the model had it", forTheModel],
  ["when the model had it and history did not list it", forTheList],
])("a box enters the history once, and is listed, when the server died %s", async (_, cut) => {
  const { codex, model, options } = await setUp(() => "Done");
  const { adapter, died } = await openMortal(options, writing("delete", "inbox"));
  await adapter.run("alpha", "zero");
  await adapter.inbox("alpha").add("THE BOX");
  await failureOf(adapter.run("alpha", "one"));
  await died;
  cutRollout(codex, cut);

  const after = await open(options);
  await after.run("alpha", "two");
  expect(copiesOf("THE BOX", model.requests.at(-1))).toBe(1);
  expect(model.requests.at(-1).userTexts).toContain("zero");
  expect(toolsIn(model.requests.at(-1))).toEqual([]);
  expect((await after.history("alpha")).turns.at(-1).items[0].text).toBe("THE BOX\ntwo");
});

test("a thread whose empty turn was taken back keeps its key's own provider and settings", async () => {
  const own = await startCodex(() => "Done");
  const provider = { baseUrl: own.model.url, apiKey: "sk-own" };
  const settings = { provider, model: "mine", reasoningEffort: "high", config: { "features.view_image": false } };
  const { codex, model, options } = await setUp([], { builtinTools: true, conversation: () => settings });
  const { adapter, died } = await openMortal(options, writing("delete", "inbox"));
  await adapter.run("alpha", "zero");
  await adapter.inbox("alpha").add("THE BOX");
  await failureOf(adapter.run("alpha", "one"));
  await died;
  cutRollout(codex, forTheList);

  await (await open(options)).run("alpha", "two");
  const seen = own.model.requests.map(({ headers, body, toolNames }) => [
    headers.authorization,
    body.model,
    body.reasoning,
    toolNames,
  ]);
  expect(own.model.requests.at(-1).lastUserText).toBe("THE BOX\ntwo");
  expect([seen.at(-1), model.requests]).toEqual([seen[0], []]);
});

test("history right after the child died shows the turn that it cut off", async () => {
  const { model, options } = await setUp(["Done", { stall: true }]);
  const adapter = await open(options);
  await adapter.run("alpha", "one");
  const turn = await adapter.startTurn("alpha", "two");
  await model.nextRequest(({ lastUserText }) => lastUserText === "two");
  await killChild(adapter);
  await failureOf(turn.result());
  expect((await adapter.history("alpha")).turns).toMatchObject([
    { status: "completed" },
    { status: "interrupted", items: [{ text: "two" }] },
  ]);
});

test("history after a crash has the turns that the server had written and not yet listed", async () => {
  const { codex, options } = await setUp(() => "Done");
  const { adapter, died } = await openMortal(options, writing("put", "receipt"));
  await adapter.run("alpha", "one");
  await failureOf(adapter.run("alpha", "two", { idempotencyKey: "hook" }));
  await died;
  forgetListing(codex.home);
  expect((await (await open(options)).history("alpha")).turns.map(({ items }) => items[0].text)).toEqual([
    "one",
    "two",
  ]);
});

test("the repeat of a turn that the server finished gets its answer, though the key has migrated since", async () => {
  const { model, options } = await setUp(["First", "Second"], { onSettingsChange: "migrate" });
  const { adapter, died } = await openMortal(options, writing("put", "receipt"));
  await failureOf(adapter.run("alpha", "one", { idempotencyKey: "hook" }));
  await died;
  const after = await open({ ...options, tools: [lookup] });
  expect((await after.run("alpha", "one", { idempotencyKey: "hook" })).text).toBe("First");
  expect(model.requests).toHaveLength(1);
});

test("a steer that the model had, and history did not list, is not sent again", async () => {
  const { codex, model, options } = await setUp((_, index) => (index === 0 ? { stall: true } : "Done"));
  const { adapter, died } = await openMortal(options, writing("delete", "inbox"));
  const turn = await adapter.startTurn("alpha", "one");
  await model.nextRequest();
  await turn.steer("THE BOX");
  await died;
  cutRollout(codex, forTheList);

  await (await open(options)).run("alpha", "two");
  expect(model.requests.at(-1).userTexts.filter((text) => !text.startsWith("<"))).toEqual(["one", "THE BOX", "two"]);
});

test("a job's result that was handed in just before the host died is not handed in again", async () => {
  const finish = gate();
  const stored = gate();
  const tools = [{ ...lookup, background: true, execute: () => finish.opened }];
  const { model, options } = await setUp(calling, { tools });
  const fatal = (changes) => (writing("put", "inbox")(changes) ? stored.open() : writing("delete", "inbox")(changes));
  const { adapter, died } = await openMortal(options, fatal);
  await adapter.run("alpha", "call");
  finish.open("THE RESULT");
  await stored.opened;
  await failureOf(adapter.run("alpha", "two"));
  await died;

  await (await open(options)).run("alpha", "three");
  expect(copiesOf("THE RESULT", model.requests.at(-1))).toBe(1);
});

test("a turn and a launch that were cut off are reported until their key is used, and are not run again", async () => {
  const started = gate();
  let runs = 0;
  const execute = (_, { signal }) =>
    new Promise((resolve) => started.open(++runs, signal.addEventListener("abort", resolve)));
  const { options } = await setUp(calling, { tools: [{ ...lookup, execute }] });
  const { adapter, die } = await openMortal(options);
  const turn = await adapter.startTurn("alpha", "call");
  await started.opened;
  const bystander = await open(options);
  expect(bystander.recovered()).toEqual({ turns: [], calls: [] });
  await expect(bystander.run("alpha", "mine")).rejects.toMatchObject({ kind: "Busy", code: "turnRunning" });
  await die();

  await (await open(options)).close();
  const after = await open(options);
  expect(after.recovered()).toMatchObject({
    turns: [{ key: "alpha", turnId: turn.id, toolStarted: true }],
    calls: [{ key: "alpha", turnId: turn.id, name: "lookup", callId: "c1", arguments: { id: "7" } }],
  });
  await after.close({ drainMs: 10_000 });
  const later = await open(options);
  expect(later.recovered()).toEqual(after.recovered());
  await later.run("alpha", "go on");
  await later.close();
  expect((await open(options)).recovered()).toEqual({ turns: [], calls: [] });
  expect(runs).toBe(1);
});

test("a job that was cut off is reported to the model as lost, once", async () => {
  let runs = 0;
  const execute = (_, { signal }) => {
    runs++;
    return new Promise((_, reject) => signal.addEventListener("abort", reject));
  };
  const { model, options } = await setUp(calling, { tools: [{ ...lookup, background: true, execute }] });
  const before = await open(options);
  await before.run("alpha", "call");
  await before.close();

  const after = await open(options);
  expect(after.recovered()).toMatchObject({ turns: [], calls: [{ callId: "c1", background: true }] });
  await after.run("alpha", "two");
  await after.run("alpha", "three");
  expect([copiesOf("the job was lost", model.requests.at(-1)), runs]).toEqual([1, 1]);
});

test("an entry that asked for a turn gets it after a restart", async () => {
  const { options } = await setUp(({ lastUserText }) => `re: ${lastUserText}`);
  const { adapter, died } = await openMortal(options, writing("put", "conversation"));
  await adapter.inbox("alpha").add("wake up", { deliver: "wake" });
  await died;
  const woken = gate();
  await open({ ...options, onTurn: (turn) => woken.open(turn.result()) });
  expect((await woken.opened).text).toBe("re: wake up");
});

test("close with drainMs lets a running turn finish, and refuses new and queued ones", async () => {
  const { adapter, start } = await onFake();
  const { turn, server } = await start();
  const queued = failureOf(adapter.run("alpha", "later", { whenBusy: "queue" }));
  const closing = adapter.close({ drainMs: 60_000 });
  await expect(adapter.run("beta", "new")).rejects.toMatchObject({ kind: "Unavailable" });
  expect(await queued).toMatchObject({ kind: "Interrupted" });
  server.text("Finished");
  server.complete();
  await closing;
  expect((await turn.result()).text).toBe("Finished");
});

test("a turn that outlasts drainMs is interrupted, and listed after the restart", async () => {
  const store = memoryStore();
  const { adapter, fake, start } = await onFake({ store });
  const { turn } = await start();
  await adapter.close({ drainMs: 1 });
  await expect(turn.result()).rejects.toMatchObject({ kind: "Interrupted" });
  expect((await open({ ...fake.options, store })).recovered().turns).toMatchObject([
    { key: "alpha", toolStarted: false },
  ]);
});

test("boxes enter the history once when their turns are left as the server is recording them", async () => {
  const { model, options } = await setUp(({ lastUserText }) =>
    lastUserText.endsWith("last") ? "Done" : { stall: true },
  );
  const adapter = await open(options);
  // With this many at once, some interrupts land between the server's storing a message and its saying so.
  const keys = Array.from({ length: 25 }, async (_, key) => {
    for (let round = 0; round < 3; round++) {
      await adapter.inbox(`k${key}`).add("THE BOX");
      await (await adapter.startTurn(`k${key}`, "left"))[Symbol.asyncDispose]();
    }
    await adapter.run(`k${key}`, "last");
  });
  await Promise.all(keys);
  const audits = model.requests.filter(({ lastUserText }) => lastUserText.endsWith("last"));
  expect(audits.map((request) => [copiesOf("THE BOX", request), toolsIn(request)])).toEqual(Array(25).fill([3, []]));
});

test("a box in doubt is sent again to a server that cannot list its history", async () => {
  const { adapter, start, fake } = await onFake();
  await adapter.inbox("alpha").add("THE BOX");
  const { turn } = await start();
  await fake.exit(1);
  await failureOf(turn.result());
  expect((await start()).server.input).toEqual(["THE BOX\ngo"]);
});

test("a box stays in doubt when the child dies as it is asked for the thread's file", async () => {
  let path: string;
  const read = ({ reply }, fake) => (fake.children.length === 2 ? fake.exit(1) : reply({ thread: { path } }));
  const handlers = { "thread/turns/list": ({ reply }) => reply({ data: [] }), "thread/read": read };
  const { adapter, start, fake } = await onFake({}, handlers);
  await adapter.inbox("alpha").add("THE BOX");
  const { turn } = await start();
  const item = { type: "UserMessage", client_id: fake.paramsOf("turn/start")[0].clientUserMessageId };
  path = join(scratch({ rollout: JSON.stringify({ payload: { item } }) }), "rollout");
  await fake.exit(1);
  await failureOf(turn.result());
  const attempt = () => start().then(({ server }) => server.input);
  expect(await attempt().catch(attempt)).toEqual(["go"]);
});

test("a job's result and a box enter the history once, at whichever line of their turn the server died", async () => {
  const script = ({ lastUserText, lastToolOutput }) =>
    lastUserText === "zero" && lastToolOutput === undefined ? { toolCall: "lookup" } : "Done";
  for (let kept = 0, more = true; more; kept++) {
    const { codex, model, options } = await setUp(script);
    const running = gate();
    const tools = [{ ...lookup, background: true, execute: () => running.opened }];
    const { adapter, died } = await openMortal({ ...options, tools }, writing("delete", "inbox"));
    await adapter.run("alpha", "zero");
    running.open("THE RESULT");
    await vi.waitUntil(() => adapter.inbox("alpha").size(), 30_000);
    await adapter.inbox("alpha").add("THE BOX");
    await failureOf(adapter.run("alpha", "one"));
    await died;
    cutRollout(codex, (_, index, lines) => {
      const cut = lines.findLastIndex((line) => line.includes('"task_started"')) + kept;
      more = cut <= lines.findIndex(forTheList);
      return index === Math.min(cut, lines.length - 1);
    });

    const after = await open({ ...options, tools });
    await after.run("alpha", "two");
    const copies = ["THE RESULT", "THE BOX"].map((text) => copiesOf(text, model.requests.at(-1)));
    expect(copies, `with ${kept} lines`).toEqual([1, 1]);
    await after.close();
  }
});
