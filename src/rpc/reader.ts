import type { Transform } from "node:stream";
import { stripVTControlCharacters } from "node:util";
import ndjson from "ndjson";
import { messageOf } from "../errors.js";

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

/** The stream that ndjson makes, with the members that say where it cuts and what it does with a line. */
type Parser = Transform & { matcher: string; mapper(line: string): Record<string, unknown> | undefined };

type Unfinished =
  { state: "gathering"; chunks: Buffer[]; bytes: number } | { state: "skipping"; head: Buffer; tail: Buffer };

/**
 * Turns bytes into messages. ndjson is quadratic in a line that comes in pieces, has no size limit, and ends at
 * a line `null`, so this gate hands it only whole lines, and lets it parse only those that open an object.
 */
export class Reader {
  readonly #parser = ndjson.parse() as Transform as Parser;
  readonly #maxBytes: number;
  readonly #sinks: ReaderSinks;
  #line: Unfinished | undefined;

  constructor(maxBytes: number, sinks: ReaderSinks) {
    this.#maxBytes = maxBytes;
    this.#sinks = sinks;
    const parser = this.#parser.on("error", (error) => sinks.noise(error.message));
    const parse = parser.mapper.bind(parser);
    // Its own pattern, /\r?\n/, costs as much as parsing a long line. JSON allows the CR that this leaves.
    parser.matcher = "\n";
    // Messages go straight to the sink, which spares each the stream's queue.
    parser.mapper = (line) => {
      const text = line.charCodeAt(0) === BRACE ? line : withoutTerminalCodes(line);
      if (text.charCodeAt(0) !== BRACE) return void (text && sinks.noise(text));
      const message = parse(text);
      try {
        if (message) sinks.message(message);
      } catch (error) {
        // A throw would take the rest of the chunk with it.
        sinks.noise(`a message could not be handled: ${messageOf(error)}`);
      }
    };
  }

  /** Takes the next bytes, cut anywhere. */
  write(chunk: Buffer): void {
    const whole = chunk.lastIndexOf(NEWLINE) + 1;
    let start = 0;
    // Lines are taken one by one only to finish one that was begun, or while one of them could be too long.
    while (start < whole && (this.#line || whole - start > this.#maxBytes)) {
      const end = chunk.indexOf(NEWLINE, start);
      this.#gather(chunk.subarray(start, end));
      this.end();
      start = end + 1;
    }
    if (start < whole) this.#parser.write(whole - start === chunk.length ? chunk : chunk.subarray(start, whole));
    if (whole < chunk.length) this.#gather(chunk.subarray(whole));
  }

  /** Ends the line in progress, as a newline or the end of the stream does. */
  end(): void {
    const line = this.#line;
    this.#line = undefined;
    if (line?.state === "skipping") this.#sinks.overflowed(line.head.toString(), line.tail.toString());
    else if (line) this.#parser.write(Buffer.concat([...line.chunks, Buffer.of(NEWLINE)]));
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

/** A wrapper script or a shell's start-up file may print terminal codes, with no newline after them. */
function withoutTerminalCodes(line: string): string {
  const start = line.indexOf("{");
  const before = start < 0 ? line : line.slice(0, start);
  // biome-ignore lint/suspicious/noControlCharactersInRegex: Node leaves in a window title that has spaces.
  const isCodes = stripVTControlCharacters(before.replace(/\x1b\][^\x07\x1b]*(\x07|\x1b\\)/g, "")).trim() === "";
  return (isCodes ? line.slice(before.length) : line).trim();
}
