import type { HistoryItem, HistoryTurn } from "./history.js";

/** A recap takes about 50,000 tokens at most. */
const ALL_CHARACTERS = 200_000;
/** Where not all fits, so much is kept of a message, and of a command's or a tool's output or a diff. */
const [MESSAGE_CHARACTERS, WORK_CHARACTERS] = [50_000, 2000];

/** How every recap begins. */
const RECAP_OPENING =
  "You are taking over this conversation from another agent. This is its record so far, an entry of JSON on each line. Go on from it as your own, and do not do again what was done.";

/** The warning for a turn whose model has only a recap that `isShortened`. */
export const RECAP_SHORTENED = {
  type: "warning",
  code: "recapShortened",
  message: `the model was told the earlier turns in a recap that leaves out images, or text beyond ${ALL_CHARACTERS} characters. \`history\` has all of it, so send again what the model needs`,
} as const;

/** What an agent is told of all that was said and done before it took over. The text is empty if nothing was. */
export function recapOf(turns: HistoryTurn[]): { text: string; isShortened: boolean } {
  // An earlier recap is among the notes, and would be told twice.
  const items = turns.flatMap((turn) => turn.items.filter((item) => item.type !== "note"));
  const whole = items.map((item) => lineOf(item, Number.POSITIVE_INFINITY));
  const fits = whole.reduce((sum, { length }) => sum + length, 0) <= ALL_CHARACTERS;
  const lines = fits ? whole : shortened(items);
  return {
    text: lines.length > 0 ? [RECAP_OPENING, ...lines].join("\n") : "",
    isShortened: !fits || items.some((item) => item.type === "message" && item.images?.[0]),
  };
}

/** The start of each item, as far back as fits. */
function shortened(items: HistoryItem[]): string[] {
  const lines = items.map((item) => lineOf(item, item.type === "message" ? MESSAGE_CHARACTERS : WORK_CHARACTERS));
  let room = ALL_CHARACTERS;
  const first = lines.findLastIndex(({ length }) => {
    room -= length;
    return room < 0;
  });
  return first < 0 ? lines : [`(${first + 1} earlier entries are left out)`, ...lines.slice(first + 1)];
}

/** As JSON, so that no text can pass for another entry. */
function lineOf(item: HistoryItem, most: number): string {
  const entry =
    item.type === "message" ? { [item.role]: item.text, images: item.images?.length } : { ...item, id: undefined };
  return JSON.stringify(entry, (_, value) =>
    typeof value === "string" && value.length > most ? `${value.slice(0, most)}…` : value,
  );
}
