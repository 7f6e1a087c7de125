// A tool runs a turn on another key. That turn works for the tool's own, which pays for it and takes it along when it stops.

import type { TurnResult } from "../../conversations/events.js";
import type { Parts } from "../../conversations/input.js";
import { addUsage, type Usage } from "../../conversations/usage.js";
import { AdapterError } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { Key, Shared } from "../../keys/key.js";
import type { TurnRequest } from "../../keys/turn/request.js";
import type { TurnOptions } from "../../keys/turn/turn.js";
import { whileWaiting } from "./waits.js";

/** What the turns that a turn has called have spent. */
const delegated = new WeakMap<TurnRequest, Usage>();

/** Counts a called turn's work and usage to its caller. */
export const delegation: Feature = {
  turn(_, request) {
    const { caller } = request;
    const payer = callersOf(request).at(-1);
    if (payer) request.note({ payer: { key: payer.key, turnId: payer.record.turnId } });
    return {
      work: caller && (() => caller.running?.countWork(true)),
      metered:
        caller &&
        ((metered) => {
          if (metered.spent) delegated.set(caller, addUsage(delegated.get(caller), metered.spent));
          const subAgent = metered.subAgent ?? { model: request.running?.model };
          for (const hooks of caller.hooks) hooks.metered?.({ ...metered, subAgent });
        }),
      after(_, outcome) {
        const spent = delegated.get(request);
        if (!spent || outcome.status === "failed") return undefined;
        return Promise.resolve({
          ...outcome,
          summary: { ...outcome.summary, usage: addUsage(outcome.summary.usage, spent) },
        });
      },
    };
  },
};

/** Runs a turn for a tool of `caller`, behind whatever else that key has to do. */
export async function delegate(
  shared: Shared,
  caller: TurnRequest,
  name: string,
  input: Parts,
  options: TurnOptions,
): Promise<TurnResult<unknown>> {
  const { keys, state } = shared;
  if (state === "closed") throw new AdapterError("Unavailable", "the adapter is closed", { retryable: false });
  const asked = { input, caller, options: { ...options, context: caller.context, whenBusy: "queue" as const } };
  const run = async ({ starter }: Key): Promise<TurnResult<unknown>> => (await starter.start(asked)).result();
  return keys.use(caller.key, (waiting) => whileWaiting(waiting, name, () => keys.use(name, run)));
}

/** The turns that a turn works for, the nearest first. They may have ended, if a background job made the call. */
export function callersOf({ caller }: TurnRequest): TurnRequest[] {
  return caller ? [caller, ...callersOf(caller)] : [];
}
