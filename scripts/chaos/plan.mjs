// What the run does, as a function of its seed alone, so that the host and the model agree without talking.
import { createHash } from "node:crypto";

const MODES = ["shim", "shim", "inline", "background", "slow", "departing", "steered", "plain"];

/** A number in [0, 1) for this seed and these names. */
export function chance(seed, ...names) {
  return (
    createHash("sha256")
      .update([seed, ...names].join())
      .digest()
      .readUInt32BE() /
    2 ** 32
  );
}

/** What happens in one turn of one key. */
export function modeOf(seed, key, step) {
  return MODES[Math.floor(chance(seed, key, step) * MODES.length)];
}

/** One key in five has the built-in tools, and leaves commands and sub-agents running. */
export function hasShell(key) {
  return Number(key.slice(1)) % 5 === 0;
}

/** The marks in a text, such as `<box k7 3>`, each as its words. */
export function marksIn(text) {
  return Array.from(text.matchAll(/<(\w+) (k\d+) (\w+)>/g), ([, kind, key, step]) => ({ kind, key, step }));
}
