import type { LanguageModelV3StreamPart } from "@ai-sdk/provider";
import type { MessageLabel } from "../../conversations/events.js";
import { type Source, stamped } from "./stamps.js";

type Part = LanguageModelV3StreamPart;
type Label = MessageLabel | undefined;

/**
 * Brackets each message, and each run of reasoning, as a part of its own.
 *
 * A stream cannot take text back, so the part of a withdrawn message stays open. If the next message begins with the
 * same words, it goes on in that part. If not, the part is marked, and a blank line sets it off.
 */
export class Blocks {
  readonly #source: Source;
  #reasoningId: string | undefined;
  #text: { id: string; label: Label; shown: string } | undefined;
  /** After a withdrawal: what the next message has repeated so far. */
  #again: { label: Label; text: string } | undefined;

  constructor(source: Source) {
    this.#source = source;
  }

  *reasoning(delta: string): Generator<Part> {
    // A message with an id may yet turn out to be withdrawn: that is known only when the next one begins.
    if (!this.#text?.label) yield* this.#endWholeText();
    if (!this.#reasoningId) {
      this.#reasoningId = crypto.randomUUID();
      yield { type: "reasoning-start", id: this.#reasoningId, ...stamped(this.#source) };
    }
    yield { type: "reasoning-delta", id: this.#reasoningId, delta };
  }

  *text(delta: string, label: Label): Generator<Part> {
    yield* this.endReasoning();
    if (this.#again?.text && this.#again.label?.messageId !== label?.messageId) yield* this.#endText();
    if (this.#again && this.#text) {
      const { shown } = this.#text;
      const text = this.#again.text + delta;
      this.#again = { label, text };
      if (!text.startsWith(shown)) return yield* shown.startsWith(text) ? [] : this.#setOff();
      this.#again = undefined;
      this.#text.label = label;
      delta = text.slice(shown.length);
    }
    if (this.#text?.label?.messageId !== label?.messageId) yield* this.#endText();
    if (!this.#text) {
      this.#text = { id: crypto.randomUUID(), label, shown: "" };
      yield { type: "text-start", id: this.#text.id, ...stamped(this.#source, label) };
    }
    this.#text.shown += delta;
    if (delta) yield { type: "text-delta", id: this.#text.id, delta };
  }

  /** The latest message no longer counts. */
  withdraw(): void {
    if (this.#text) this.#again = { label: undefined, text: "" };
  }

  *endReasoning(): Generator<Part> {
    if (this.#reasoningId) yield { type: "reasoning-end", id: this.#reasoningId };
    this.#reasoningId = undefined;
  }

  /** Makes way for a part of another kind. */
  *pause(): Generator<Part> {
    yield* this.endReasoning();
    yield* this.#endWholeText();
  }

  *end(): Generator<Part> {
    yield* this.endReasoning();
    yield* this.#endText();
  }

  /** The part of a withdrawn message stays open, for the next message to go on in. */
  *#endWholeText(): Generator<Part> {
    if (!this.#again) yield* this.#endText();
  }

  *#endText(): Generator<Part> {
    yield* this.#setOff();
    const open = this.#text;
    this.#text = undefined;
    if (open) yield { type: "text-end", id: open.id, ...stamped(this.#source, open.label) };
  }

  /** Ends a withdrawn message's part, and gives the next message one of its own. */
  *#setOff(): Generator<Part> {
    const [open, again] = [this.#text, this.#again];
    if (!open || !again) return;
    this.#text = this.#again = undefined;
    yield { type: "text-delta", id: open.id, delta: "\n\n" };
    yield { type: "text-end", id: open.id, ...stamped(this.#source, open.label, true) };
    if (again.text) yield* this.text(again.text, again.label);
  }
}
