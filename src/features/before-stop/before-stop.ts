// The host checks the agent's work as it is about to end its turn, and may send it back with a reason.

import type { TurnResult } from "../../conversations/events.js";
import { AdapterError, asAdapterError } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { BeforeToolContext } from "../../keys/turn/hooks.js";
import { conclude } from "../../keys/turn/outcome.js";
import type { RunningTurn } from "../../keys/turn/running-turn.js";
import { unlessAborted } from "../../waiting.js";

/** What `beforeStop` may answer beside nothing. The agent is told the reason, and goes on in the same turn. */
export type StopRuling = { continue: string };

type BeforeStop = (result: TurnResult<unknown> & { status: "completed" }, context: BeforeToolContext) => unknown;

/** Asks the host before each turn ends. A turn that it could not check fails. */
export function checkingStops(beforeStop: BeforeStop): Feature {
  return {
    turn({ shared }, request) {
      if (request.review) return undefined;
      let rounds = 0;
      let isChecked = false;
      let hasAnswered = false;
      return {
        event: ({ type }) => {
          hasAnswered ||= type === "text" || type === "item" || type === "toolCall";
        },
        async stopping(turn, signal) {
          try {
            const reason = await ask(beforeStop, turn, signal);
            isChecked = reason === undefined;
            if (reason === undefined) return undefined;
            const { maxStopRounds } = shared.limits;
            if (++rounds > maxStopRounds) {
              const message = `beforeStop has sent the agent back ${maxStopRounds} times (limits.maxStopRounds), and is still not content: ${reason.slice(0, 500)}`;
              throw new AdapterError("LimitExceeded", message, { code: "stopRounds" });
            }
            turn.session.machine.sendBack(turn);
            // The turn's next model call counts against its budget before it is made.
            for (const hooks of request.hooks) hooks.sentBack?.();
            return turn.steerable ? reason : undefined;
          } catch (error) {
            if (!signal.aborted) turn.stop(asAdapterError(error, "InvalidArgument", "beforeStop failed"));
            return undefined;
          }
        },
        async after(turn, outcome) {
          // A compaction has no answer, and a turn that was picked up may have been checked by its last host.
          if (outcome.status !== "completed" || isChecked || !hasAnswered || (turn.begun && rounds === 0))
            return outcome;
          const message =
            "the server ended the turn before beforeStop had accepted it. Check that no other hook on its stop ends turns";
          return {
            status: "failed",
            error: new AdapterError("Protocol", message, { code: "hooksRefused", text: outcome.summary.text }),
          };
        },
      };
    },
  };
}

/** The reason to go on, if there is one. An answer that does not fit the turn's schema is one. */
async function ask(beforeStop: BeforeStop, turn: RunningTurn, signal: AbortSignal): Promise<string | undefined> {
  const { key, context, session, thread, request, shared } = turn;
  const { lastAnswer = "", text = "", ...spent } = session.machine.soFar(turn) ?? {};
  const summary = { ...spent, text: request.format ? lastAnswer : text, threadId: thread.id, turnId: turn.id };
  const conclusion = await conclude({ status: "completed", summary }, request.format);
  if (conclusion.error) return conclusion.error.message;
  const check = (): unknown => beforeStop(conclusion.result as Parameters<BeforeStop>[0], { key, context, signal });
  // As with a tool, a turn that the check runs shares this turn's place among the running ones.
  const answer = await unlessAborted(shared.keys.runTool(request, check), signal);
  if (answer == null) return undefined;
  const { continue: reason, ...others } = Object(answer);
  if (Object.keys(others).length === 0 && typeof reason === "string" && reason.trim() !== "") return reason;
  throw new TypeError("it must return nothing, or { continue } with a reason");
}
