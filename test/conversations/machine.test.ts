import fc from "fast-check";
import { expect, test } from "vitest";
import { Machine } from "../../src/conversations/machine.js";
import { AdapterError } from "../../src/errors.js";

const THREADS = ["a", "b"];
const thread = fc.constantFrom("a", "a", "b", "b", "sub", "unknown");
const whose = fc.constantFrom("current", "current", "current", "earlier", "none");
const requestId = fc.constantFrom(0, 1, 2, 3, "0", "1");

const move = fc.oneof(
  { weight: 4, arbitrary: fc.record({ do: fc.constantFrom("begin", "confirm"), thread }) },
  fc.record({ do: fc.constantFrom("stop", "fail", "conclude", "selfStart", "spawn"), thread }),
  { weight: 2, arbitrary: fc.record({ do: fc.constantFrom("text", "text", "quiet", "end"), thread, whose }) },
  {
    weight: 4,
    arbitrary: fc.record({
      do: fc.constant("request"),
      kind: fc.constantFrom("call", "call", "call", "approval", "malformed", "unknown"),
      id: requestId,
      callId: fc.constantFrom("c1", "c2", "c3", "c4"),
      thread,
      whose,
    }),
  },
  { weight: 2, arbitrary: fc.record({ do: fc.constant("answer"), which: fc.nat() }) },
  fc.record({ do: fc.constant("withdraw"), id: requestId, thread }),
);

/** Plays both the server and the host against one machine, and checks every effect as it comes. */
function play(moves) {
  const machine = new Machine({ maxHeldEvents: 6, maxOpenCalls: 3 });
  const turns = [];
  const current = {};
  const unanswered = new Map();
  const handedOut = [];
  for (const id of THREADS) machine.attach(id, id, "fresh");

  function begin(threadId, id = `turn-${turns.length}`) {
    const turn = { id, threadId, settled: 0, interrupts: 0, callIds: [] };
    const began = machine.begin(threadId, turn);
    expect(began).toBe(THREADS.includes(threadId) && !current[threadId]);
    if (began) {
      turns.push(turn);
      current[threadId] = turn;
    }
    return turn;
  }

  function answered(id) {
    expect(unanswered.delete(id), `request ${JSON.stringify(id)} was answered twice`).toBe(true);
  }

  function perform(effects) {
    for (const effect of effects) {
      const { turn } = effect;
      if (turn) expect(turn.settled, `${effect.type} after the turn settled`).toBe(0);
      if (effect.type === "settle") {
        turn.settled++;
        current[turn.threadId] = undefined;
      }
      if (effect.type === "interrupt") expect(++turn.interrupts).toBe(1);
      if (effect.type === "emit") expect([turn.id, turn.threadId]).toContain(effect.event.delta);
      if (effect.type === "reject") answered(effect.id);
      if (effect.type === "refuse") answered(effect.ask.id);
      if (effect.type === "adopt") perform(machine.confirm(begin(effect.owner, effect.turnId), effect.turnId));
      if (effect.type === "ask") {
        handedOut.push(effect.ask);
        expect(effect.ask.thread === "sub" ? "a" : effect.ask.thread).toBe(turn.threadId);
        if (effect.ask.kind === "call") {
          expect(turn.callIds).not.toContain(effect.ask.call.callId);
          turn.callIds.push(effect.ask.call.callId);
        }
      }
    }
  }

  for (const [index, move] of moves.entries()) {
    const threadId = move.thread;
    const turn = current[threadId];
    const turnId = { current: turn?.id, earlier: "earlier", none: undefined }[move.whose];
    const receive = (signal) => perform(machine.receive({ threadId, turnId, ...signal }));
    if (move.do === "begin" && threadId !== "sub") begin(threadId);
    if (move.do === "confirm" && turn) perform(machine.confirm(turn, turn.id));
    if (move.do === "stop") perform(machine.stop(turn));
    if (move.do === "fail") perform(machine.fail(new AdapterError("Store", "scripted"), threadId));
    if (move.do === "conclude") perform(machine.conclude(turn, { status: "interrupted" }));
    if (move.do === "selfStart") receive({ type: "started", turnId: `own-${index}` });
    if (move.do === "spawn") receive({ type: "spawned", threadId: "a", childId: "sub" });
    if (move.do === "text") receive({ type: "text", delta: turnId ?? threadId });
    if (move.do === "quiet") receive({ type: "quiet" });
    if (move.do === "end") receive({ type: "ended", ending: { status: "completed" } });
    if (move.do === "request") {
      const { id, kind, callId } = move;
      const ask = { id, kind, call: { callId }, thread: threadId };
      const repeated = unanswered.has(id);
      unanswered.set(id, ask);
      receive({
        type: "request",
        id,
        ...(kind === "call" || kind === "approval" ? { ask } : { flaw: kind, message: kind }),
      });
      if (repeated) expect(unanswered.has(id) || handedOut.includes(ask)).toBe(false);
    }
    if (move.do === "withdraw" && unanswered.get(move.id)?.thread === threadId) {
      unanswered.delete(move.id);
      receive({ type: "withdrawn", id: move.id });
    }
    if (move.do === "answer" && handedOut.length > 0) {
      const ask = handedOut[move.which % handedOut.length];
      const stillOpen = unanswered.get(ask.id) === ask;
      expect(machine.claim(ask)).toBe(stillOpen);
      if (stillOpen) answered(ask.id);
    }
  }

  for (const id of THREADS) {
    while (current[id]) {
      const turn = current[id];
      perform(machine.confirm(turn, turn.id));
      perform(machine.receive({ type: "ended", threadId: id, turnId: turn.id, ending: { status: "completed" } }));
    }
  }
  expect(machine.abandon(new AdapterError("Unavailable", "nothing should be left"))).toEqual([]);
  expect(turns.map(({ settled }) => settled)).toEqual(turns.map(() => 1));
  expect([...unanswered.keys()]).toEqual([]);
  return { turns: turns.length, asks: handedOut.length };
}

test("over random interleavings, every turn settles once and every request is answered once", () => {
  const seen = { turns: 0, asks: 0 };
  const property = fc.property(fc.array(move, { maxLength: 80, size: "max" }), (moves) => {
    const { turns, asks } = play(moves);
    seen.turns += turns;
    seen.asks += asks;
  });
  fc.assert(property, { seed: 20_261_225, numRuns: 2000 });
  expect(Math.min(seen.turns, seen.asks)).toBeGreaterThan(1000);
});
