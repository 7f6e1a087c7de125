import type { Input } from "../../conversations/input.js";
import type { JournalEntry, UnsavedTurn } from "../../store/records.js";

// Together these keep a recap well inside one message.
const MAX_TEXT_LENGTH = 100_000;
const MAX_ARGUMENTS_LENGTH = 500;
const MAX_CALLS = 50;

/** A turn's input, as far as a recap repeats it. */
export function saidIn(input: Input): string {
  const parts = [input].flat().map((part) => (typeof part === "string" ? part : `[${part.type}]`));
  return clip(parts.join("\n"), MAX_TEXT_LENGTH);
}

/** What the model is told of a turn that is missing from its history, and that will not run again. */
export function recap({ said, answer }: UnsavedTurn, calls: JournalEntry[]): string {
  const lines = calls
    .slice(-MAX_CALLS)
    .map((it) => `- ${it.name} ${clip(JSON.stringify(it.arguments ?? {}), MAX_ARGUMENTS_LENGTH)}: ${it.status}`);
  return [
    "An earlier turn is missing from your history, because its host stopped. This is a record of it, not a new request.",
    "The user said:",
    said,
    ...(lines.length > 0 ? ["You called:", ...lines] : []),
    answer === undefined
      ? "That turn was cut off. Its calls, commands and file changes may have had their effect: check before you repeat any."
      : `You answered:\n${clip(answer, MAX_TEXT_LENGTH)}`,
  ].join("\n");
}

function clip(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length).toWellFormed()} [the rest is left out]` : text;
}
