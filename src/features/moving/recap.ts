import type { HistoryItem, HistoryTurn } from "../../conversations/history.js";

/** How the inbox ids of a recap's notes begin. */
export const RECAP = "recap ";

/** Together the notes take about 50,000 tokens at most, and each is short enough for any server to pass on whole. */
const [ALL_CHARACTERS, NOTE_CHARACTERS] = [200_000, 3000];
/** Of a command's or a tool's output, and of a diff. */
const WORK_CHARACTERS = 2000;

/** The notes that tell an agent what was said and done before it took over, as far back as fits. */
export function recapOf(turns: HistoryTurn[]): string[] {
  const lines = turns.flatMap(({ items }) => items.flatMap(lineOf));
  let room = ALL_CHARACTERS;
  const first = lines.findLastIndex(({ length }) => {
    room -= length;
    return room < 0;
  });
  const kept = first < 0 ? lines : [`(${first + 1} earlier entries are left out)`, ...lines.slice(first + 1)];
  if (kept.length === 0) return [];
  const opening =
    "You are taking over this conversation from another agent. This is its record so far, an entry of JSON on each line. Go on from it as your own, and do not do again what was done.";
  const text = [opening, ...kept].join("\n");
  // Cut at the end of a line wherever one is near.
  return text.match(new RegExp(`[^]{1,${NOTE_CHARACTERS}}(?:\\n|$)|[^]{1,${NOTE_CHARACTERS}}`, "gu")) ?? [];
}

/** As JSON, so that no text can pass for another entry. */
function lineOf(item: HistoryItem): string | never[] {
  // An earlier recap is among the notes, and would be told twice.
  if (item.type === "note") return [];
  if (item.type === "message") return JSON.stringify({ [item.role]: item.text, images: item.images?.length });
  const { id, ...work } = item;
  const clip = (_: string, value: unknown): unknown =>
    typeof value === "string" && value.length > WORK_CHARACTERS ? `${value.slice(0, WORK_CHARACTERS)}…` : value;
  return JSON.stringify(work, clip);
}
