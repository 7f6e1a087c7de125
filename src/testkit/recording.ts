/** An ordered record of what a scripted peer saw, in which a test can await entries. */
export class Recording<Entry> {
  readonly entries: Entry[] = [];
  readonly #taken = new Set<number>();
  readonly #waiters = new Set<{ matches: (entry: Entry) => boolean; resolve: (entry: Entry) => void }>();
  readonly #keep: boolean;

  constructor(keep: boolean) {
    this.#keep = keep;
  }

  add(entry: Entry): void {
    if (this.#keep) this.entries.push(entry);
    for (const waiter of this.#waiters) {
      if (!waiter.matches(entry)) continue;
      this.#waiters.delete(waiter);
      if (this.#keep) this.#taken.add(this.entries.length - 1);
      waiter.resolve(entry);
      return;
    }
  }

  /** Hands out each entry once, past ones included, so a test never races the thing it waits for. */
  next(matches: (entry: Entry) => boolean = () => true): Promise<Entry> {
    for (const [index, entry] of this.entries.entries()) {
      if (this.#taken.has(index) || !matches(entry)) continue;
      this.#taken.add(index);
      return Promise.resolve(entry);
    }
    return new Promise((resolve) => this.#waiters.add({ matches, resolve }));
  }
}
