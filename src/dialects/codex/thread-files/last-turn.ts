// These reads block, as what they find must be passed on before the server's next message, which does not wait.

import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import type { RolloutLine } from "./rollout.js";

const FIRST_BYTES = 2 ** 16;
const MOST_BYTES = 2 ** 24;
const TURN_START = '"payload":{"type":"task_started"';

/**
 * The lines of a thread's latest turn, or as many as its last 16 MiB hold. It is undefined if the file cannot be read.
 * There are none if that turn is another than `turnId`, whose start the server has not written yet.
 */
export function lastTurnOf(path: string, turnId = ""): RolloutLine[] | undefined {
  const { bytes } = tailOf(path, TURN_START) ?? {};
  return bytes && (bytes.includes(turnId) ? linesIn(bytes) : []);
}

/** Whether no whole line near the end of a thread's file has this text. False if the file cannot be read. */
export function lacks(path: string, text: string): boolean {
  const { bytes } = tailOf(path, text) ?? {};
  return bytes !== undefined && !(bytes.includes(text) && bytes.includes("\n"));
}

/** Follows a thread's latest turn as it is written. */
export class TurnReader {
  readonly #path: string;
  #offset = 0;

  constructor(path: string) {
    this.#path = path;
  }

  /** The lines that are new since the last read. It is undefined if the file cannot be read. */
  read(): RolloutLine[] | undefined {
    const tail = tailOf(this.#path, TURN_START, this.#offset);
    if (!tail) return undefined;
    const whole = tail.bytes.subarray(0, tail.bytes.lastIndexOf("\n") + 1);
    this.#offset = tail.offset + whole.length;
    return linesIn(whole);
  }
}

/** The end of a file, from the last place where it has this text. It goes back no further than `least`. */
function tailOf(path: string, text: string, least = 0): { bytes: Buffer; offset: number } | undefined {
  let file: number | undefined;
  try {
    file = openSync(path, "r");
    const { size } = fstatSync(file);
    const most = Math.min(size - least, MOST_BYTES);
    for (let length = FIRST_BYTES; ; length *= 4) {
      const tail = Buffer.alloc(Math.min(length, most));
      readSync(file, tail, 0, tail.length, size - tail.length);
      const found = tail.lastIndexOf(text);
      const start = Math.max(found, 0);
      if (found >= 0 || length >= most) return { bytes: tail.subarray(start), offset: size - tail.length + start };
    }
  } catch {
    return undefined;
  } finally {
    if (file !== undefined) closeSync(file);
  }
}

/** The first line may be cut short, and so may the last. */
function linesIn(bytes: Buffer): RolloutLine[] {
  return bytes
    .toString()
    .split("\n")
    .flatMap((line) => {
      try {
        return [Object(JSON.parse(line))];
      } catch {
        return [];
      }
    });
}
