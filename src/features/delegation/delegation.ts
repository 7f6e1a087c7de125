// A tool runs a turn on another key. That turn works for the tool's own, which pays for it and takes it along when it stops.

import type { TurnResult } from "../../conversations/events.js";
import type { Parts } from "../../conversations/input.js";
import { addUsage, type Usage } from "../../conversations/usage.js";
import { AdapterError } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { Shared } from "../../keys/key.js";
import type { TurnRequest } from "../../keys/turn/request.js";
import type { TurnOptions } from "../../keys/turn/turn.js";

/** What the turns that a turn has called have spent. */
const delegated = new WeakMap<TurnRequest, Usage>();

/** Counts a called turn's work and usage to its caller. */
export const delegation: Feature = {
  turn(_, request) {
    const { caller } = request;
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
export function delegate(
  { keys, state }: Shared,
  caller: TurnRequest,
  name: string,
  input: Parts,
  options: TurnOptions,
): Promise<TurnResult<unknown>> {
  if (state === "closed") throw new AdapterError("Unavailable", "the adapter is closed", { retryable: false });
  const cycle = pathTo(
    caller.key,
    name,
    keys.all().flatMap(({ runner }) => runner.requests),
  );
  if (cycle) {
    const message = `the keys ${[caller.key, ...cycle].map((key) => JSON.stringify(key)).join(" → ")} would each wait for the next. Call a key that is not waiting for this one`;
    throw new AdapterError("InvalidArgument", message, { code: "cycle" });
  }
  const asked = { input, caller, options: { ...options, context: caller.context, whenBusy: "queue" as const } };
  return keys.use(name, async ({ starter }) => (await starter.start(asked)).result());
}

/** The keys by which `from` waits for `goal`, if it does. Calls that would close a circle are refused, so there is none. */
function pathTo(goal: string, from: string, requests: TurnRequest[]): string[] | undefined {
  if (from === goal) return [from];
  for (const { key } of requests.filter(({ caller }) => caller?.key === from)) {
    const rest = pathTo(goal, key, requests);
    if (rest) return [from, ...rest];
  }
}
