// Turns that the server starts: compactions and follow-ups, which somebody has claimed, and its own, for `onTurn`.

import type { Parts } from "../conversations/input.js";
import { AdapterError } from "../errors.js";
import { deferred, ignore, within } from "../waiting.js";
import { activate, type Boarding, newTurnRecord } from "./active.js";
import type { Active, Conversation, Loaded, Ticket } from "./conversation.js";
import type { Core } from "./core.js";
import { callHost } from "./log.js";
import { OpenTicket } from "./ticket.js";
import type { Turn } from "./turn.js";

/** Takes on a turn that the server has started. */
export function adopt(core: Core, conversation: Conversation, turnId: string): void {
  const { loaded, claimant } = conversation;
  if (!loaded) return;
  conversation.claimant = undefined;
  if (claimant) claimant(loaded, turnId);
  else announce(core, take(core, conversation, loaded, turnId).turn);
}

/** Hands a turn that no caller waits for to `onTurn`, or else lets it run unattended. */
export function announce({ options, log }: Core, turn: Turn<unknown>): void {
  const unattended = (): Promise<unknown> =>
    turn.result().catch((err) => log("warn", { key: turn.key, err }, "a turn that nobody awaited failed"));
  if (!options.onTurn) return void unattended();
  void callHost(log, "onTurn", async () => {
    try {
      await options.onTurn?.(turn as Turn);
    } catch (error) {
      turn.result().catch(ignore);
      throw error;
    }
  });
}

/** Stops the next turn that the server starts, whose caller has been told that it failed. */
export function disownNext(core: Core, conversation: Conversation): void {
  conversation.claimant = (loaded, turnId) => void take(core, conversation, loaded, turnId).turn[Symbol.asyncDispose]();
}

/**
 * Runs `ask`, which has the server start a turn, and gives that turn to `boarding`. It gives nothing if `ask` says
 * that none will come.
 */
export async function claimNext(
  core: Core,
  conversation: Conversation,
  { link }: Loaded,
  boarding: Boarding,
  ask: (claimed: Promise<unknown>) => Promise<boolean>,
): Promise<Active | undefined> {
  const claimed = deferred<Active>();
  let active: Active | undefined;
  conversation.claimant = (loaded, turnId) => {
    active = take(core, conversation, loaded, turnId, boarding);
    claimed.resolve(active);
  };
  const forget = link.whenSevered(claimed.reject);
  const { requestMs } = core.options.timeouts;
  try {
    if (!(await ask(claimed.promise))) return active;
    if (await within(claimed.promise, requestMs)) return await claimed.promise;
    const message = `the server did not start the turn that it had accepted within ${requestMs} ms (timeouts.requestMs)`;
    throw new AdapterError("Timeout", message, { retryable: false });
  } catch (error) {
    if (!active) throw error;
    return active;
  } finally {
    forget();
    if (!active) conversation.claimant = undefined;
  }
}

/** Leaves a queued turn with the server, to follow the one `ahead`. It gives nothing if we must start it ourselves. */
export async function followUp(
  core: Core,
  conversation: Conversation,
  ahead: Ticket,
  boarding: Boarding,
  input: Parts,
): Promise<Active | undefined> {
  const { key } = conversation;
  await ahead.started.catch(ignore);
  // What the server would not do for a follow-up: apply new settings, and drain the inbox.
  const [settings, waiting] = await Promise.all([core.settings(key), core.ledger.count("inbox", key)]);
  const { active, loaded } = conversation;
  if (active?.ticket !== ahead || !active.live.steerable || boarding.ticket.signal.aborted) return undefined;
  if (loaded?.settings.hash !== settings.hash || waiting > 0) return undefined;
  return claimNext(core, conversation, loaded, boarding, async (claimed) => {
    if (!(await loaded.thread.followUp?.(active.live.id, input))) return false;
    return ahead.result.then(
      ({ status, completionReason }) => status === "completed" && completionReason !== "wait_user",
      // A turn that failed on our side may have completed on the server's.
      async ({ kind }: AdapterError) => {
        if (kind !== "Server") await within(claimed, core.options.timeouts.graceMs);
        return false;
      },
    );
  });
}

function take(core: Core, conversation: Conversation, loaded: Loaded, turnId: string, boarding?: Boarding): Active {
  const given = boarding ?? { ticket: new OpenTicket(core, conversation, {}), record: newTurnRecord() };
  given.record.turnId = turnId;
  const active = activate(core, conversation, loaded, given);
  active.live.confirm(turnId);
  return active;
}
