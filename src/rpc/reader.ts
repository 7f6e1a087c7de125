import { StringDecoder } from "node:string_decoder";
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

/** Gives a line's message if it knows a quick way to. */
export type Shortcut = (line: string) => Record<string, unknown> | undefined;

const NEWLINE = 0x0a;
const BRACE = 0x7b;
const EXCERPT_LENGTH = 4096;
/** ndjson copies and searches a line again, which for a longer one costs more than the parsing. */
const LONG_LINE = 64 * 1024;

/** A line that has come in part. Past the size limit, `text` is only its end. */
type Unfinished = { text: string; bytes: number; head?: string };

/**
 * Turns bytes into messages. ndjson is quadratic in a line that comes in pieces, has no size limit, and ends at
 * a line `null`, so this gate hands it one whole line at a time, and only those that open an object.
 */
export class Reader {
  readonly #parser = ndjson.parse();
  readonly #decoder = new StringDecoder();
  readonly #maxBytes: number;
  readonly #sinks: ReaderSinks;
  readonly #shortcut: Shortcut | undefined;
  #line: Unfinished | undefined;

  constructor(maxBytes: number, sinks: ReaderSinks, shortcut?: Shortcut) {
    this.#maxBytes = maxBytes;
    this.#sinks = sinks;
    this.#shortcut = shortcut;
    this.#parser.on("error", (error) => sinks.noise(error.message));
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
    if (start < whole) for (const line of chunk.toString("utf8", start, whole - 1).split("\n")) this.#take(line);
    if (whole < chunk.length) this.#gather(chunk.subarray(whole));
  }

  /** Ends the line in progress, as a newline or the end of the stream does. */
  end(): void {
    const line = this.#line;
    this.#line = undefined;
    if (!line) return;
    const text = line.text + this.#decoder.end();
    if (line.head === undefined) this.#take(text);
    else this.#sinks.overflowed(line.head, text);
  }

  #take(line: string): void {
    const text = line.charCodeAt(0) === BRACE ? line : withoutTerminalCodes(line);
    if (text.charCodeAt(0) !== BRACE) return void (text && this.#sinks.noise(text));
    const message = this.#shortcut?.(text) ?? this.#parse(text);
    try {
      if (message) this.#sinks.message(message);
    } catch (error) {
      // A throw would take the rest of the chunk with it.
      this.#sinks.noise(`a message could not be handled: ${messageOf(error)}`);
    }
  }

  /** Reads each of ndjson's messages back at once, which keeps it in order with those that took the shortcut. */
  #parse(line: string): Record<string, unknown> | null {
    if (line.length <= LONG_LINE) {
      this.#parser.write(`${line}\n`);
      return this.#parser.read();
    }
    try {
      return JSON.parse(line);
    } catch {
      this.#sinks.noise(`${line.slice(0, EXCERPT_LENGTH)} […]`);
      return null;
    }
  }

  /** Decodes a piece at once, so that a long line is ready when its end comes. */
  #gather(piece: Buffer): void {
    const line = this.#line ?? { text: "", bytes: 0 };
    this.#line = line;
    line.text += this.#decoder.write(piece);
    line.bytes += piece.length;
    if (line.bytes <= this.#maxBytes) return;
    if (line.head === undefined) {
      line.head = line.text.slice(0, EXCERPT_LENGTH);
      this.#sinks.overflowing();
    }
    line.text = line.text.slice(-EXCERPT_LENGTH);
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
