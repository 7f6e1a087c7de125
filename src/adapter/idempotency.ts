// A repeat of an idempotency key gets what came of the first turn, and runs nothing.

import { setTimeout as sleep } from "node:timers/promises";
import { AdapterError, unlessMissing } from "../errors.js";
import type { Remembered, TurnRecord } from "../store/records.js";
import type { AnswerFormat } from "../tools/answer-format.js";
import { ignore, unlessAborted } from "../waiting.js";
import { conclude } from "./active.js";
import type { Conversation } from "./conversation.js";
import type { Core } from "./core.js";
import { toHandle } from "./handle.js";
import { ownThreads } from "./lineage.js";
import { own } from "./ownership.js";
import { type Conclusion, EventStream } from "./stream.js";
import { reopenThread } from "./threads.js";
import type { Turn } from "./turn.js";

const POLL_MS = 100;

/**
 * Takes the key, and gives what came of the first turn with this idempotency key. It gives nothing if there was
 * none, or if that did nothing that must not be repeated. While another process is running it, this waits.
 */
export async function recall(
  core: Core,
  conversation: Conversation,
  idempotencyKey: string,
  signal: AbortSignal,
): Promise<Remembered | undefined> {
  const { key } = conversation;
  for (;;) {
    const refusal = await own(core, conversation).catch((error: AdapterError) => error);
    if (refusal && refusal.kind !== "Busy") throw refusal;
    // In this order, because a turn's record goes as its result is remembered.
    const running = refusal ? await core.ledger.list("turn", key) : [];
    const remembered = await core.ledger.get("receipt", key, idempotencyKey);
    if (remembered && !("cutOff" in remembered)) return remembered;
    if (!refusal) return remembered && afterCrash(core, conversation, remembered.cutOff);
    if (!running.some((turn) => turn.idempotencyKey === idempotencyKey)) throw refusal;
    await unlessAborted(sleep(POLL_MS), signal);
  }
}

/** What a remembered turn means to the caller of a repeat. */
export async function conclusionOf(remembered: Remembered, format: AnswerFormat | undefined): Promise<Conclusion> {
  if ("outcome" in remembered) return conclude(remembered.outcome, format);
  const { kind, message, code } =
    "failure" in remembered
      ? remembered.failure
      : { kind: "Interrupted" as const, message: "its host stopped", code: "cutOff" };
  const account = `the first turn with this idempotency key was cut off after a tool had started, so it is not run again (${message}). Check what the tool did, and go on under a new idempotency key`;
  return { error: new AdapterError(kind, account, { code, retryable: false }) };
}

/** A turn that is over, made of another's result. It throws that turn's error. */
export function replay(core: Core, key: string, conclusion: Conclusion): Turn<unknown> {
  if (conclusion.error) throw conclusion.error;
  const { result } = conclusion;
  const stream = new EventStream(core.options.limits, ignore);
  if (result.text) stream.push({ type: "text", delta: result.text });
  stream.conclude(conclusion);
  const calls = {
    respond: () => Promise.reject(new AdapterError("InvalidToolResult", "a repeated turn has no calls to answer")),
    leaveUnattended: ignore,
  };
  const steer = () => Promise.reject(new AdapterError("Server", "the turn has already ended", { code: "turnEnded" }));
  return toHandle(
    { key, id: result.turnId, stream, stop: ignore, calls },
    { result: Promise.resolve(result), steer, stamp: core.stamp },
  );
}

/** The server may have finished the turn, or begun a command, without our hearing of it. */
async function afterCrash(core: Core, conversation: Conversation, cutOff: TurnRecord): Promise<Remembered | undefined> {
  const { turnId, toolStarted } = cutOff;
  if (turnId === undefined || !conversation.record) return toolStarted ? { cutOff } : undefined;
  const { link, thread, settings } = await reopenThread(core, conversation);
  // Another turn may have migrated the key since.
  for (const threadId of ownThreads(conversation.record)) {
    const page = await link.client
      .history?.(threadId, { limit: 20, order: "newest" }, thread.memo)
      .catch(unlessMissing);
    const { status, items = [] } = page?.turns.find(({ id }) => id === turnId) ?? {};
    if (status === "completed") {
      const text = items
        .flatMap((item) => (item.type === "message" && item.role === "assistant" ? item.text : []))
        .at(-1);
      return { outcome: { status, summary: { text: text ?? "", threadId, turnId } } };
    }
    // The host's own calls are journalled before they start, so `toolStarted` has the last word on those.
    const unjournalled = items.filter((item) => item.type !== "tool" || !settings.toolbox.has(item.name));
    if (unjournalled.some(({ type }) => type !== "message" && type !== "webSearch")) return { cutOff };
  }
  return toolStarted ? { cutOff } : undefined;
}
