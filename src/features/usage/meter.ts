// A conversation's context is our estimate plus a correction: the server's last count, less the estimate then.

import { randomUUID } from "node:crypto";
import type { Metered, Outcome } from "../../conversations/effects.js";
import type { Progress } from "../../conversations/events.js";
import type { Parts } from "../../conversations/input.js";
import { addUsage } from "../../conversations/usage.js";
import type { Feature } from "../../keys/feature.js";
import type { Key } from "../../keys/key.js";
import type { RunningTurn } from "../../keys/turn/running-turn.js";
import { callHost } from "../../log.js";
import type { ContextGauge } from "../../store/records.js";
import { reportId, type UsageReports } from "./reports.js";

const CHARACTERS_PER_TOKEN = 4;

/** About how many tokens the text in some input is. */
export function estimateTokens(parts: Parts): number {
  return parts.reduce((sum, part) => sum + (typeof part === "string" ? tokensIn(part) : 0), 0);
}

function tokensIn(text: string): number {
  return Math.ceil(text.length / CHARACTERS_PER_TOKEN);
}

/** Keeps each key's context size and totals, and tells the host of each model call. */
export function metering(reports: UsageReports | undefined): Feature {
  return {
    metered: (key, metered) => new Meter(key, reports).report(metered, undefined),
    turn(key, request) {
      const meter = new Meter(key, reports);
      return {
        event: (event) => meter.observe(event),
        entered: (parts) => meter.count(estimateTokens(parts)),
        metered: (metered) => meter.report(metered, request.running),
        after: (turn, outcome) => void meter.end(turn.id, outcome),
      };
    },
  };
}

class Meter {
  readonly #key: Key;
  readonly #reports: UsageReports | undefined;
  /** The tokens of the deltas that the conversation's record has yet to count. */
  #streamed = 0;
  /** The compaction in progress, with the context's new size once the server has given it. */
  #compaction: { size: number } | undefined;

  constructor(key: Key, reports: UsageReports | undefined) {
    this.#key = key;
    this.#reports = reports;
  }

  /** Counts tokens that have entered the context. */
  count(tokens: number): void {
    const added = this.#streamed + tokens;
    this.#streamed = 0;
    if (added > 0) this.#change(({ estimate }) => ({ estimate: estimate + added, compacted: undefined }));
  }

  /** Follows a turn's events for what they do to the context. */
  observe(event: Progress): void {
    if (event.type === "text") this.#streamed += tokensIn(event.delta);
    else if (event.type === "item" && event.item.type === "command") this.count(tokensIn(event.item.output ?? ""));
    else if (event.type === "compaction" && event.status === "running") this.#compaction = { size: 0 };
    else if (event.type === "compaction") {
      const estimate = this.#compaction?.size ?? 0;
      this.#compaction = undefined;
      this.#streamed = 0;
      this.#change(() => ({ estimate, correction: 0, compacted: true }));
      this.#key.shared.log("info", { key: this.#key.name, estimate, correction: 0 }, "compaction");
    }
  }

  /** Adds one of the server's usage reports to the totals, and tells the host. */
  report(metered: Metered, turn: RunningTurn | undefined): void {
    const { name: key, records, runner, thread, shared } = this.#key;
    const { threadId, spent, uncounted, subAgent, contextTokens = 0, contextWindow } = metered;
    if (!records.conversation) return;
    this.count(0);
    if (!subAgent && !uncounted) {
      const corrects = !this.#compaction && contextTokens > 0 && (spent || !turn);
      if (this.#compaction) this.#compaction.size = spent ? 0 : contextTokens;
      this.#change(({ window, estimate, correction }) => ({
        window: contextWindow ?? window,
        correction: corrects ? contextTokens - estimate : correction,
      }));
    }
    if (!spent && !uncounted) return;
    // Where a turn can outlive its host, the next one goes through all of its model calls again.
    const position = turn?.session.outlivesHosts ? metered.position : undefined;
    if (turn && position) {
      const { metered: earlier } = records.conversation;
      const positions = earlier?.turnId === turn.id ? earlier.positions : {};
      if (turn.begun && position <= (positions[threadId] ?? 0)) return;
      records.update({ metered: { turnId: turn.id, positions: { ...positions, [threadId]: position } } });
    }
    if (spent) records.update({ total: addUsage(records.conversation.total, spent) });
    const turnId = (subAgent && turn?.id) || (metered.turnId ?? turn?.id);
    const model = subAgent?.model ?? turn?.model ?? thread.loaded?.thread.model;
    const source = subAgent ? "subAgent" : this.#compaction ? "compaction" : "turn";
    shared.log("info", { key, turnId, model, source, ...spent, contextTokens }, "model call");
    const counts = spent ? { usage: spent } : { usage: { inputTokens: 0, outputTokens: 0 }, uncounted };
    // A turn that a tool has run is reported as its caller's.
    if (!turn?.request.caller)
      this.#reports?.send({
        id: metered.position && spent?.inputTokens ? reportId(turnId, threadId, metered.position) : randomUUID(),
        key,
        threadId,
        turnId,
        model,
        source,
        ...counts,
        context: turn?.context,
      });
    if (turn?.request !== runner.active || !turn || position)
      void callHost(shared.log, "storing usage", () => records.saveConversation());
  }

  /** The turn has ended, and with it any compaction that it left unfinished. */
  end(turnId: string, outcome: Outcome): void {
    this.count(0);
    this.#compaction = undefined;
    if (outcome.status === "completed" && !outcome.summary.usage)
      this.#key.shared.log("info", { key: this.#key.name, turnId, source: "turn", contextTokens: 0 }, "model call");
  }

  #change(members: (gauge: ContextGauge) => Partial<ContextGauge>): void {
    const { records } = this.#key;
    const gauge = records.conversation?.context;
    if (gauge) records.update({ context: { ...gauge, ...members(gauge) } });
  }
}
