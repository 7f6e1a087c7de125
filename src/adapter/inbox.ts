// Entries wait in the store, are sent under a receipt, and leave only once the server has recorded them.

import { randomUUID } from "node:crypto";
import type { Outcome } from "../conversations/effects.js";
import { joinInputs, type LateResult, lengthOf, type Parts } from "../conversations/input.js";
import type { Thread, TurnSettings } from "../dialects/dialect.js";
import { AdapterError, unlessMissing } from "../errors.js";
import { put, remove } from "../store/ledger.js";
import type { Delivery, InboxEntry } from "../store/records.js";
import type { Change } from "../store/store.js";
import type { Conversation } from "./conversation.js";
import type { Core } from "./core.js";
import type { LiveTurn } from "./live-turn.js";
import { saveRecord } from "./ownership.js";

/** Stores entries, together with `also`, and sends on those that cannot wait. */
export async function addEntries(
  core: Core,
  conversation: Conversation,
  entries: InboxEntry[],
  also: Change[] = [],
): Promise<void> {
  await conversation.inOrder("inbox", () => store(core, conversation, entries, also));
  if (entries.some(({ deliver }) => deliver !== "next")) await deliverUrgent(core, conversation);
}

/** Sends the entries that cannot wait into the running turn or, with none running, wakes one if they ask to. */
export async function deliverUrgent(core: Core, conversation: Conversation): Promise<void> {
  const { key } = conversation;
  const send = async (): Promise<void> => {
    const live = conversation.active?.live;
    conversation.urgent = !live?.steerable;
    if (!live?.steerable) return;
    for (const entry of await core.ledger.list("inbox", key)) {
      const waiting =
        entry.deliver !== "next" && !conversation.deliveries.some(({ entries }) => entries.includes(entry.id));
      if (waiting && !(await sendIntoTurn(core, conversation, live, entry))) return;
    }
  };
  await conversation
    .inOrder("inbox", send)
    .catch((err) => core.log("warn", { key, err }, "inbox entries wait for the next turn"));
  core.wake(conversation);
}

/** Steers a turn. The input goes through the inbox, so it outlives an interrupt that the server would drop it on. */
export async function steer(core: Core, conversation: Conversation, live: LiveTurn, input: Parts): Promise<void> {
  if (input.length === 0) throw new AdapterError("InvalidArgument", "a steer cannot be empty");
  return conversation.inOrder("inbox", async () => {
    const entry: InboxEntry = { id: randomUUID(), deliver: "now", input };
    let accepted = false;
    if (live.steerable) {
      await store(core, conversation, [entry], []);
      try {
        accepted = await sendIntoTurn(core, conversation, live, entry);
      } finally {
        if (!accepted) await core.ledger.write([remove("inbox", conversation.key, entry.id)]);
      }
    }
    if (!accepted)
      throw new AdapterError(
        "Server",
        "the turn has already ended, so it cannot be steered. Start a new turn with this input",
        { code: "turnEnded" },
      );
  });
}

/**
 * Drains the inbox for a new turn: late results go into the history, and the rest before the turn's own input.
 * `also` is written with the delivery. It gives nothing if there is nothing to say.
 */
export function draw(
  core: Core,
  conversation: Conversation,
  thread: Thread,
  input: Parts,
  also: Change[],
): Promise<{ input: Parts; receipt?: string; late: TurnSettings["late"]; results: LateResult[] } | undefined> {
  return conversation.inOrder("inbox", async () => {
    const { key } = conversation;
    const entries = await core.ledger.list("inbox", key);
    conversation.waking = [];
    conversation.urgent = false;
    if (entries.length === 0 && input.length === 0) return undefined;
    const ended = entries.filter((entry) => entry.result !== undefined);
    const results = ended.map(({ result }) => result);
    const carried = ended.filter(({ result }) => thread.carries?.(result));
    const injected = ended.filter((entry) => !carried.includes(entry));
    if (injected.length > 0) {
      const { id } = await announce(core, conversation, thread, injected, []);
      await thread.inject?.(
        injected.map(({ result }) => result),
        id,
      );
      await markRecorded(core, conversation, id);
    }
    const late = carried[0] && {
      results: carried.map(({ result }) => result),
      receipt: (await announce(core, conversation, thread, carried, [])).id,
    };
    const messages = entries.filter((entry) => entry.result === undefined);
    // What does not fit in one message waits for the next turn.
    let room =
      (core.dialect.maxMessageLength ?? Number.POSITIVE_INFINITY) - lengthOf(input) + (input.length > 0 ? 0 : 1);
    const overflow = messages.findIndex((entry) => {
      room -= lengthOf(entry.input) + 1;
      return room < 0;
    });
    for (const { id, deliver } of overflow < 0 ? [] : messages.splice(overflow)) {
      if (deliver === "wake") conversation.waking.push(id);
    }
    if (messages.length === 0) return core.ledger.write(also).then(() => ({ input, late, results }));
    const { id } = await announce(core, conversation, thread, messages, also);
    return { input: joinInputs([...messages.map((entry) => entry.input), input]), receipt: id, late, results };
  });
}

/** The server has recorded some input: the entries sent under this receipt leave the inbox. */
export async function markRecorded(core: Core, conversation: Conversation, receipt: string | undefined): Promise<void> {
  const { record } = conversation;
  const delivery = conversation.deliveries.find(({ id }) => id === receipt);
  if (!record || (!delivery && record.hasHistory)) return;
  record.hasHistory = true;
  if (delivery) delivery.recorded = true;
  await core.ledger.write([...saveRecord(conversation), ...(delivery ? close(conversation, delivery, true) : [])]);
  conversation.deliveries = conversation.deliveries.filter((other) => other !== delivery);
}

/** Writes `also` and closes the deliveries of a turn that has ended. Where the child was lost, they stay in doubt. */
export function closeDeliveries(
  core: Core,
  conversation: Conversation,
  live: LiveTurn,
  outcome: Outcome | "unknown",
  also: Change[],
): Promise<void> {
  return conversation.inOrder("inbox", async () => {
    const succeeded = outcome !== "unknown" && outcome.status === "completed";
    const own = conversation.deliveries.filter(({ turn }) => turn === live || turn === live.id);
    if (succeeded) for (const delivery of own) delivery.recorded = true;
    const closed = own.filter(({ recorded }) => recorded || outcome !== "unknown");
    await core.ledger.write([
      ...closed.flatMap((delivery) => close(conversation, delivery, delivery.recorded === true)),
      ...also,
    ]);
    conversation.deliveries = conversation.deliveries.filter((delivery) => !closed.includes(delivery));
  });
}

/** Asks an idle thread about the deliveries that a crash or an interrupt left in doubt. What it does not have is sent again. */
export function resolveDeliveries(core: Core, conversation: Conversation, thread: Thread): Promise<void> {
  return conversation.inOrder("inbox", async () => {
    const { key, record, deliveries } = conversation;
    if (!record || conversation.active?.live.steerable) return;
    const inbox = await core.ledger.list("inbox", key);
    const doubts = deliveries.map(({ id, entries, sentAt }) => {
      const entry = inbox.find((each) => each.id === entries[0]);
      const first = entry?.result ? undefined : (entry?.input[0] ?? "");
      return { receipt: id, sentAt, opening: typeof first === "object" ? "" : first?.toWellFormed() };
    });
    const found = (await thread.resolve?.(doubts).catch(unlessMissing)) ?? [];
    record.hasHistory ||= found.length > 0;
    const closed = deliveries.flatMap((each) => close(conversation, each, each.recorded || found.includes(each.id)));
    await core.ledger.write([...closed, ...saveRecord(conversation)]);
    conversation.deliveries = conversation.deliveries.filter((each) => !deliveries.includes(each));
  });
}

async function store(core: Core, conversation: Conversation, entries: InboxEntry[], also: Change[]): Promise<void> {
  const { key } = conversation;
  const { maxInboxEntries } = core.options.limits;
  // A job's result was accepted when its call was acknowledged, so there is always room for it.
  if (!entries[0]?.result && (await core.ledger.count("inbox", key)) + entries.length > maxInboxEntries) {
    throw new AdapterError(
      "LimitExceeded",
      `the inbox holds at most ${maxInboxEntries} entries (limits.maxInboxEntries). Run a turn to drain it`,
    );
  }
  await core.ledger.write([...entries.map((entry) => put("inbox", key, entry.id, entry)), ...also]);
  for (const { id, deliver } of entries) if (deliver === "wake") conversation.waking.push(id);
}

async function sendIntoTurn(
  core: Core,
  conversation: Conversation,
  live: LiveTurn,
  entry: InboxEntry,
): Promise<boolean> {
  const { thread } = live;
  const delivery = await announce(core, conversation, thread, [entry], []);
  let refused = true;
  try {
    if (!live.steerable) return false;
    let turnId: string | undefined;
    if (entry.result) await live.checkLength(entry.result);
    if (entry.result) turnId = await thread.handIn?.(entry.result, delivery.id);
    else if (!(await thread.steer(live.id, entry.input, delivery.id))) return false;
    // Only now, for a turn's success says nothing of input that the server has not accepted.
    delivery.turn = turnId ?? live;
    if (turnId !== undefined && turnId !== live.id) live.yieldTo(turnId);
    refused = false;
    live.count(entry.result ? entry.result.output : entry.input.filter((part) => typeof part === "string").join(""));
    return true;
  } catch (error) {
    // Without the server's answer, it may have the input all the same.
    refused = error instanceof AdapterError && error.kind === "Server";
    throw error;
  } finally {
    if (refused) {
      conversation.deliveries = conversation.deliveries.filter((other) => other !== delivery);
      await core.ledger.write(close(conversation, delivery, false));
    }
  }
}

/** Notes, before they are sent, that these entries may reach the thread. */
async function announce(
  core: Core,
  conversation: Conversation,
  thread: Thread,
  entries: InboxEntry[],
  also: Change[],
): Promise<Conversation["deliveries"][number]> {
  const delivery: Delivery = {
    id: randomUUID(),
    threadId: thread.id,
    entries: entries.map(({ id }) => id),
    sentAt: Date.now(),
  };
  await core.ledger.write([put("delivery", conversation.key, delivery.id, delivery), ...also]);
  conversation.deliveries.push(delivery);
  return delivery;
}

function close(conversation: Conversation, { id, entries }: Delivery, recorded: boolean): Change[] {
  const { key } = conversation;
  if (recorded) conversation.waking = conversation.waking.filter((entry) => !entries.includes(entry));
  return [remove("delivery", key, id), ...(recorded ? entries.map((entry) => remove("inbox", key, entry)) : [])];
}
