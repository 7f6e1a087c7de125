/** The most milliseconds that a timer can count. */
export const LONGEST_TIMER = 2 ** 31 - 1;

/** A promise and the means to settle it. Nobody has to await it: a rejection is never unhandled. */
export interface Deferred<Value> {
  promise: Promise<Value>;
  resolve(value: Value | PromiseLike<Value>): void;
  reject(error: unknown): void;
}

/** Makes a `Deferred`. */
export function deferred<Value = void>(): Deferred<Value> {
  let resolve!: Deferred<Value>["resolve"];
  let fail!: Deferred<Value>["reject"];
  const promise = new Promise<Value>((onValue, onError) => {
    resolve = onValue;
    fail = onError;
  });
  const reject = (error: unknown): void => {
    promise.catch(ignore);
    fail(error);
  };
  return { promise, resolve, reject };
}

/** Whether `work` settles, either way, within `ms`. Leaves no timer behind. */
export function within(work: PromiseLike<unknown>, ms: number): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms, false);
    const settled = (): void => {
      clearTimeout(timer);
      resolve(true);
    };
    work.then(settled, settled);
  });
}

/** Settles as `work` does, or rejects with the signal's reason as soon as it aborts. */
export function unlessAborted<Value>(work: Value | PromiseLike<Value>, signal: AbortSignal): Promise<Value> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    else signal.addEventListener("abort", abort, { once: true });
    Promise.resolve(work)
      .then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", abort));
  });
}

/** The wait before retry number `attempt`: it doubles from `firstMs`, with jitter so that peers drift apart. */
export function backoff(attempt: number, firstMs: number): number {
  return firstMs * 2 ** attempt * (0.5 + Math.random() / 2);
}

/** For an outcome that is reported elsewhere, or that nobody can act on. */
export function ignore(): void {}
