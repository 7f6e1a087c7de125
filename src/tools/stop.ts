/** Tells a call to stop. An `AbortSignal` costs as much as the rest of a quick call, so it is made only if read. */
export class Stop {
  readonly #controller = new AbortController();
  #aborted = false;

  get aborted(): boolean {
    return this.#aborted;
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  abort(reason?: unknown): void {
    this.#aborted = true;
    this.#controller.abort(reason);
  }
}
