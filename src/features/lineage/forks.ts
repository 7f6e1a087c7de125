// The server names a fork only once it has made it. A crash before that name is stored would leave a thread that no
// key has, and that keeps its source from being deleted. So a fork is noted first, among the source's closed threads.

import { randomUUID } from "node:crypto";
import type { Archive } from "../../dialects/contract/client.js";
import type { Key } from "../../keys/key.js";
import { allThreads } from "../../keys/thread.js";
import { put, remove } from "../../store/record-store.js";
import type { Records } from "../../store/records.js";
import { ignore } from "../../waiting.js";

/** Whether one of a key's closed records names a thread, and not a fork that was begun. */
export function isThread({ fork }: Records["closed"]): boolean {
  return fork === undefined;
}

/** Notes that a thread is about to be forked. What it gives takes the note away. */
export async function noteFork({ name, records, shared }: Key, threadId: string): Promise<() => Promise<void>> {
  const from = Date.now();
  const note: Records["closed"] = {
    id: randomUUID(),
    fork: { of: threadId, from, to: from + shared.timeouts.requestMs },
  };
  await records.write("intent", [put("closed", name, note.id, note)]);
  return () => records.write("fact", [remove("closed", name, note.id)]).catch(ignore);
}

/** Deletes the threads of the noted forks that no key was given. */
export async function deleteStrayForks({ shared }: Key, archive: Archive, noted: Records["closed"][]): Promise<void> {
  const unused = await Promise.all(noted.map(({ fork }) => fork && archive.unusedForks?.(fork.of, fork.from, fork.to)));
  const suspects = new Set(unused.flatMap((ids) => ids ?? []));
  if (suspects.size === 0) return;
  for (const { record } of await shared.store.scan("conversation"))
    for (const id of allThreads(record)) suspects.delete(id);
  for (const { id } of await shared.store.scan("closed")) suspects.delete(id);
  for (const id of suspects) await archive.deleteThread(id);
}

/** Whether another key's history begins with one of these threads. Only an earlier release left history in former threads. */
export async function isNeededByFork({ name, shared }: Key, ids: string[]): Promise<boolean> {
  const others = (await shared.store.scan("conversation")).filter(({ key }) => key !== name);
  return others.some(({ record }) => record.formerThreads?.some(({ id }) => ids.includes(id)));
}
