import type { JournalEntry, TurnResult } from "../../index.js";
import type { Unsaved } from "./checkpoints.js";

// Together these keep a recap well inside one message.
const MAX_TEXT_LENGTH = 100_000;
const MAX_ARGUMENTS_LENGTH = 500;
const MAX_CALLS = 50;

/** What the model is told of a turn that is missing from its history, and that will not run again. */
export function recap(lost: Unsaved, journal: JournalEntry[], result?: TurnResult<unknown>): string {
  const said = [lost.input].flat().map((part) => (typeof part === "string" ? part : "[an image]"));
  const calls = journal
    .filter(({ startedAt, turnId }) => (result ? turnId === result.turnId : startedAt >= lost.startedAt))
    .slice(-MAX_CALLS)
    .map(
      (call) => `- ${call.name} ${clip(JSON.stringify(call.arguments ?? {}), MAX_ARGUMENTS_LENGTH)}: ${call.status}`,
    );
  return [
    "<lost_turn>",
    "An earlier turn is missing from your history, because its host stopped. This is a record of it, not a new request.",
    "The user said:",
    clip(said.join("\n"), MAX_TEXT_LENGTH),
    ...(calls.length > 0 ? ["You called:", ...calls] : []),
    result
      ? `That turn was ${result.status}. You answered:\n${clip(result.text, MAX_TEXT_LENGTH)}`
      : "That turn was cut off. Its calls, commands and file changes may have had their effect: check before you repeat any.",
    "</lost_turn>",
  ].join("\n");
}

function clip(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length).toWellFormed()} [the rest is left out]` : text;
}
