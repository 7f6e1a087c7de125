import type { Writable } from "node:stream";
import { type Deferred, deferred } from "../waiting.js";

// JSON.stringify escapes only unpaired surrogates, and the server drops a line that has one without answering.
const LONE_SURROGATE = /\\ud[89a-f]/;

/** Writes messages as lines, one write at a time: what comes while the pipe is full goes out as one batch. */
export class Writer {
  readonly #pipe: Writable;
  readonly #stallMs: number;
  readonly #onStall: () => void;
  #writing = false;
  #batch: { text: string; written: Deferred<void> } | undefined;

  constructor(pipe: Writable, stallMs: number, onStall: () => void) {
    this.#pipe = pipe;
    this.#stallMs = stallMs;
    this.#onStall = onStall;
  }

  /** Resolves once the pipe has taken the message or has broken, which the pipe reports itself. */
  write(message: object): Promise<void> {
    const line = encode(message);
    this.#batch ??= { text: "", written: deferred() };
    const batch = this.#batch;
    batch.text += `${line}\n`;
    if (!this.#writing) this.#flush();
    return batch.written.promise;
  }

  #flush(): void {
    const batch = this.#batch;
    this.#batch = undefined;
    this.#writing = batch !== undefined && this.#pipe.writable;
    if (!batch || !this.#writing) return void batch?.written.resolve();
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
