import type { HistoryItem, HistoryPage, HistoryQuery, HistoryTurn } from "../../../conversations/history.js";
import { defined } from "../../../defined.js";
import type { OutgoingMessage } from "../../shared/outgoing.js";
import { toItem } from "../items.js";
import { type Block, blocksOf, textOf } from "../messages.js";
import { ANSWER_TOOL } from "../offer.js";
import { type Entry, idsOf, type Line, marksIn } from "./session-file.js";

/** A thread's turns, each as its lines. */
export function splitTurns(lines: Line[]): { id: string; at: number; lines: Line[] }[] {
  const turns: ReturnType<typeof splitTurns> = [];
  for (const line of lines) {
    if (line.type === "codex-host" && line.mark === "turn") turns.push({ id: line.id, at: line.at, lines: [] });
    turns.at(-1)?.lines.push(line);
  }
  return turns;
}

/** A page of a thread's turns. A cursor is the index of a turn. */
export function readPage(lines: Line[], { cursor, limit, order }: HistoryQuery, runningId?: string): HistoryPage {
  const all = splitTurns(lines).map((turn, index) => ({ ...turn, index }));
  const rest =
    order === "oldest" ? all.slice(Number(cursor ?? 0)) : all.slice(0, Number(cursor ?? all.length) + 1).reverse();
  const turns = rest.slice(0, limit).map(({ id, at, lines: own }): HistoryTurn => {
    const [end] = marksIn(own, "end");
    const status = end?.status ?? (id === runningId ? "running" : "interrupted");
    return defined({ id, status, items: itemsOf(own, status === "running"), startedAt: at, endedAt: end?.at });
  });
  return defined({ turns, nextCursor: rest[limit]?.index.toString() });
}

function itemsOf(lines: Line[], isRunning: boolean): HistoryItem[] {
  const entries = lines.filter((line) => line.type !== "codex-host");
  const inputs = new Map(marksIn(lines, "input").map(({ said }) => [said.uuid, said]));
  const results = new Map<string | undefined, { block: Block; entry: Entry }>(
    entries.flatMap((entry) => blocksOf(entry.message?.content).map((block) => [block.tool_use_id, { block, entry }])),
  );
  const fromModel = ({ message, apiBlockIndex = 0 }: Entry, block: Block): HistoryItem[] => {
    if (block.type === "text")
      return [{ type: "message", role: "assistant", text: block.text ?? "", id: `${message?.id}:${apiBlockIndex}` }];
    if (block.type !== "tool_use") return [];
    const result = results.get(block.id);
    const success = result !== undefined && !result.block.is_error;
    if (block.name === ANSWER_TOOL)
      return success ? [{ type: "message", role: "assistant", text: JSON.stringify(block.input), id: block.id }] : [];
    const status = success ? "completed" : !result && isRunning ? "running" : "failed";
    const isNew = result?.entry.toolUseResult?.type === "create";
    return [toItem(block, { status, output: result && textOf(result.block.content), isNew })];
  };
  const items = entries.flatMap((entry): HistoryItem[] => {
    if (entry.subtype === "compact_boundary")
      return [{ type: "other", id: entry.uuid, status: "completed", raw: { type: "contextCompaction" } }];
    // The agent makes up messages of its own, for an error and to fill a gap.
    if (entry.type === "assistant")
      return entry.message?.model === "<synthetic>"
        ? []
        : blocksOf(entry.message?.content).flatMap((block) => fromModel(entry, block));
    return idsOf(entry).flatMap((id) => {
      const said = inputs.get(id);
      return said && inputs.delete(id) ? fromHost(said) : [];
    });
  });
  return [...items, ...[...inputs.values()].flatMap(fromHost)];
}

function fromHost({ parts, late }: OutgoingMessage): HistoryItem[] {
  const items = late.map(
    ({ note, callId, name, success, output }): HistoryItem =>
      note
        ? { type: "note", text: output }
        : { type: "tool", id: `${callId}:result`, name, status: success ? "completed" : "failed", output },
  );
  if (parts.length === 0) return items;
  const text = parts.filter((part) => typeof part === "string").join("\n");
  const images = parts.filter((part) => typeof part !== "string");
  return [...items, { type: "message", role: "user", text, ...(images.length > 0 && { images }) }];
}
