import type { Progress } from "../../conversations/events.js";
import type { Parts } from "../../conversations/input.js";
import { AdapterError, asAdapterError, messageOf } from "../../errors.js";
import type { KeyRecords } from "../../keys/records.js";
import type { KeyRunner } from "../../keys/runner.js";
import type { Loaded } from "../../keys/thread.js";
import type { TurnOptions } from "../../keys/turn/turn.js";
import type { KeyTurns } from "../../keys/turn/turns.js";
import type { Log } from "../../log.js";
import { estimateTokens } from "../usage/meter.js";

type KeyParts = { runner: KeyRunner; records: KeyRecords; turns: KeyTurns };
type Occasion = Pick<TurnOptions, "signal" | "context">;

/** When a key is compacted before a turn. */
export interface CompactionSetup {
  compaction: { contextWindow?: number; threshold: number } | undefined;
  log: Log;
}

/**
 * Compacts if a turn with this input would take the context past the threshold, and gives the events that tell the
 * turn so. A failure is no reason to refuse the turn: the context may still have room.
 */
export async function compactBefore(
  parts: KeyParts,
  { compaction, log }: CompactionSetup,
  loaded: Loaded,
  input: Parts,
  occasion: Occasion,
): Promise<Progress[]> {
  const { key, conversation } = parts.records;
  if (!compaction || !conversation) return [];
  const { correction, compacted, window: reported } = conversation.context;
  const waiting = (await parts.records.inbox()).flatMap((entry) => (entry.result ? entry.result.output : entry.input));
  const incoming = [...waiting, ...input].reduce(
    (sum, part) => sum + (typeof part === "string" ? estimateTokens(part) : 0),
    0,
  );
  const estimate = conversation.context.estimate + incoming;
  const window = compaction.contextWindow ?? reported;
  const limit = window && Math.floor(window * compaction.threshold);
  const compacts = limit !== undefined && estimate + correction >= limit && conversation.hasHistory && !compacted;
  log("info", { key, estimate, correction, limit, compacts }, "context assessment");
  if (!compacts || parts.runner.active) return [];
  try {
    await compact(parts, loaded, occasion);
    return (["running", "completed"] as const).map((status) => ({ type: "compaction", status }));
  } catch (err) {
    log("warn", { key, err }, "compaction failed; the turn goes ahead");
    return [{ type: "warning", code: "compactionFailed", message: `the compaction failed: ${messageOf(err)}` }];
  }
}

/** Has the server compact a thread, which it does in a turn of its own, and resolves when that has finished. */
export async function compact({ runner, turns }: KeyParts, loaded: Loaded, occasion: Occasion): Promise<void> {
  while (runner.active) await runner.turnOver();
  const work = turns.create(occasion);
  const { request } = work;
  runner.dispatch({ type: "expect", work });
  request.watch();
  try {
    await turns.awaitServer(work, loaded, async () => {
      request.signal.throwIfAborted();
      await loaded.thread.compact?.();
      return true;
    });
    request.running?.stream.discard();
    await runner.turnOver();
  } catch (error) {
    runner.conclude(work, { error: asAdapterError(error, "Protocol", "the compaction could not start") });
  }
  if ((await request.result).status === "interrupted")
    throw new AdapterError("Interrupted", "the compaction was interrupted");
}
