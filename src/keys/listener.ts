import type { SessionListener } from "../servers/session.js";
import { ignore } from "../waiting.js";
import type { KeyRegistry } from "./registry.js";
import { admit } from "./turn/built-ins.js";

/** Takes what a server says beyond a single turn to the key that it is about. */
export function listenerFor(keys: KeyRegistry): Omit<SessionListener, "answer" | "notification"> {
  return {
    adopt: (key, turnId) => keys.peek(key)?.turns.adopt(turnId),
    halt: (key, turnId) => void keys.peek(key)?.thread.loaded?.thread.interrupt(turnId).catch(ignore),
    leftovers: (key, running) => keys.peek(key)?.runner.dispatch({ type: "leftovers", running }),
    threadOf: (key) => keys.peek(key)?.thread.loaded?.thread,
    unloaded: (key) => keys.peek(key)?.thread.forget(),
    async admit(name, action) {
      const key = name === undefined ? undefined : keys.peek(name);
      return key ? key.runner.hold(() => admit(key, action)) : { decline: "the conversation is not open" };
    },
    async beforeStop(name, signal) {
      const turn = name === undefined ? undefined : keys.peek(name)?.runner.active?.running;
      // The question comes by another way than the reply that names its turn, and can overtake that.
      await turn?.named.promise.catch(ignore);
      if (!turn?.steerable) return undefined;
      for (const { stopping } of turn.request.hooks) {
        const reason = await stopping?.(turn, AbortSignal.any([signal, turn.cutShort]));
        if (reason !== undefined) return reason;
      }
    },
    usage(name, metered) {
      const key = keys.peek(name);
      const request = key?.runner.active;
      if (request) for (const hooks of request.hooks) hooks.metered?.(metered);
      else for (const feature of key?.shared.features ?? []) if (key) feature.metered?.(key, metered);
    },
  };
}
