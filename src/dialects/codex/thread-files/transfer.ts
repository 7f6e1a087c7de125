// Threads move between homes as rollouts. A chain of files becomes one, so that it depends on no other thread.

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, open, rename } from "node:fs/promises";
import { join } from "node:path";
import * as z from "zod";
import { AdapterError, asAdapterError } from "../../../errors.js";
import { linesOf, type RolloutLine, readOpening } from "./rollout.js";

const opening = z.object({ type: z.literal("session_meta"), payload: z.object({ id: z.uuid() }) });

/** A thread's whole rollout under this id. `revise` gives the lines that take each line's place. */
export async function exportThread(
  path: string,
  threadId: string,
  revise = (line: RolloutLine): RolloutLine[] => [line],
): Promise<string> {
  const lines: RolloutLine[] = [];
  for await (const line of linesOf(path)) lines.push(line);
  const metas = lines.filter(({ type }) => type === "session_meta");
  const ids = new Set(metas.map(({ payload }) => String(payload?.id)));
  const { history_base, forked_from_id, forked_from_ordinal_exclusive, ...own } = metas.at(-1)?.payload ?? {};
  // The server reads a history backwards as far as an opening line, so only the first may stay.
  const text = [{ ...metas[0], payload: own }, ...lines.filter(({ type }) => type !== "session_meta")]
    .flatMap(revise)
    .map((line, ordinal) => `${JSON.stringify("ordinal" in line ? { ...line, ordinal } : line)}\n`)
    .join("");
  return [...ids].reduce((renamed, id) => withId(renamed, id, threadId), text);
}

/** Writes rollouts into a home. A thread whose id is taken gets another. */
export async function importThreads(
  home: string,
  texts: string[],
  isTaken: (id: string) => Promise<boolean>,
): Promise<string[]> {
  if (!existsSync(home))
    throw new AdapterError("Unsupported", "the server's home is not on this machine. Import where the server runs");
  const ids: string[] = [];
  for (const { id: former, text } of texts.map((text) => ({ id: idIn(text), text }))) {
    const id = (await isTaken(former)) ? randomUUID() : former;
    await writeThread(home, id, withId(text, former, id));
    ids.push(id);
  }
  return ids;
}

/** Makes a rollout the file of a new thread, whole or not at all. */
export async function writeThread(home: string, id: string, text: string): Promise<void> {
  const stamp = new Date().toISOString().slice(0, 19).replaceAll(":", "-");
  const folder = join(home, "sessions", ...stamp.slice(0, 10).split("-"));
  const path = join(folder, `rollout-${stamp}-${id}.jsonl`);
  try {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    const file = await open(`${path}.part`, "w", 0o600);
    // It is synced, as the thread that it is a copy of may be deleted next.
    await file
      .writeFile(text)
      .then(() => file.sync())
      .finally(() => file.close());
    await rename(`${path}.part`, path);
  } catch (error) {
    throw asAdapterError(error, "Store", "the thread could not be written to the server's home");
  }
}

function idIn(text: string): string {
  try {
    const [first] = text
      .trimEnd()
      .split("\n")
      .map((line): RolloutLine => JSON.parse(line));
    if (first?.payload?.history_base) throw new Error("it continues another thread");
    opening.parse(first);
    return readOpening(first, "the snapshot's thread").id;
  } catch (cause) {
    if (cause instanceof AdapterError) throw cause;
    throw new AdapterError("InvalidArgument", "the snapshot holds something that is not a thread. Export it again", {
      cause,
    });
  }
}

/** Only members that name the thread change. What a message says of it stays. */
function withId(text: string, from: string, to: string): string {
  return from === to ? text : text.replace(new RegExp(`("(?:id|session_id|thread_id)":)"${from}"`, "g"), `$1"${to}"`);
}
