import type { Writable } from "node:stream";
import { AdapterError } from "../errors.js";
import { type Deferred, deferred } from "../waiting.js";

// JSON.stringify escapes only unpaired surrogates, and the server drops a line that has one without answering.
const LONE_SURROGATE = /\\ud[89a-f]/;
// Without a cap, a backlog could outgrow the longest string, and one write would have to drain all of it in time.
const BATCH_LENGTH = 1024 * 1024;

/** Writes messages as lines, one write at a time: what comes while the pipe is full goes out in batches. */
export class Writer {
  readonly #pipe: Writable;
  readonly #stallMs: number;
  readonly #onStall: () => void;
  readonly #maxBytes: number;
  #writing = false;
  readonly #batches: { text: string; written: Deferred<void> }[] = [];

  constructor(pipe: Writable, stallMs: number, onStall: () => void, maxBytes = Number.POSITIVE_INFINITY) {
    this.#maxBytes = maxBytes;
    this.#pipe = pipe;
    this.#stallMs = stallMs;
    this.#onStall = onStall;
  }

  /**
   * Resolves once the pipe has taken the message or has broken, which the pipe reports itself. It throws, and writes
   * nothing, if the message is too large.
   */
  write(message: { method?: string }): Promise<void> {
    const line = encode(message);
    // A UTF-16 unit takes at most three bytes, so short lines need no counting.
    if (3 * line.length > this.#maxBytes && Buffer.byteLength(line) > this.#maxBytes) {
      const size = `${Buffer.byteLength(line)} bytes, and a connected server takes ${this.#maxBytes} in one message`;
      throw new AdapterError("LimitExceeded", `${message.method ?? "the answer"} has ${size}. Send less at once`);
    }
    let batch = this.#batches.at(-1);
    if (!batch || batch.text.length + line.length > BATCH_LENGTH) {
      batch = { text: "", written: deferred() };
      this.#batches.push(batch);
    }
    batch.text += `${line}\n`;
    if (!this.#writing) this.#flush();
    return batch.written.promise;
  }

  #flush(): void {
    if (!this.#pipe.writable) for (const { written } of this.#batches.splice(0)) written.resolve();
    const batch = this.#batches.shift();
    this.#writing = batch !== undefined;
    if (!batch) return;
    let stall: NodeJS.Timeout | undefined;
    this.#pipe.write(batch.text, () => {
      clearTimeout(stall);
      batch.written.resolve();
      this.#flush();
    });
    if (this.#pipe.writableLength > 0) stall = setTimeout(this.#onStall, this.#stallMs).unref();
  }
}

function encode(message: object): string {
  const line = JSON.stringify(message);
  if (!LONE_SURROGATE.test(line)) return line;
  return line.replace(/\\(?:\\|ud[89a-f]..)/g, (found) => (found.length === 2 ? found : "\ufffd"));
}
