// How a turn comes to run: accepted at once, then in line for its key, then prepared, then sent.

import type { Progress } from "../conversations/events.js";
import type { Parts } from "../conversations/input.js";
import { AdapterError, asAdapterError, unretryable } from "../errors.js";
import { put, remove } from "../store/ledger.js";
import { answerFormat } from "../tools/answer-format.js";
import { ignore, unlessAborted } from "../waiting.js";
import { activate, newTurnRecord } from "./active.js";
import { compactBefore } from "./compaction.js";
import type { Conversation } from "./conversation.js";
import type { Core } from "./core.js";
import { conclusionOf, recall, replay } from "./idempotency.js";
import { deliverUrgent, draw } from "./inbox.js";
import { busy, own } from "./ownership.js";
import { announce, disownNext, followUp } from "./server-turns.js";
import { loadThread } from "./threads.js";
import { OpenTicket, orInterrupted } from "./ticket.js";
import type { Turn, TurnOptions } from "./turn.js";

/** Accepts a turn or refuses it, in the caller's own tick, and resolves once the server has named it. */
export function startTurn(core: Core, key: string, input: Parts, options: TurnOptions): Promise<Turn<unknown>> {
  return core.keys.use(key, async (conversation) => {
    const { tickets } = conversation;
    const { maxQueuedTurns } = core.options.limits;
    const first = options.idempotencyKey && tickets.find((each) => each.idempotencyKey === options.idempotencyKey);
    if (first) return replay(core, key, { result: await orInterrupted(first.result, options.signal) });
    if (tickets.length > 0 && options.whenBusy !== "queue") return repeatWhileBusy(core, key, options);
    if (tickets.length > maxQueuedTurns) {
      throw new AdapterError(
        "LimitExceeded",
        `${maxQueuedTurns} turns are waiting on this key already (limits.maxQueuedTurns)`,
        { retryable: true },
      );
    }
    const ahead = tickets.at(-1);
    const ticket = new OpenTicket(core, conversation, options);
    const following =
      ahead && mayFollow(core, input, options)
        ? followUp(core, conversation, ahead, { ticket, record: newTurnRecord(), context: options.context }, input)
        : undefined;
    following?.catch(ignore);
    void core.keys.use(key, () =>
      conversation
        .inOrder(
          "thread",
          async () => (following && (await following))?.over ?? run(core, conversation, ticket, input, options),
        )
        .catch((error) => {
          ticket.close({ error: asAdapterError(error, "Protocol", "the turn could not start") });
          core.wake(conversation);
        }),
    );
    return ticket.started;
  });
}

/** Starts a turn for the inbox entries that ask for one, unless the key has a turn that will get to them. */
export function wake(core: Core, conversation: Conversation): void {
  const { key } = conversation;
  if (conversation.waking.length === 0 || conversation.tickets.length > 0 || core.state !== "open") return;
  conversation.waking = [];
  startTurn(core, key, [], {}).then(
    (turn) => announce(core, turn),
    (err) => core.log("warn", { key, err }, "an inbox entry could not start its turn, and waits for the next"),
  );
}

/** A repeat of a turn that has ended needs no place on its key. Anything else is `Busy`. */
async function repeatWhileBusy(
  core: Core,
  key: string,
  { idempotencyKey, outputSchema }: TurnOptions,
): Promise<Turn<unknown>> {
  const remembered = idempotencyKey && (await core.ledger.get("receipt", key, idempotencyKey));
  if (!remembered || "cutOff" in remembered) throw busy(key);
  return replay(core, key, await conclusionOf(remembered, outputSchema && (await answerFormat(outputSchema))));
}

/** Whether a queued turn can wait in the server's line rather than ours, where it cannot be counted or taken back. */
function mayFollow({ supervisor, options }: Core, input: Parts, { signal, idempotencyKey }: TurnOptions): boolean {
  const capped = Number.isFinite(options.limits.maxConcurrentTurns);
  return supervisor.info.capabilities.followUp && input.length > 0 && !signal && !idempotencyKey && !capped;
}

async function run(
  core: Core,
  conversation: Conversation,
  ticket: OpenTicket,
  input: Parts,
  options: TurnOptions,
): Promise<void> {
  const { key } = conversation;
  const { signal } = ticket;
  const { context, model, reasoningEffort, outputSchema: schema } = options;
  signal.throwIfAborted();
  const format = schema && (await answerFormat(schema));
  const admission = core.admit(ticket.result);
  if (admission) await core.keys.park(conversation, unlessAborted(admission, signal));
  const { idempotencyKey } = options;
  const remembered = await (idempotencyKey
    ? recall(core, conversation, idempotencyKey, signal)
    : own(core, conversation));
  if (remembered) {
    const conclusion = await conclusionOf(remembered, format);
    ticket.hand(replay(core, key, conclusion));
    ticket.close(conclusion);
    return core.wake(conversation);
  }
  // Before a thread is started: the entry that woke this turn may have gone with its conversation.
  if (input.length === 0 && (await core.ledger.count("inbox", key)) === 0) throw nothingToSay();
  const settings = await unlessAborted(core.settings(key), signal);
  const record = newTurnRecord(idempotencyKey);
  let prelude: Progress[] | undefined = core.options.compaction ? undefined : [];

  // The server may start a turn of its own at any await, and then ours waits for it.
  for (;;) {
    while (conversation.active) await unlessAborted(conversation.active.over, signal);
    const loaded = await loadThread(core, conversation, settings);
    signal.throwIfAborted();
    if (conversation.active) continue;
    if (!prelude) {
      prelude = await compactBefore(core, conversation, loaded, input, { signal, context });
      continue;
    }
    const message = await draw(core, conversation, loaded.thread, input, [put("turn", key, record.id, record)]);
    if (!message) throw nothingToSay();
    const receipts = [message.receipt, message.late?.receipt].filter((receipt) => receipt !== undefined);
    if (conversation.active || signal.aborted || !loaded.link.alive) {
      conversation.deliveries = conversation.deliveries.filter(({ id }) => !receipts.includes(id));
      await core.ledger.write([remove("turn", key, record.id), ...receipts.map((id) => remove("delivery", key, id))]);
      signal.throwIfAborted();
      continue;
    }
    conversation.claimant = undefined;
    const { live, over } = activate(core, conversation, loaded, { ticket, record, context, model, format });
    for (const delivery of conversation.deliveries) if (receipts.includes(delivery.id)) delivery.turn = live;
    for (const event of prelude) live.stream.push(event);
    for (const part of message.input) if (typeof part === "string") live.count(part);
    for (const result of message.results) void live.checkLength(result);
    try {
      await loaded.thread.startTurn(
        message.input,
        message.receipt,
        { model, reasoningEffort, outputSchema: format?.schema, late: message.late },
        (id) => {
          record.turnId = id;
          if (idempotencyKey)
            core.ledger.write([put("turn", key, record.id, record)]).catch((error) => live.stop(error));
          live.confirm(id);
        },
      );
      if (conversation.urgent) void deliverUrgent(core, conversation);
    } catch (cause) {
      const error = asAdapterError(cause, "Protocol", "the turn could not start");
      live.conclude({ status: "failed", error: unacknowledged(core, conversation, error) });
      if (error.code === "threadMissing") core.keys.forgetThread(conversation);
    }
    return over;
  }
}

function nothingToSay(): AdapterError {
  return new AdapterError("InvalidArgument", "the input is empty, and so is the key's inbox");
}

/** A start that timed out may still run. If it does, it is stopped: its caller has been told that it failed. */
function unacknowledged(core: Core, conversation: Conversation, error: AdapterError): AdapterError {
  if (error.kind !== "Timeout") return error;
  disownNext(core, conversation);
  return unretryable(error);
}
