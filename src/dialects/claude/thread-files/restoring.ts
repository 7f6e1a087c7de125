import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { toContent } from "../../shared/outgoing.js";
import { blocksOf } from "../messages.js";
import { type Entry, hasMessages, idsOf, isMark, type Line, marksIn, type SessionFile } from "./session-file.js";

const LOST_RESULT =
  "the agent was stopped during this call, so it may have run, and its result is lost. It was not run again. Check before you repeat it";

/** A dead host's child is ended within three seconds. */
const ORPHAN_MS = 5000;

/** A thread's lines, with all that its last turn accepted or did. No child of ours may have it loaded. */
export async function restore(file: SessionFile): Promise<Line[]> {
  let lines = await file.read();
  const pid = marksIn(lines, "turn").at(-1)?.pid;
  if (await isLoadedIn(pid, file.id)) {
    for (let waited = 0; waited < ORPHAN_MS && (await isLoadedIn(pid, file.id)); waited += 50) await sleep(50);
    lines = await file.read();
  }
  const restored = withUnwritten(lines);
  if (restored.length > lines.length || !hasMessages(lines)) await file.write(restored);
  return restored;
}

/** Adds the last turn's inputs and calls that the agent has not written, and a result for each call that has none. */
export function withUnwritten(lines: Line[]): Line[] {
  const start = lines.findLastIndex((line) => isMark(line, "turn"));
  const turn = lines.slice(Math.max(start, 0));
  const entries = turn.filter((line) => line.type !== "codex-host");
  const written = new Set(entries.flatMap(idsOf));
  const added: Entry[] = [];
  let parentUuid = lines.findLast((line) => line.type !== "codex-host")?.uuid ?? null;
  const add = (entry: Entry): void => {
    added.push(Object.assign({ ...entry, parentUuid }, { isSidechain: false, timestamp: new Date().toISOString() }));
    parentUuid = entry.uuid;
  };
  const closeCalls = (): void => {
    const blocks = [...entries, ...added].flatMap(({ message }) => blocksOf(message?.content));
    const answered = new Set(blocks.map(({ tool_use_id }) => tool_use_id));
    for (const { id } of blocks.filter(({ type, id }) => type === "tool_use" && !answered.has(id))) {
      const content = [{ type: "tool_result", tool_use_id: id, is_error: true, content: LOST_RESULT }];
      add({ type: "user", uuid: randomUUID(), message: { role: "user", content } });
    }
  };
  for (const line of turn) {
    if (line.type !== "codex-host") continue;
    if (line.mark === "call" && !written.has(line.entry.uuid)) add(line.entry);
    if (line.mark !== "input" || written.has(line.said.uuid)) continue;
    closeCalls();
    add({ type: "user", uuid: line.said.uuid, message: { role: "user", content: toContent(line.said) } });
  }
  closeCalls();
  return [...lines, ...added];
}

/** Whether a process still runs this thread. Only Linux can tell. */
async function isLoadedIn(pid: number | undefined, id: string): Promise<boolean> {
  return (await readFile(`/proc/${Number(pid)}/cmdline`, "utf8").catch(() => "")).includes(id);
}
