// A conversation's context is our estimate plus a correction: the server's last count, less the estimate then.

import type { Metered } from "../../conversations/effects.js";
import type { Progress } from "../../conversations/events.js";
import { addUsage, type Usage } from "../../conversations/usage.js";
import type { KeyRecords } from "../../keys/records.js";
import type { RunningTurn } from "../../keys/turn/running-turn.js";
import { callHost, type Log } from "../../log.js";

/** What one model call spent. */
export interface UsageReport<Context = unknown> {
  key: string;
  threadId: string;
  turnId: string | undefined;
  model: string | undefined;
  source: "turn" | "compaction" | "subAgent";
  usage: Usage;
  /** The turn's `context`. */
  context: Context | undefined;
}

/** Who hears of usage. */
export interface MeterSetup {
  log: Log;
  onUsage: ((report: UsageReport) => unknown) | undefined;
}

const CHARACTERS_PER_TOKEN = 4;

/** About how many tokens a text is. */
export function estimateTokens(text: string): number {
  return Math.ceil(text.length / CHARACTERS_PER_TOKEN);
}

/** Keeps one key's context size and totals. */
export class KeyMeter {
  readonly #records: KeyRecords;
  readonly #setup: MeterSetup;
  /** The compaction in progress, with the context's new size once the server has given it. */
  #compaction: { size: number } | undefined;

  constructor(records: KeyRecords, setup: MeterSetup) {
    this.#records = records;
    this.#setup = setup;
  }

  /** Counts text that has entered the context. */
  count(text: string): void {
    const context = this.#records.conversation?.context;
    if (!context) return;
    context.estimate += estimateTokens(text);
    if (context.compacted) context.compacted = undefined;
  }

  /** Follows a turn's events for what they do to the context. */
  observe(event: Progress): void {
    if (event.type === "text") this.count(event.delta);
    else if (event.type === "item" && event.item.type === "command") this.count(event.item.output ?? "");
    else if (event.type === "compaction" && event.status === "running") this.#compaction = { size: 0 };
    else if (event.type === "compaction" && this.#records.conversation) {
      const estimate = this.#compaction?.size ?? 0;
      this.#compaction = undefined;
      Object.assign(this.#records.conversation.context, { estimate, correction: 0, compacted: true });
      this.#setup.log("info", { key: this.#records.key, estimate, correction: 0 }, "compaction");
    }
  }

  /** Adds one of the server's usage reports to the totals, and tells the host. */
  report(metered: Metered, turn: RunningTurn | undefined, threadModel: string | undefined): void {
    const { key, conversation } = this.#records;
    const { log, onUsage } = this.#setup;
    const { threadId, spent, subAgent, contextTokens = 0, contextWindow } = metered;
    if (!conversation) return;
    if (!subAgent) {
      const { context } = conversation;
      context.window = contextWindow ?? context.window;
      if (this.#compaction) this.#compaction.size = spent ? 0 : contextTokens;
      else if (contextTokens > 0 && (spent || !turn)) context.correction = contextTokens - context.estimate;
    }
    if (!spent) return;
    conversation.total = addUsage(conversation.total, spent);
    const turnId = (subAgent && turn?.id) || (metered.turnId ?? turn?.id);
    const model = subAgent?.model ?? turn?.model ?? threadModel;
    const source = subAgent ? "subAgent" : this.#compaction ? "compaction" : "turn";
    log("info", { key, turnId, model, source, ...spent, contextTokens }, "model call");
    const report: UsageReport = { key, threadId, turnId, model, source, usage: { ...spent }, context: turn?.context };
    if (onUsage) void callHost(log, "onUsage", () => onUsage(report));
    turn?.countModelCall(spent, subAgent !== undefined);
    if (!turn) void callHost(log, "storing usage", () => this.#records.saveConversation());
  }

  /** A turn has ended, and with it any compaction that it left unfinished. */
  endTurn(turnId: string, reported: boolean): void {
    this.#compaction = undefined;
    if (!reported)
      this.#setup.log("info", { key: this.#records.key, turnId, source: "turn", contextTokens: 0 }, "model call");
  }
}
