import { ignore } from "../waiting.js";
import type { Change } from "./store.js";

/**
 * Writes that were given up on, and may still land. A store should take calls in order, but one that lets a stuck
 * write land after later ones would turn their rows back. So those later changes are then made again.
 */
export class LateWrites {
  readonly #write: (changes: Change[]) => Promise<void>;
  readonly #stuck = new Set<{ changes: readonly Change[]; since: Map<string, Change>; overtaken: boolean }>();

  constructor(write: (changes: Change[]) => Promise<void>) {
    this.#write = write;
  }

  /** Follows a write that has timed out. */
  follow(changes: readonly Change[], landing: Promise<unknown>): void {
    const stuck = { changes, since: new Map<string, Change>(), overtaken: false };
    this.#stuck.add(stuck);
    landing
      .finally(() => this.#stuck.delete(stuck))
      .then(() => (stuck.overtaken && stuck.since.size > 0 ? this.#write([...stuck.since.values()]) : undefined))
      .catch(ignore);
  }

  /** Notes a write that is being made. */
  note(changes: readonly Change[], landing: Promise<unknown>): void {
    for (const stuck of this.#stuck) {
      const clashing = changes.filter((change) => stuck.changes.some((other) => clash(change, other)));
      for (const change of clashing) {
        const row = JSON.stringify([change.key, change.kind, "id" in change ? change.id : null]);
        stuck.since.delete(row);
        stuck.since.set(row, change);
      }
      if (clashing.length > 0) landing.then(() => Object.assign(stuck, { overtaken: true }), ignore);
    }
  }
}

function clash(a: Change, b: Change): boolean {
  return a.key === b.key && a.kind === b.kind && (a.op === "trim" || b.op === "trim" || a.id === b.id);
}
