// A conversation's context is our estimate plus a correction: the server's last count, less the estimate then.

import type { Metered } from "../conversations/effects.js";
import type { Progress } from "../conversations/events.js";
import { addUsage } from "../conversations/usage.js";
import type { Conversation } from "./conversation.js";
import type { Core } from "./core.js";
import { callHost } from "./log.js";
import { saveRecord } from "./ownership.js";

const CHARACTERS_PER_TOKEN = 4;

/** The compactions in progress, with the context's new size once the server has given it. */
const compacting = new WeakMap<Conversation, { size: number }>();

/** About how many tokens a text is. */
export function estimateTokens(text: string): number {
  return Math.ceil(text.length / CHARACTERS_PER_TOKEN);
}

/** Counts text that has entered the context. */
export function countText({ record }: Conversation, text: string): void {
  if (!record) return;
  record.context.estimate += estimateTokens(text);
  if (record.context.compacted) record.context.compacted = undefined;
}

/** Follows a turn's events for what they do to the context. */
export function observe(core: Core, conversation: Conversation, event: Progress): void {
  const { key, record } = conversation;
  if (event.type === "text") countText(conversation, event.delta);
  else if (event.type === "item" && event.item.type === "command") countText(conversation, event.item.output ?? "");
  else if (event.type === "compaction" && event.status === "running") compacting.set(conversation, { size: 0 });
  else if (event.type === "compaction" && record) {
    const estimate = compacting.get(conversation)?.size ?? 0;
    compacting.delete(conversation);
    Object.assign(record.context, { estimate, correction: 0, compacted: true });
    core.log("info", { key, estimate, correction: 0 }, "compaction");
  }
}

/** Books one of the server's usage reports, and tells the host. */
export function meter(core: Core, conversation: Conversation, metered: Metered): void {
  const { key, record } = conversation;
  const { threadId, spent, subAgent, contextTokens = 0, contextWindow } = metered;
  const live = conversation.active?.live;
  const compaction = compacting.get(conversation);
  if (!record) return;
  if (!subAgent) {
    const { context } = record;
    context.window = contextWindow ?? context.window;
    if (compaction) compaction.size = spent ? 0 : contextTokens;
    else if (contextTokens > 0 && (spent || !live)) context.correction = contextTokens - context.estimate;
  }
  if (!spent) return;
  record.total = addUsage(record.total, spent);
  const turnId = (subAgent && live?.id) || (metered.turnId ?? live?.id);
  const model = subAgent?.model ?? live?.model ?? conversation.loaded?.thread.model;
  const source = subAgent ? "subAgent" : compaction ? "compaction" : "turn";
  core.log("info", { key, turnId, model, source, ...spent, contextTokens }, "model call");
  const { onUsage } = core.options;
  if (onUsage)
    void callHost(core.log, "onUsage", () =>
      onUsage({ key, threadId, turnId, model, source, usage: { ...spent }, context: live?.context }),
    );
  if (!live) void callHost(core.log, "storing usage", () => core.ledger.write(saveRecord(conversation)));
}

/** A turn has ended, and with it any compaction that it left unfinished. */
export function endTurn(core: Core, conversation: Conversation, turnId: string, reported: boolean): void {
  compacting.delete(conversation);
  if (!reported) core.log("info", { key: conversation.key, turnId, source: "turn", contextTokens: 0 }, "model call");
}
