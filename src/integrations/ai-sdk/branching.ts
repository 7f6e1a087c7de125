// An edit or a regeneration shows as messages that leave out the key's latest turns. So do some other things, and a
// rewind cannot be undone, so it takes either the caller's word or evidence.

import { type Adapter, AdapterError, type HistoryTurn } from "../../index.js";
import type { Call } from "./call.js";
import { answeredCount, type Match, match, said, wasAsked } from "./matching.js";

/** How many turns are remembered as `followed`, over all keys. */
const REMEMBERED = 50_000;

/** Keeps each key on the branch that its caller's messages are on. */
export class Branches {
  readonly #adapter: Adapter;
  /** Turns whose messages had the answer before them. Their caller keeps the history, so leaves one out on purpose. */
  readonly #followed = new Set<string>();

  constructor(adapter: Adapter) {
    this.#adapter = adapter;
  }

  /** Drops the turns that the call's messages have left behind, and gives what remains. */
  async align(key: string, call: Call, signal: AbortSignal): Promise<Match> {
    if (call.messages.length === 1 && call.scope !== "all") return { turns: [], held: 0 };
    const found = await match(this.#adapter, key, call, this.#followed);
    const first = this.#firstAbandoned(call, found);
    if (!first) return found;
    signal.throwIfAborted();
    try {
      await this.#adapter.rewind(key, first.id);
      return { ...found, turns: found.turns.slice(0, found.turns.indexOf(first)) };
    } catch (error) {
      // The turn is from before a migration, or the server cannot rewind.
      if (!(error instanceof AdapterError && (error.code === "unknownTurn" || error.kind === "Unsupported")))
        throw error;
      if (await this.#hasStart(key, call)) {
        await this.#adapter.closeConversation(key);
        return { turns: [], held: 0 };
      }
      const details = `The model still sees the turns that the messages leave out: ${error.message}`;
      call.warnings.push({ type: "unsupported", feature: "going back to an earlier message", details });
      return found;
    }
  }

  /** Notes the turn that a call has begun. */
  note(turnId: string, call: Call, found: Match): void {
    if (!follows(call, found)) return;
    this.#followed.add(turnId);
    const [oldest] = this.#followed;
    if (oldest && this.#followed.size > REMEMBERED) this.#followed.delete(oldest);
  }

  #firstAbandoned(call: Call, found: Match): HistoryTurn | undefined {
    const { messages, scope } = call;
    const last = messages.at(-1);
    if (scope === "new" || last?.role !== "user" || !(scope === "all" || follows(call, found))) return undefined;
    let later = found.turns.slice(found.anchor ? found.turns.indexOf(found.anchor) + 1 : 0);
    // A turn that failed or was stopped has its question in the messages, and no answer.
    if (found.held === answeredCount(messages))
      for (const message of messages.slice(found.held, -1)) {
        const index = later.findIndex((turn) => turn.status !== "completed" && wasAsked(turn, message));
        if (scope !== "all" || !later.slice(0, index).some(hasQuestion)) later = later.slice(index + 1);
      }
    if (scope === "all") return later.find((turn) => turn.status !== "completed" || hasQuestion(turn));
    return later.find((turn) => this.#followed.has(turn.id) || wasAsked(turn, last));
  }

  /** Whether the messages go back to the conversation's start, and so can take its place. */
  async #hasStart(key: string, { messages: [message], scope }: Call): Promise<boolean> {
    if (scope === "all") return true;
    const [turn] = (await this.#adapter.history(key, { limit: 1 })).turns;
    return turn !== undefined && message !== undefined && wasAsked(turn, message);
  }
}

/** Whether the call is a user's message after an answer that the key gave. */
function follows({ messages }: Call, { anchor, held }: Match): boolean {
  return anchor !== undefined && held === answeredCount(messages) && messages.at(-1)?.role === "user";
}

/** A compaction is a turn too, and is in nobody's messages. */
function hasQuestion(turn: HistoryTurn): boolean {
  return said(turn, "user").length > 0;
}
