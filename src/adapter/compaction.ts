import type { Progress } from "../conversations/events.js";
import type { Parts } from "../conversations/input.js";
import { unsupported } from "../dialects/dialect.js";
import { AdapterError, asAdapterError, messageOf } from "../errors.js";
import { newTurnRecord } from "./active.js";
import type { Conversation, Loaded } from "./conversation.js";
import type { Core } from "./core.js";
import { estimateTokens } from "./meter.js";
import { whileIdle } from "./ownership.js";
import { claimNext } from "./server-turns.js";
import { loadThread } from "./threads.js";
import { OpenTicket } from "./ticket.js";
import type { TurnOptions } from "./turn.js";

type Occasion = Pick<TurnOptions, "signal" | "context">;

/** Compacts a key's conversation now, and resolves when that has finished. */
export function compactNow(core: Core, key: string, occasion: Occasion): Promise<void> {
  const { dialect, capabilities } = core.supervisor.info;
  if (!capabilities.compaction) throw unsupported("compaction", dialect);
  return whileIdle(core, key, async (conversation) => {
    if (!conversation.record?.hasHistory) return;
    await compact(core, conversation, await loadThread(core, conversation, await core.settings(key)), occasion);
  });
}

/**
 * Compacts if a turn with this input would take the context past the threshold, and gives the events that tell the
 * turn so. A failure is no reason to refuse the turn: the context may still have room.
 */
export async function compactBefore(
  core: Core,
  conversation: Conversation,
  loaded: Loaded,
  input: Parts,
  occasion: Occasion,
): Promise<Progress[]> {
  const { key, record } = conversation;
  const { compaction } = core.options;
  if (!compaction || !record) return [];
  const { correction, compacted, window: reported } = record.context;
  const waiting = (await core.ledger.list("inbox", key)).flatMap((entry) =>
    entry.result ? entry.result.output : entry.input,
  );
  const incoming = [...waiting, ...input].reduce(
    (sum, part) => sum + (typeof part === "string" ? estimateTokens(part) : 0),
    0,
  );
  const estimate = record.context.estimate + incoming;
  const window = compaction.contextWindow ?? reported;
  const limit = window && Math.floor(window * compaction.threshold);
  const compacts = limit !== undefined && estimate + correction >= limit && record.hasHistory && !compacted;
  core.log("info", { key, estimate, correction, limit, compacts }, "context assessment");
  if (!compacts || conversation.active) return [];
  try {
    await compact(core, conversation, loaded, occasion);
    return [
      { type: "compaction", status: "running" },
      { type: "compaction", status: "completed" },
    ];
  } catch (err) {
    core.log("warn", { key, err }, "compaction failed; the turn goes ahead");
    return [{ type: "warning", code: "compactionFailed", message: `the compaction failed: ${messageOf(err)}` }];
  }
}

async function compact(core: Core, conversation: Conversation, loaded: Loaded, occasion: Occasion): Promise<void> {
  const ticket = new OpenTicket(core, conversation, { signal: occasion.signal });
  const boarding = { ticket, record: newTurnRecord(), context: occasion.context };
  try {
    ticket.signal.throwIfAborted();
    const active = await claimNext(core, conversation, loaded, boarding, async () => {
      await loaded.thread.compact?.();
      return true;
    });
    active?.live.stream.discard();
    await active?.over;
  } catch (error) {
    ticket.close({ error: asAdapterError(error, "Protocol", "the compaction could not start") });
    core.wake(conversation);
  }
  if ((await ticket.result).status === "interrupted")
    throw new AdapterError("Interrupted", "the compaction was interrupted");
}
