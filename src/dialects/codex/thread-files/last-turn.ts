import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import type { RolloutLine } from "./rollout.js";

const FIRST_BYTES = 2 ** 16;
const MOST_BYTES = 2 ** 24;

/**
 * The lines of a thread's latest turn, or as many as its last 16 MiB hold. It is undefined if the file cannot be read.
 * There are none if that turn is another than `turnId`, whose start the server has not written yet.
 * It blocks, as what it finds must be passed on before the turn's end, which does not wait.
 */
export function lastTurnOf(path: string, turnId = ""): RolloutLine[] | undefined {
  let file: number | undefined;
  try {
    file = openSync(path, "r");
    const { size } = fstatSync(file);
    for (let bytes = FIRST_BYTES; ; bytes *= 4) {
      const tail = Buffer.alloc(Math.min(bytes, size));
      readSync(file, tail, 0, tail.length, size - tail.length);
      const start = tail.lastIndexOf('"payload":{"type":"task_started"');
      if (start >= 0 && !tail.includes(turnId, start)) return [];
      if (start >= 0 || bytes >= Math.min(size, MOST_BYTES))
        return tail.toString("utf8", Math.max(start, 0)).split("\n").flatMap(parsed);
    }
  } catch {
    return undefined;
  } finally {
    if (file !== undefined) closeSync(file);
  }
}

/** The first line is cut short, and the last may be. */
function parsed(line: string): RolloutLine[] {
  try {
    return [Object(JSON.parse(line))];
  } catch {
    return [];
  }
}
