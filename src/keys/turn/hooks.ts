import type { ActionEnd, Call, Ruling } from "../../conversations/actions.js";
import { callHost, type Log } from "../../log.js";
import { unlessAborted } from "../../waiting.js";

/** What `beforeTool` gets beside the call. */
export interface BeforeToolContext<Context = unknown> {
  key: string;
  /** The turn's `context`. A sub-agent that has outlived its turn has none. */
  context: Context | undefined;
  /** Aborts when the answer is no longer wanted. */
  signal: AbortSignal;
}

/** What `afterTool` gets beside the call. */
export interface AfterToolContext<Context = unknown> {
  key: string;
  context: Context | undefined;
  output: string;
  success: boolean;
}

/** The host's hooks around every action. */
export interface Hooks {
  beforeTool: ((call: Call, context: BeforeToolContext) => unknown) | undefined;
  afterTool: ((call: Call, context: AfterToolContext) => unknown) | undefined;
  log: Log;
}

const NOT_A_RULING = "it must return nothing, { decline } or { arguments }";

/** Asks `beforeTool`. Whatever goes wrong, the action is declined. */
export async function rule(
  { beforeTool, log }: Hooks,
  call: Call,
  context: BeforeToolContext,
): Promise<Ruling | undefined> {
  try {
    const answer = await unlessAborted(beforeTool?.(structuredClone(call), context), context.signal);
    // `allowed && { … }` gives false, so that cannot mean yes.
    if (answer == null) return undefined;
    const { decline, arguments: changed, ...others } = Object(answer);
    if (decline !== undefined) return { decline: String(decline) || "no reason given" };
    // Any other member may be meant as a no, such as { decision: "decline" }.
    if (Object.keys(others).length > 0) throw new TypeError(NOT_A_RULING);
    if (changed !== undefined) return { arguments: JSON.parse(JSON.stringify(changed)) };
    if (answer.constructor === Object) return undefined;
    throw new TypeError(NOT_A_RULING);
  } catch (err) {
    if (!context.signal.aborted) log("error", { key: context.key, err }, "beforeTool failed; declined");
    return { decline: "the host could not check this action" };
  }
}

/** Tells `afterTool`. A throw goes to the log. */
export function report(
  { afterTool, log }: Hooks,
  call: Call,
  who: Pick<AfterToolContext, "key" | "context">,
  end: ActionEnd,
): Promise<void> {
  return callHost(log, "afterTool", () => afterTool?.(call, { ...who, output: "", success: false, ...end }));
}
