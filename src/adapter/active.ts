// A turn's time on its thread: from the moment the state machine knows of it until it is booked and handed over.

import { randomUUID } from "node:crypto";
import type { Outcome } from "../conversations/effects.js";
import type { Progress } from "../conversations/events.js";
import { AdapterError, asAdapterError, unretryable } from "../errors.js";
import { put, remove, trim } from "../store/ledger.js";
import type { Remembered, TurnRecord } from "../store/records.js";
import type { Change } from "../store/store.js";
import type { AnswerFormat } from "../tools/answer-format.js";
import { ignore } from "../waiting.js";
import { checkInput } from "./arguments.js";
import type { Active, Conversation, Loaded } from "./conversation.js";
import type { Core } from "./core.js";
import { toHandle } from "./handle.js";
import { closeDeliveries, markRecorded, resolveDeliveries, steer } from "./inbox.js";
import { openLaunch } from "./launch.js";
import { LiveTurn } from "./live-turn.js";
import { countText, endTurn, observe } from "./meter.js";
import { saveRecord } from "./ownership.js";
import { relayQuestion } from "./questions.js";
import type { Conclusion } from "./stream.js";
import type { OpenTicket } from "./ticket.js";

/** What a turn brings to its thread. */
export interface Boarding {
  ticket: OpenTicket;
  record: TurnRecord;
  context?: unknown;
  model?: string;
  format?: AnswerFormat;
}

/** The record of a turn that is about to start. */
export function newTurnRecord(idempotencyKey?: string): TurnRecord {
  return { id: randomUUID(), idempotencyKey, toolStarted: false, startedAt: Date.now() };
}

/** Makes a turn the key's active one. Whatever happens next, it is booked and its ticket closed. */
export function activate(core: Core, conversation: Conversation, loaded: Loaded, boarding: Boarding): Active {
  const { key } = conversation;
  const { link, thread, settings } = loaded;
  const { ticket, record, context } = boarding;
  const live = new LiveTurn({
    key,
    context,
    model: boarding.model ?? thread.model ?? settings.thread.model,
    options: core.options,
    log: core.log,
    link,
    thread,
    toolbox: settings.toolbox,
    sandbox: core.sandbox,
    trace: ticket.trace?.call,
    journal: (live, invocation, background) => openLaunch(core, conversation, { live, record }, invocation, background),
    recorded: (live, receipt) => void markRecorded(core, conversation, receipt).catch((error) => live.stop(error)),
    asked: (live, inquiry) => void relayQuestion(core, live, inquiry),
    count: (text) => countText(conversation, text),
    observe(live, event) {
      observe(core, conversation, event);
      if (record.toolStarted || !isWork(event)) return;
      record.toolStarted = true;
      core.ledger.write([put("turn", key, record.id, record)]).catch((error) => live.stop(error));
    },
  });
  const turn = toHandle(live, {
    result: ticket.result,
    stamp: core.stamp,
    async steer(input) {
      const parts = checkInput(input, core.options.limits);
      core.dialect.check({}, parts);
      return core.keys.use(key, (current) => steer(core, current, live, parts));
    },
  });
  const over = core.keys.use(key, async () => {
    const conclusion = await book(core, conversation, live, boarding, await live.ended(), link.alive);
    if (conversation.active === active) conversation.active = undefined;
    ticket.close(conclusion);
    live.stream.conclude(conclusion);
    core.wake(conversation);
  });
  const active = { live, turn, ticket, over };
  conversation.active = active;
  link.machine.begin(thread.id, live);
  ticket.board(live, turn);
  return active;
}

/** Stores what came of a turn, and returns what its caller is told. */
async function book(
  core: Core,
  conversation: Conversation,
  live: LiveTurn,
  boarding: Boarding,
  outcome: Outcome,
  linked: boolean,
): Promise<Conclusion> {
  const { key, record: thread } = conversation;
  const { record } = boarding;
  const completed = outcome.status === "completed";
  endTurn(core, conversation, live.id, !completed || outcome.summary.usage !== undefined);
  if (completed) core.supervisor.noteProgress();
  if (thread) Object.assign(thread, { hasHistory: thread.hasHistory || completed, updatedAt: Date.now() });
  let conclusion = await conclude(outcome, boarding.format);
  const lost = !completed && (!linked || conclusion.error?.kind === "Timeout");
  // A turn that the adapter's closing cut off keeps its record, to be reported after the restart.
  const ended =
    core.state === "closed" && lost
      ? []
      : [remove("turn", key, record.id), ...remember(core, key, record, outcome, conclusion)];
  try {
    // A server that is stopped while it records input keeps it without saying so.
    const unsaid = !completed && live.id !== "" && live.thread.keepsUnsaid === true;
    await closeDeliveries(core, conversation, live, lost || unsaid ? "unknown" : outcome, [
      ...ended,
      ...saveRecord(conversation),
    ]);
    if (unsaid && !lost && conversation.deliveries.length > 0) {
      // If this fails, the next turn asks again.
      await resolveDeliveries(core, conversation, live.thread).catch(ignore);
    }
  } catch (cause) {
    // Unless it is remembered, a repeat of this turn would run its tools again.
    conversation.unwritten.push(...ended);
    const error = asAdapterError(cause, "Store", "the turn could not be stored");
    if (outcome.status === "failed") core.log("error", { key, err: error }, "a failed turn could not be stored");
    else
      conclusion = {
        error: new AdapterError("Store", `the turn ended, but ${error.message}`, { cause, text: outcome.summary.text }),
      };
  }
  // One error can fail many turns, and whether to retry differs between them.
  return conclusion.error?.retryable && record.toolStarted ? { error: unretryable(conclusion.error) } : conclusion;
}

/** What an outcome means to the caller, with the answer checked against the turn's schema. */
export async function conclude(outcome: Outcome, format: AnswerFormat | undefined): Promise<Conclusion> {
  if (outcome.status === "failed") return { error: outcome.error };
  const { status, summary } = outcome;
  if (status === "interrupted") return { result: { status, ...summary } };
  if (!format) return { result: { status, ...summary, output: undefined } };
  const { text, output, fault, cause } = await format.read(summary.text);
  if (fault === undefined) return { result: { status, ...summary, text, output } };
  return {
    error: new AdapterError("InvalidOutput", `the answer does not fit outputSchema: ${fault}`, { cause, text }),
  };
}

/** A turn that failed before any tool started is not remembered, so that its retry runs. */
function remember(core: Core, key: string, record: TurnRecord, outcome: Outcome, { error }: Conclusion): Change[] {
  const { idempotencyKey, toolStarted } = record;
  if (idempotencyKey === undefined || (error && !toolStarted)) return [];
  const remembered: Remembered =
    outcome.status === "failed"
      ? { failure: { kind: outcome.error.kind, message: outcome.error.message, code: outcome.error.code } }
      : { outcome };
  return [
    put("receipt", key, idempotencyKey, remembered),
    trim("receipt", key, core.options.limits.maxIdempotencyKeys),
  ];
}

/** Whether the event shows the agent acting on the world. */
function isWork(event: Progress): boolean {
  return event.type === "item" && event.item.type !== "webSearch";
}
