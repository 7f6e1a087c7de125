import { onTestFinished } from "vitest";
import { Adapter } from "../../src/index.js";
import { gate } from "./gate.js";

/**
 * An adapter whose host can die, as far as the store can tell: its keys are freed, and no later write lands.
 * It dies when told to, or at the first write that `fatal` picks.
 */
export async function openMortal({ store, ...options }, fatal = (_changes) => false) {
  const session = await store.open();
  const died = gate();
  let dead = false;
  const die = () => {
    dead = true;
    died.open(session.close().then(() => adapter.close()));
    return died.opened;
  };
  const write = async (changes) => {
    if (!dead && fatal(changes)) void die();
    if (dead) throw new Error("the host is dead");
    await session.write(changes);
  };
  const adapter = await Adapter.open({ ...options, store: { open: async () => ({ ...session, write }) } });
  onTestFinished(() => adapter.close());
  return { adapter, die, died: died.opened };
}

/** Picks the writes that have such a change. */
export function writing(op, kind) {
  return (changes) => changes.some((change) => change.op === op && change.kind === kind);
}

/** A store that can take all its keys from an adapter, as PostgreSQL's does after a long outage. */
export function losable(session) {
  const owned = new Set();
  let onLost;
  const own = {
    ...session,
    claim: async (key) => (await session.claim(key)) && Boolean(owned.add(key)),
    release: (key) => session.release(key).then(() => void owned.delete(key)),
    onLost(listener) {
      onLost = listener;
    },
  };
  return { store: { open: async () => own }, lose: () => onLost([...owned]) };
}
