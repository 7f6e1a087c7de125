import { setImmediate } from "node:timers/promises";

const SLICE_MS = 4;
const SORTED_AT_ONCE = 2048;

/**
 * Synchronous file calls are several times cheaper than asynchronous ones, so long work makes them in short slices of
 * time. Between two slices the event loop runs, and the work stops if its signal has aborted.
 */
export class Pace {
  readonly signal: AbortSignal | undefined;
  #until = performance.now() + SLICE_MS;

  constructor(signal?: AbortSignal) {
    this.signal = signal;
  }

  /** Whether the slice is used up, so that the caller must `rest`. */
  get due(): boolean {
    return performance.now() > this.#until;
  }

  async rest(): Promise<void> {
    await setImmediate();
    this.signal?.throwIfAborted();
    this.#until = performance.now() + SLICE_MS;
  }

  async each<Item>(items: Iterable<Item>, visit: (item: Item) => unknown): Promise<void> {
    for (const item of items) {
      const result = visit(item);
      if (result instanceof Promise) await result;
      if (this.due) await this.rest();
    }
  }

  /** A merge sort, since one call of `sort` on a long list would block the event loop. */
  async sorted(items: string[]): Promise<string[]> {
    if (this.due) await this.rest();
    if (items.length <= SORTED_AT_ONCE) return items.sort();
    const half = items.length >> 1;
    const [first, second] = [await this.sorted(items.slice(0, half)), await this.sorted(items.slice(half))];
    const merged: string[] = [];
    let next = 0;
    await this.each(first, (item) => {
      while (next < second.length && (second[next] as string) < item) merged.push(second[next++] as string);
      merged.push(item);
    });
    return merged.concat(second.slice(next));
  }
}
