// A repeat of an idempotency key gets what came of the first turn, and runs nothing.

import { createHash } from "node:crypto";
import type { HistoryTurn } from "../../conversations/history.js";
import { canonical } from "../../defined.js";
import { AdapterError, unlessMissing } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { Conclusion } from "../../keys/feed/event-log.js";
import type { Key } from "../../keys/key.js";
import { busy } from "../../keys/runner.js";
import { type Loaded, ownThreads } from "../../keys/thread.js";
import { conclude } from "../../keys/turn/outcome.js";
import { type Asked, orInterrupted, type TurnRequest } from "../../keys/turn/request.js";
import { put, trim } from "../../store/record-store.js";
import type { Remembered, TurnRecord } from "../../store/records.js";
import { type AnswerFormat, answerFormat } from "../../tools/answer-format.js";
import { unlessAborted } from "../../waiting.js";

type CutOff = Extract<Remembered, { cutOff: TurnRecord }>;

/** Idempotency keys. A repeat from another process comes here too, as its turn goes to the key's owner. */
export const idempotency: Feature = {
  answer(key, asked) {
    const { idempotencyKey, whenBusy } = asked.options;
    if (!idempotencyKey) return undefined;
    const { requests } = key.runner;
    const first = requests.find(({ record }) => record.idempotencyKey === idempotencyKey);
    // A repeat of a turn that has ended needs no place on its key.
    return first || (requests[0] && whenBusy !== "queue") ? repeat(key, asked, idempotencyKey, first) : undefined;
  },

  turn(key, request) {
    const { idempotencyKey } = request.options;
    if (idempotencyKey) request.note({ idempotencyKey, inputHash: hashOf(request) });
    if (!request.record.idempotencyKey) return undefined;
    return {
      instead: async (format) => {
        const remembered = await recall(key, request);
        return remembered && concludeRepeat(remembered, format);
      },
      // By its id the server can say, after a crash, how far the turn got.
      named: (turn) => void key.records.saveTurn(request.record).catch((error) => turn.stop(error)),
    };
  },

  stores({ name, shared }, { idempotencyKey, inputHash }, ending) {
    if (idempotencyKey === undefined) return [];
    return [
      put("receipt", name, idempotencyKey, {
        ...ending,
        inputHash,
        ...("cutOff" in ending && { foundAt: Date.now() }),
      }),
      trim("receipt", name, shared.limits.maxIdempotencyKeys),
    ];
  },
};

/** What a repeat gets while the key is busy, be that with the `first` turn or with another. */
async function repeat(
  { name, shared }: Key,
  asked: Asked,
  idempotencyKey: string,
  first: TurnRequest | undefined,
): Promise<Conclusion> {
  const { outputSchema, signal } = asked.options;
  refuseOtherInput(first?.record.inputHash, asked);
  const format = outputSchema && (await answerFormat(outputSchema));
  const result = first && (await orInterrupted(first.result, signal));
  // The answer as the model gave it is in the store, and is checked against this turn's own schema.
  const remembered = await shared.store.get("receipt", name, idempotencyKey);
  if (remembered && !("cutOff" in remembered)) {
    refuseOtherInput(remembered.inputHash, asked);
    return concludeRepeat(remembered, format);
  }
  if (!result) throw busy(name);
  return { result };
}

/** What came of the first turn with this idempotency key. Nothing if there was none, or if it did nothing that must not be repeated. */
async function recall(
  { name, runner, records, thread, shared }: Key,
  request: TurnRequest,
): Promise<Remembered | undefined> {
  const { idempotencyKey = "" } = request.record;
  // Taking the key may have picked up the first turn.
  const running = runner.active?.record;
  if (running?.idempotencyKey === idempotencyKey) {
    refuseOtherInput(running.inputHash, request);
    await unlessAborted(runner.turnOver(), request.signal);
  }
  const remembered = await shared.store.get("receipt", name, idempotencyKey);
  refuseOtherInput(remembered?.inputHash, request);
  if (!remembered || !("cutOff" in remembered)) return remembered;
  const record = records.conversation;
  const found =
    record && (await lookUp(await thread.reopen(await shared.settings(name)), ownThreads(record), remembered));
  return found || (remembered.cutOff.toolStarted ? remembered : undefined);
}

/** What a remembered turn means to the caller of a repeat. */
async function concludeRepeat(remembered: Remembered, format: AnswerFormat | undefined): Promise<Conclusion> {
  if ("outcome" in remembered) return conclude(remembered.outcome, format);
  const cutOff = { kind: "Interrupted", message: "its host stopped", code: "cutOff" } as const;
  const { kind, message, code } = "failure" in remembered ? remembered.failure : cutOff;
  const account = `the first turn with this idempotency key was cut off after a tool had started, so it is not run again (${message}). Check what the tool did, and go on under a new idempotency key`;
  return { error: new AdapterError(kind, account, { code, retryable: false }) };
}

/** A turn that an earlier release stored has no hash, so any input matches it. */
function refuseOtherInput(inputHash: string | undefined, asked: Asked): void {
  if (inputHash === undefined || inputHash === hashOf(asked)) return;
  const message = `the idempotency key ${JSON.stringify(asked.options.idempotencyKey)} was first used with other input. Repeat that input, or use a new idempotency key`;
  throw new AdapterError("InvalidArgument", message, { code: "idempotencyMismatch" });
}

function hashOf({ input, review }: Asked): string {
  return createHash("sha256")
    .update(canonical([input, review]))
    .digest("base64url");
}

/** The server may have finished a turn that was cut off, or begun a command, without our hearing of it. */
async function lookUp(loaded: Loaded, threads: string[], first: CutOff): Promise<Remembered | undefined> {
  const { settings } = loaded;
  // Another turn may have migrated the key since.
  for (const threadId of threads) {
    const { id: turnId = "", status, items = [] } = (await findTurn(loaded, threadId, first)) ?? {};
    if (status === "completed") {
      const texts = items.flatMap((item) => (item.type === "message" && item.role === "assistant" ? item.text : []));
      return { outcome: { status, summary: { text: texts.at(-1) ?? "", threadId, turnId } } };
    }
    // The host's own calls are journalled before they start, so `toolStarted` has the last word on those.
    const unjournalled = items.filter((item) => item.type !== "tool" || !settings.toolbox.has(item.name));
    if (unjournalled.some(({ type }) => type !== "message" && type !== "note" && type !== "webSearch")) return first;
  }
}

/** The turn in a thread's history, however many have come since. One whose id was never stored is known by its time. */
async function findTurn(
  { session, thread }: Loaded,
  threadId: string,
  { cutOff: { turnId, startedAt }, foundAt = 0 }: CutOff,
): Promise<HistoryTurn | undefined> {
  const isIt = ({ id, items }: HistoryTurn): boolean => {
    if (turnId !== undefined) return id === turnId;
    const saidAt = items.find((item) => item.type === "message")?.startedAt;
    return saidAt !== undefined && saidAt > startedAt && saidAt < foundAt;
  };
  let cursor: string | undefined;
  do {
    const query = { cursor, limit: 20, order: "newest" } as const;
    const page = await session.client.history?.(threadId, query, thread.memo).catch(unlessMissing);
    const found = page?.turns.find(isIt);
    if (found) return found;
    cursor = page?.turns[0] && page.nextCursor;
  } while (cursor);
}
