// The server's own tools, which it holds until they have passed the same gate as the host's.

import type { Action, Admission, Call } from "../../conversations/actions.js";
import type { Proposal } from "../../conversations/requests.js";
import { failure } from "../../tools/results.js";
import { ignore } from "../../waiting.js";
import type { Key } from "../key.js";
import { Actions } from "./actions.js";
import { report } from "./hooks.js";

const STOPPED = { decline: "the turn is being stopped" };

/** Decides whether an action may run. If it rejects, the action does not. */
export async function admit(key: Key, action: Action): Promise<Admission> {
  const turn = key.runner.active?.running;
  if (action.admitted) {
    const context = { key: key.name, context: turn?.context };
    return {
      ended: async (end) => void (end && key.shared.afterTool && (await report(key.shared, action.call, context, end))),
    };
  }
  // The action comes by another way than the reply that names its turn, and can overtake that.
  await turn?.named.promise;
  if (turn && !turn.steerable) return STOPPED;
  const signal = turn ? AbortSignal.any([action.signal, turn.cutShort]) : action.signal;
  const gate = turn?.actions ?? new Actions(key, undefined);
  const { isolation, approvalPolicy } = key.thread.loaded?.settings.thread ?? {};
  let changed: unknown;
  const screened = await gate
    .screen(action.call, signal, {
      revise(args) {
        changed = args;
        return withArguments(action.call, args);
      },
      // The server takes an approval as leave to run outside the sandbox, so for an isolated key it is we who ask.
      proposal: (call) => (isolation && approvalPolicy === "untrusted" ? proposalOf(call, action) : undefined),
    })
    .catch((err) => {
      key.shared.log(
        "error",
        { key: key.name, type: action.call.type, err },
        "beforeTool gave arguments that this action cannot take; declined",
      );
      return { declined: "the host changed this action's arguments, and they are not valid" };
    });
  if ("declined" in screened) return { decline: screened.declined ?? "the user declined" };
  if (signal.aborted) return STOPPED;

  const begun = gate.begin(screened.call, { turnId: action.turnId });
  await begun.written;
  return {
    arguments: changed,
    ended(end) {
      const failed = failure(end ? "tool_error" : "aborted", end?.output ?? "");
      return begun.finish(end?.success ? { ok: true, value: end.output } : failed, []).catch(ignore);
    },
  };
}

/** The call with other arguments. It throws if it cannot take these. */
function withArguments(call: Call, changed: unknown): Call {
  const { command } = Object(changed);
  if (call.type === "command" && typeof command === "string") return { ...call, command };
  if (call.type === "tool" && changed?.constructor === Object) return { ...call, arguments: changed };
  throw new TypeError("a command takes { command }, a tool an object, and a file change nothing");
}

function proposalOf(call: Call, { changes = [] }: Action): Proposal | undefined {
  const decisions: Proposal["decisions"] = ["accept", "decline", "cancel"];
  if (call.type !== "command") return call.type === "tool" ? undefined : { type: "fileChange", changes, decisions };
  const { id, ...command } = call;
  return { ...command, decisions };
}
