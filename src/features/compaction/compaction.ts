import type { Progress } from "../../conversations/events.js";
import { AdapterError, asAdapterError, messageOf } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { Key } from "../../keys/key.js";
import type { Loaded } from "../../keys/thread.js";
import { orInterrupted, TurnRequest } from "../../keys/turn/request.js";
import type { TurnOptions } from "../../keys/turn/turn.js";
import { estimateTokens } from "../usage/meter.js";

type Occasion = Pick<TurnOptions, "signal" | "context">;

/** When a key is compacted before a turn. */
export interface Threshold {
  contextWindow?: number;
  threshold: number;
}

/** Compacts a key before a turn that would take its context past the threshold. */
export function compacting(threshold: Threshold): Feature {
  return {
    turn(key, request) {
      let isAssessed = request.review !== undefined;
      return {
        async before(loaded, prelude) {
          if (isAssessed) return;
          prelude.push(...(await compactBefore(key, threshold, loaded, request)));
          isAssessed = true;
        },
      };
    },
  };
}

/** Compacts a key now, and resolves when that has finished. */
export function compactNow(key: Key, occasion: Occasion): Promise<void> {
  const { name, records, thread, shared } = key;
  return key.whileIdle(async () => {
    await (await key.server.holding(records.conversation)).sessionWith("compaction", "compaction");
    const overrun = thread.overrun(occasion.signal);
    if (overrun) await orInterrupted(overrun, occasion.signal);
    if (records.conversation?.hasHistory) await compact(key, await thread.load(await shared.settings(name)), occasion);
  });
}

/** Gives the events that tell the turn of a compaction. A failure is no reason to refuse the turn: the context may still have room. */
async function compactBefore(
  key: Key,
  { contextWindow, threshold }: Threshold,
  loaded: Loaded,
  request: TurnRequest,
): Promise<Progress[]> {
  const { name, records, runner, shared } = key;
  const { conversation } = records;
  if (!conversation) return [];
  const { correction, compacted, window: reported } = conversation.context;
  const waiting = (await records.inbox()).flatMap((entry) => (entry.result ? entry.result.output : entry.input));
  const estimate = conversation.context.estimate + estimateTokens([...waiting, ...request.input]);
  const window = contextWindow ?? reported;
  const limit = window && Math.floor(window * threshold);
  const compacts = limit !== undefined && estimate + correction >= limit && conversation.hasHistory && !compacted;
  shared.log("info", { key: name, estimate, correction, limit, compacts }, "context assessment");
  if (!compacts || runner.active) return [];
  try {
    await compact(key, loaded, { signal: request.signal, context: request.context });
    return (["running", "completed"] as const).map((status) => ({ type: "compaction", status }));
  } catch (err) {
    shared.log("warn", { key: name, err }, "compaction failed; the turn goes ahead");
    return [{ type: "warning", code: "compactionFailed", message: `the compaction failed: ${messageOf(err)}` }];
  }
}

/** Has the server compact a thread, which it does in a turn of its own, and resolves when that has finished. */
async function compact(key: Key, loaded: Loaded, options: Occasion): Promise<void> {
  const { runner, turns } = key;
  while (runner.active) await runner.turnOver();
  const work = new TurnRequest(key, { input: [], options });
  runner.dispatch({ type: "expect", work });
  work.watch();
  try {
    await turns.awaitServer(work, loaded, async () => {
      work.signal.throwIfAborted();
      await loaded.thread.compact?.();
      return true;
    });
    work.running?.stream.discard();
    await runner.turnOver();
  } catch (error) {
    runner.conclude(work, { error: asAdapterError(error, "Protocol", "the compaction could not start") });
  }
  if ((await work.result).status === "interrupted")
    throw new AdapterError("Interrupted", "the compaction was interrupted");
}
