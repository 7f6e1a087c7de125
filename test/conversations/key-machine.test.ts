// The machine in a small world of our own, which carries out its effects in whatever order the seed chooses.

import fc from "fast-check";
import { expect, test } from "vitest";
import { closeAsFound, closeByReceipt, closeWithTurn, recordedEntries } from "../../src/conversations/deliveries.js";
import { activityOf, NEW_KEY, step, WAKE_ATTEMPTS } from "../../src/conversations/key-machine.js";

function world() {
  let state = NEW_KEY;
  let serial = 0;
  let deliveries = [];
  const [accepted, history, stored, settlements, stopped] = [[], [], new Map(), new Map(), new Set()];
  /** What is under way. Each takes whether it goes well. */
  const pending = [];
  const later = (act) => pending.push(act);
  const newTurn = () => settlements.set(++serial, 0) && serial;

  function dispatch(event) {
    let effects;
    [state, effects] = step(state, event);
    for (const effect of effects) {
      if (effect.type === "settle") settlements.set(effect.work, settlements.get(effect.work) + 1);
      else if (effect.type === "start") later((well) => prepare(effect.work, well));
      else if (effect.type === "wake") dispatch({ type: "accepted", kind: "wake", work: newTurn() });
      else if (effect.type === "retryWake") later(() => dispatch({ type: "wakeDue" }));
      else if (effect.type === "retryWrite") later((well) => write([], well));
      else for (const id of effect.entries) stopped.add(id);
    }
  }

  function write(changes, well, isFact = true) {
    if (!well) return void dispatch({ type: "writeFailed", keep: isFact ? changes : [], blocks: isFact });
    for (const { id, deliver } of [...state.unwritten, ...changes])
      deliver ? stored.set(id, deliver) : stored.delete(id);
    dispatch({ type: "written" });
    return true;
  }

  function close(closed, well) {
    deliveries = deliveries.filter((each) => !closed.some(({ delivery }) => delivery === each));
    const entries = recordedEntries(closed);
    dispatch({ type: "wantNoTurn", entries });
    return write(
      entries.map((id) => ({ id })),
      well,
    );
  }

  function prepare(work, well) {
    if (state.phase.work !== work) return later((again) => prepare(work, again));
    const isWanted = state.open.includes(work);
    const found = deliveries.filter(({ entries }) => history.includes(entries[0])).map(({ id }) => id);
    if (!isWanted || !close(closeAsFound(deliveries, deliveries, found), well)) {
      dispatch({ type: "settled", work, verdict: "failed" });
      return dispatch({ type: "released", work });
    }
    const delivery = { id: `receipt ${work}`, entries: [...stored.keys()], turn: work };
    deliveries = [...deliveries, delivery];
    dispatch({ type: "sent", work });
    later((lives) => {
      if (!lives) return end(work, "failed");
      history.push(...delivery.entries);
      later((heard) => {
        if (!heard) return end(work, "failed");
        close(closeByReceipt(deliveries, [delivery.id], true), work % 3 > 0);
        later((completes) => end(work, completes ? "completed" : "interrupted"));
      });
    });
  }

  /** A turn that `failed` has lost its child, so what it recorded is unknown. */
  function end(work, verdict) {
    dispatch({ type: "ended", work });
    later((well) => {
      close(closeWithTurn(deliveries, [work], verdict === "completed" ? "recorded" : "unknown"), well);
      dispatch({ type: "finished", work, verdict });
    });
  }

  function enter(deliver, well, isFact) {
    const id = `entry ${++serial}`;
    if (!write([{ id, deliver }], well, isFact) && !isFact) return;
    accepted.push(id);
    if (deliver === "wake") dispatch({ type: "wantTurn", entries: [id] });
  }

  const acts = {
    turn: () => dispatch({ type: "accepted", kind: "turn", work: newTurn() }),
    task: () => dispatch({ type: "accepted", kind: "task", work: `task ${++serial}` }),
    abort: (_, pick) =>
      dispatch({ type: "settled", work: state.open[pick % state.open.length], verdict: "interrupted" }),
    entry: (well) => enter("next", well, false),
    wake: (well) => enter("wake", well, false),
    job() {
      dispatch({ type: "hold" });
      later((well) => [enter("wake", well, true), dispatch({ type: "letGo" })]);
    },
    serverTurn() {
      if ("paused" in state.phase) return;
      const work = newTurn();
      dispatch({ type: "serverTurn", work });
      later(() => end(work, "completed"));
    },
    /** All that the key had in memory is gone. */
    unload() {
      if (activityOf(state) === "atRest") state = NEW_KEY;
    },
    advance: (well, pick) => pending.splice(pick % pending.length, 1)[0]?.(well),
  };
  const finish = () => {
    for (let steps = 0; pending.length > 0; steps++) {
      expect(steps).toBeLessThan(10_000);
      pending.shift()(true);
    }
  };
  return { acts, finish, accepted, history, stored, settlements, stopped, activity: () => activityOf(state) };
}

test("whatever happens to a key, every turn settles once, and nothing accepted is lost or doubled", () => {
  const names = [...Object.keys(world().acts), ...Array(7).fill("advance")];
  const act = fc.tuple(fc.constantFrom(...names), fc.integer({ min: 0, max: 3 }), fc.nat(5));
  const property = fc.property(fc.array(act, { maxLength: 120, size: "max" }), (script) => {
    const { acts, finish, accepted, history, stored, settlements, stopped, activity } = world();
    for (const [name, luck, pick] of script) acts[name](luck > 0, pick);
    finish();
    expect(activity()).toBe("atRest");
    const stranded = [...stored].filter(([id, deliver]) => deliver === "wake" && !stopped.has(id));
    expect(stranded).toEqual([]);
    acts.turn();
    finish();
    expect([...settlements.values()].filter((count) => count !== 1)).toEqual([]);
    expect(history.toSorted()).toEqual(accepted.toSorted());
    expect(stored.size).toBe(0);
  });
  fc.assert(property, { seed: 12, numRuns: 500 });
});

test("a wake that keeps failing is tried a bounded number of times", () => {
  let [state, effects] = step(NEW_KEY, { type: "wantTurn", entries: ["e"] });
  let attempts = 0;
  while (effects.some(({ type }) => type === "wake")) {
    const work = ++attempts;
    const events = [
      { type: "accepted", kind: "wake" },
      { type: "settled", verdict: "failed" },
      { type: "released" },
      { type: "wakeDue" },
    ];
    for (const event of events) [state, effects] = step(state, { ...event, work });
  }
  expect([attempts, activityOf(state)]).toEqual([WAKE_ATTEMPTS, "atRest"]);
});
