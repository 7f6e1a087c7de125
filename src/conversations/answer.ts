import type { MessageLabel } from "./events.js";
import type { Notice } from "./signals.js";

/** The answer is the last message of the highest of these. Commentary never is. */
const RANKS = ["unknown", "final", "plan"];

/** A turn's text. Messages may come as deltas, whole, or both; each character is emitted once. */
export class Answer {
  /** How many characters of each unfinished message were streamed, by item id. */
  readonly #streamed = new Map<string | undefined, { length: number }>();
  /** The entry that the last delta went to, as the next one will. */
  #latest: { itemId: string | undefined; length: number } | undefined;
  #label: MessageLabel | undefined;
  /** The message that the server has said it began, and has not finished. */
  #unfinished: string | undefined;
  #earlier = "";
  /** The newest deltas. They are joined in batches, or each would stay on the heap for the whole turn. */
  readonly #recent: string[] = [];
  #final: { text: string; rank: number } | undefined;

  /** The final answer, or else everything that was streamed. */
  get text(): string {
    return this.#final?.text ?? this.#join();
  }

  /** A message begins. */
  open(id: string, phase: MessageLabel["phase"]): void {
    this.#label = { id, phase };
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

  /** The label of a message. It is the same object for as long as that message goes on. */
  label(id: string | undefined, phase?: MessageLabel["phase"]): MessageLabel | undefined {
    if (id !== this.#label?.id) this.#label = id === undefined ? undefined : { id, phase };
    return this.#label;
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
    if (this.#label && itemId === this.#label.id) this.#label.whole = true;
    const rank = RANKS.indexOf(phase);
    if (rank >= (this.#final?.rank ?? 0)) this.#final = { text, rank };
    const rest = streamed < text.length && this.#join().endsWith(text.slice(0, streamed)) ? text.slice(streamed) : "";
    this.#recent.push(rest);
    return rest;
  }

  /** Takes the server's last word on the answer, and returns it if nothing at all was streamed. */
  conclude(text: string): string {
    if (this.#final?.rank !== RANKS.indexOf("plan")) this.#final = { text, rank: RANKS.indexOf("final") };
    return this.#join() === "" ? text : "";
  }

  #join(): string {
    this.#earlier += this.#recent.splice(0).join("");
    return this.#earlier;
  }
}
