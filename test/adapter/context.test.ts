// Whose action it is: a tool runs with the context of whoever asked, and never with another's or without it.

import { expect, test, vi } from "vitest";
import { z } from "zod";
import { memoryStore } from "../../src/index.js";
import { pending } from "../support/deferring.js";
import { gate } from "../support/gate.js";
import { listening } from "../support/listening.js";
import { open, startCodex } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";

/** A host whose model calls the tool `act` once for each message, after `go` for the one that says "slow". */
async function setUp(more = {}) {
  const go = gate();
  const codex = await startCodex(({ lastUserText, lastToolOutput }) => {
    if (lastToolOutput !== undefined && /^acted|was not JSON/.test(lastToolOutput)) return '"ok"';
    return [{ waitFor: lastUserText === "slow" && go.opened }, { toolCall: "act", arguments: { for: lastUserText } }];
  });
  const acts = [];
  const execute = (args, { context }) => `acted ${acts.push([args.for, context])}`;
  const tools = [{ name: "act", description: "", inputSchema: { type: "object" }, execute, ...more }];
  const acted = (count) => vi.waitUntil(() => acts.length >= count && acts, { timeout: 30_000 });
  return { go, acted, acts, codex, options: { ...codex.options, tools, store: memoryStore() } };
}

test("an entry that comes during another's turn gets a turn of its own, with its own context", async () => {
  const { go, acted, codex, options } = await setUp();
  const adapter = await open(options);
  const admin = adapter.run("room", "slow", { context: { user: "admin" } });
  await codex.model.nextRequest();
  await adapter.inbox("room").add("guest says", { deliver: "now", context: { user: "guest" } });
  await adapter.inbox("room").add("nobody says", { deliver: "wake" });
  go.open();
  await admin;
  expect(await acted(3)).toEqual([
    ["slow", { user: "admin" }],
    ["guest says", { user: "guest" }],
    ["nobody says", undefined],
  ]);
});

test("an entry joins a turn with an equal context, and one for the next turn waits for such a turn", async () => {
  const { go, acts, codex, options } = await setUp();
  const adapter = await open(options);
  const inbox = adapter.inbox("room");
  await inbox.add("for the guest", { context: { user: "guest" } });
  const admin = adapter.run("room", "slow", { context: { user: "admin", level: 1 } });
  await codex.model.nextRequest();
  await inbox.add("also", { deliver: "now", context: { level: 1, user: "admin" } });
  go.open();
  await admin;
  expect(await inbox.list()).toMatchObject([{ input: ["for the guest"], context: { user: "guest" } }]);
  await adapter.run("room", [], { context: { user: "guest" } });
  expect(acts.slice(-2)).toEqual([
    ["also", { user: "admin", level: 1 }],
    ["for the guest", { user: "guest" }],
  ]);
  await expect(inbox.add("x", { context: new Map() })).rejects.toMatchObject({ code: "contextNotJson" });
});

test.for([
  ["JSON", { user: 7 }, [{ user: 7 }]],
  ["not JSON", { db: new Map() }, []],
])(
  "after a deferred approval and a restart, a context that is %s is the tool's, or the call fails",
  async ([, context, seen]) => {
    const { acts, codex, options } = await setUp({ needsApproval: true });
    const first = await open({ ...options, onApproval: () => "defer" });
    first.run("room", "pay", { context }).catch(() => {});
    const { id } = await pending(first);
    await first.close();
    const turns = gate();
    const second = await open({ ...options, onApproval: () => "accept", onTurn: (turn) => turns.open(turn.result()) });
    await second.decide(id, "accept");
    await turns.opened;
    expect(acts.map(([, given]) => given)).toEqual(seen);
    expect(codex.model.requests.at(-1).lastToolOutput).toMatch(seen[0] ? "acted" : "`context` was not JSON");
  },
);

test("a turn that another host picks up keeps its context and its outputSchema, for a repeat too", async () => {
  const { go, acts, codex, options } = await setUp();
  const { env, ...shared } = { ...options, connect: (await listening(codex)).direct };
  const first = await open(shared);
  const asked = { context: { user: 7 }, outputSchema: z.object({ n: z.number() }), idempotencyKey: "once" };
  await first.startTurn("room", "slow", asked);
  await codex.model.nextRequest();
  await first.close();
  const picked = gate();
  const second = await open({ ...shared, onTurn: (turn) => picked.open({ failure: failureOf(turn.result()) }) });
  const { failure } = await picked.opened;
  const repeat = failureOf(second.run("room", "slow", asked));
  go.open();
  expect([await failure, await repeat]).toMatchObject([{ kind: "InvalidOutput" }, { kind: "InvalidOutput" }]);
  expect(acts).toEqual([["slow", { user: 7 }]]);
});
