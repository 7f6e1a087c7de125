import ndjson from "ndjson";

/** Where the reader sends what it finds. */
export interface ReaderSinks {
  message(message: Record<string, unknown>): void;
  /** A line that is not a JSON object. */
  noise(line: string): void;
  /** A line has passed the size limit, and is being skipped. */
  overflowing(): void;
  /** The skipped line has ended. Its two ends usually say whom it was for. */
  overflowed(head: string, tail: string): void;
}

const NEWLINE = 0x0a;
const BRACE = 0x7b;
const EXCERPT_BYTES = 4096;

type Unfinished =
  { state: "gathering"; chunks: Buffer[]; bytes: number } | { state: "skipping"; head: Buffer; tail: Buffer };

/**
 * Turns bytes into messages. ndjson is quadratic in a line that comes in pieces, has no size limit, and ends at
 * a line `null`, so this gate hands it only whole lines that open an object.
 */
export class Reader {
  // Its own line pattern, /\r?\n/, costs as much as parsing a long line. JSON allows the CR that this leaves.
  readonly #parser = Object.assign(ndjson.parse(), { matcher: "\n" });
  readonly #maxBytes: number;
  readonly #sinks: ReaderSinks;
  #line: Unfinished | undefined;

  constructor(maxBytes: number, sinks: ReaderSinks) {
    this.#maxBytes = maxBytes;
    this.#sinks = sinks;
    this.#parser.on("data", sinks.message).on("error", (error) => sinks.noise(error.message));
  }

  /** Takes the next bytes, cut anywhere. */
  write(chunk: Buffer): void {
    let start = 0;
    if (this.#line) {
      const end = chunk.indexOf(NEWLINE);
      if (end === -1) return void this.#gather(chunk);
      this.#gather(chunk.subarray(0, end));
      this.end();
      start = end + 1;
    }
    let run = start;
    for (let end = chunk.indexOf(NEWLINE, start); end !== -1; end = chunk.indexOf(NEWLINE, start)) {
      if (chunk[start] !== BRACE || end - start > this.#maxBytes) {
        if (run < start) this.#parser.write(chunk.subarray(run, start));
        this.#gather(chunk.subarray(start, end));
        this.end();
        run = end + 1;
      }
      start = end + 1;
    }
    if (run < start) this.#parser.write(chunk.subarray(run, start));
    if (start < chunk.length) this.#gather(chunk.subarray(start));
  }

  /** Ends the line in progress, as a newline or the end of the stream does. */
  end(): void {
    const line = this.#line;
    this.#line = undefined;
    if (!line) return;
    if (line.state === "skipping") return void this.#sinks.overflowed(line.head.toString(), line.tail.toString());
    const whole = Buffer.concat([...line.chunks, Buffer.of(NEWLINE)]);
    if (whole[0] === BRACE) return void this.#parser.write(whole);
    const text = whole.toString().trim();
    if (text.startsWith("{")) this.#parser.write(`${text}\n`);
    else if (text) this.#sinks.noise(text);
  }

  #gather(piece: Buffer): void {
    const line = this.#line ?? { state: "gathering", chunks: [] as Buffer[], bytes: 0 };
    this.#line = line;
    if (line.state === "skipping") {
      line.tail = Buffer.concat([line.tail, piece.subarray(-EXCERPT_BYTES)]).subarray(-EXCERPT_BYTES);
      return;
    }
    line.chunks.push(piece);
    line.bytes += piece.length;
    if (line.bytes <= this.#maxBytes) return;
    const head = Buffer.concat(line.chunks, Math.min(line.bytes, EXCERPT_BYTES));
    this.#line = { state: "skipping", head, tail: Buffer.alloc(0) };
    for (const chunk of line.chunks) this.#gather(chunk);
    this.#sinks.overflowing();
  }
}
