import { defined } from "../defined.js";
import type { MessageLabel, Progress } from "./events.js";
import type { Notice } from "./signals.js";

/** The kinds of message that can be the answer, weakest first. The answer is the last message of the strongest kind. */
const RANKS = ["unknown", "final", "plan"];

/** A turn's text. Messages may come as deltas, whole, or both; each character is emitted once. */
export class Answer {
  /** How many characters of each unfinished message were streamed, by item id. */
  readonly #streamed = new Map<string | undefined, { length: number }>();
  /** The entry of `#streamed` that the last delta went to. The next delta usually goes there too. */
  #latest: { itemId: string | undefined; length: number } | undefined;
  #label: MessageLabel | undefined;
  /** The message that the server has said it began, and has not finished. */
  #unfinished: string | undefined;
  #earlier = "";
  /** The newest deltas. They are joined in batches, or each would stay on the heap for the whole turn. */
  readonly #recent: string[] = [];
  /** The answer so far. It `stands` if the server has called it an answer, or if the model has done nothing since. */
  #final: { text: string; rank: number; stands: boolean } | undefined;
  /** The answers that the model gave before it was told more. */
  readonly #former: string[] = [];
  /** How much had been streamed when the model was last sent back. */
  #sentBack = 0;

  /** Every final answer, or else everything that was streamed. */
  get text(): string {
    const all = [...this.#former, ...(this.#final ? [this.#final.text] : [])];
    return all.length > 0 ? all.filter(Boolean).join("\n\n") : this.#join().slice(this.#sentBack);
  }

  /** Like `text`, but with only the last of several answers. */
  get lastAnswer(): string {
    return this.#final?.text ?? this.#former.at(-1) ?? this.text;
  }

  /** The model has started some work. If the server gave no phase for the message before it, that was commentary. */
  worked(): void {
    if (this.#final?.rank === 0) this.#final.stands = false;
  }

  /** The host has sent the model back to work, so its latest answer no longer counts. */
  sendBack(): void {
    this.#final = undefined;
    this.#sentBack = this.#join().length;
  }

  /** The model has been told more. What it had answered stays, beside what it answers next. */
  asked(): void {
    if (!this.#final?.stands) return;
    this.#former.push(this.#final.text);
    this.#final = undefined;
  }

  /** A message begins. */
  open(id: string, phase: MessageLabel["phase"]): void {
    this.#label = defined({ messageId: id, phase });
    this.#unfinished = id;
  }

  /** Gives up the unfinished message, and gives its id if any of it was streamed. */
  retract(): string | undefined {
    const id = this.#unfinished;
    this.#unfinished = undefined;
    if (id === undefined || !this.#streamed.delete(id)) return undefined;
    this.#latest = undefined;
    return id;
  }

  /** The event for some text of a message. It names that message only if the server has said what kind it is, or that it began. */
  eventFor(delta: string, id: string | undefined, phase?: MessageLabel["phase"]): Progress {
    const label = this.#label;
    if (id !== undefined && id === label?.messageId)
      return label.phase
        ? { type: "text", delta, messageId: id, phase: label.phase }
        : { type: "text", delta, messageId: id };
    return id !== undefined && phase ? { type: "text", delta, messageId: id, phase } : { type: "text", delta };
  }

  /** Takes a delta. */
  stream(itemId: string | undefined, delta: string): void {
    if (this.#recent.push(delta) >= 32) this.#join();
    if (!this.#latest || this.#latest.itemId !== itemId) {
      this.#latest = { itemId, length: this.#streamed.get(itemId)?.length ?? 0 };
      this.#streamed.set(itemId, this.#latest);
    }
    this.#latest.length += delta.length;
  }

  /** Takes a whole message, and returns the part of it that has not been streamed. */
  complete({ itemId, text, phase }: Notice & { type: "message" }): string {
    // Item ids may be missing on either side.
    const known = itemId === undefined ? [...this.#streamed.keys()].at(-1) : itemId;
    const id = this.#streamed.has(known) ? known : undefined;
    const streamed = this.#streamed.get(id)?.length ?? 0;
    this.#latest = undefined;
    this.#streamed.delete(id);
    if (itemId === this.#unfinished) this.#unfinished = undefined;
    const rank = RANKS.indexOf(phase);
    if (phase === "final" && rank === this.#final?.rank) this.asked();
    if (rank >= (this.#final?.rank ?? 0)) this.#final = { text, rank, stands: true };
    const rest = streamed < text.length && this.#join().endsWith(text.slice(0, streamed)) ? text.slice(streamed) : "";
    this.#recent.push(rest);
    return rest;
  }

  /** Takes the server's last word on the answer, and returns it if nothing at all was streamed. */
  conclude(text: string): string {
    const isKnown = this.#final ? this.#final.rank === RANKS.indexOf("plan") : text === this.#former.at(-1);
    if (!isKnown) this.#final = { text, rank: RANKS.indexOf("final"), stands: true };
    return this.#join() === "" ? text : "";
  }

  #join(): string {
    this.#earlier += this.#recent.splice(0).join("");
    return this.#earlier;
  }
}
