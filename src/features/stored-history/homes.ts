// The store notes what each server home may have of a key. A delete leaves each home a list of what to delete, which it
// reads when it is told to, when an adapter opens on it, and before it takes a key from another.

import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { link, mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Archive } from "../../dialects/contract/client.js";
import { asAdapterError } from "../../errors.js";
import type { Key, Shared } from "../../keys/key.js";
import { ownThreads } from "../../keys/thread.js";
import type { Supervisor } from "../../servers/supervisor.js";
import { put, remove } from "../../store/record-store.js";
import type { ConversationRecord } from "../../store/records.js";
import type { Change } from "../../store/store.js";
import { ignore } from "../../waiting.js";
import { Folders } from "../checkpoints/folders.js";

/** A server's home on this machine. Its `name` tells it from those of other machines, whatever their paths. */
export interface Home {
  name: string;
  path: string;
  archive: Archive;
}

/** The home of the server that has a key's conversation, unless its threads cannot be moved. */
export async function homeFor({ server }: Key, record: ConversationRecord | undefined): Promise<Home | undefined> {
  // A conversation whose server is unknown can still be closed.
  const supervisor = await server.holding(record).catch((error) => {
    if (error.code !== "serverUnknown") throw error;
  });
  return supervisor ? homeOf(supervisor) : undefined;
}

/** A server's home, unless its threads need no moving: a server that outlives its hosts has one home for them all. */
export async function homeOf(supervisor: Supervisor): Promise<Home | undefined> {
  if (supervisor.outlivesHosts) return undefined;
  const { archive, home: path } = (await supervisor.session()).client;
  if (!archive || !path) return undefined;
  // A server makes its home as it starts, so one that is missing is on another machine or in a container.
  if (!existsSync(path) && !startsChildrenLate(supervisor)) return undefined;
  const name = await nameOf(path).catch((error) => {
    throw asAdapterError(error, "Store", "the server's home could not be given its name");
  });
  return { name, path, archive };
}

/** Whether a server's home can be worked on without starting a process. */
export function isAtHand(supervisor: Supervisor): boolean {
  return supervisor.gauges.pid !== undefined || startsChildrenLate(supervisor);
}

/** The changes that note these threads, and the key's checkpoints, as being in a home. */
export async function noteCopy({ name, shared }: Key, home: string, ids: string[]): Promise<Change[]> {
  const [known, repository] = await Promise.all([
    shared.store.get("copy", name, home),
    shared.store.get("repository", name),
  ]);
  const threads = [...new Set([...(known?.threads ?? []), ...ids])];
  const repositories = [...new Set([...(known?.repositories ?? []), ...(repository ? [repository.id] : [])])];
  const isKnown = threads.length === known?.threads.length && repositories.length === known.repositories?.length;
  return isKnown ? [] : [put("copy", name, home, { threads, repositories })];
}

/** The changes that have every home delete its copy of a key. The threads that are `gone` from this one are left out. */
export async function scheduleDeletion(
  { name, records, shared }: Key,
  here: string | undefined,
  gone: string[],
): Promise<Change[]> {
  const copies = await shared.store.scan("copy", name);
  const current = records.conversation ? ownThreads(records.conversation) : [];
  // Another key may have attached a thread that this one closed.
  const hasOld = copies.some(({ record }) => record.threads.some((id) => !current.includes(id)));
  const others = hasOld ? (await shared.store.scan("conversation")).filter(({ key }) => key !== name) : [];
  const taken = new Set(others.flatMap(({ record }) => ownThreads(record)));
  return copies.flatMap(({ id: home, record }) => {
    const threads = record.threads.filter((id) => !taken.has(id) && !(home === here && gone.includes(id)));
    const isEmpty = threads.length + (record.repositories?.length ?? 0) === 0;
    return isEmpty ? [] : put("doomed", listOf(home), randomUUID(), { ...record, threads });
  });
}

/** Deletes what is on a home's list. What it cannot delete yet, such as a thread that a fork needs, stays on it. */
export async function sweep({ store, keys, log }: Shared, home: Home): Promise<void> {
  const list = listOf(home.name);
  for (const { id, record } of await store.scan("doomed", list)) {
    try {
      for (const repository of record.repositories ?? []) await new Folders(home.path).erase(repository);
      for (const thread of record.threads.toReversed()) await home.archive.deleteThread(thread);
      await keys.use(list, ({ records }) => records.write("intent", [remove("doomed", list, id)]));
    } catch (err) {
      log("warn", { err }, "this machine's copy of a deleted conversation is still there, and is tried again later");
    }
  }
}

/** Such a dialect has no process until a thread is loaded, and works on the files of its home itself. */
function startsChildrenLate({ dialect, home, gauges }: Supervisor): boolean {
  return dialect.hasLargeChildren === true && home !== undefined && gauges.pid === undefined;
}

function listOf(home: string): string {
  return `\0home ${home}`;
}

async function nameOf(home: string): Promise<string> {
  const folder = join(home, "codex-host");
  const file = join(folder, "home-name-1");
  if (!existsSync(file)) {
    // A link appears whole, and only the first of several processes makes it.
    const draft = join(folder, randomUUID());
    await mkdir(folder, { recursive: true, mode: 0o700 });
    await writeFile(draft, randomUUID(), { flush: true });
    await link(draft, file).catch(ignore);
    await rm(draft);
  }
  return readFile(file, "utf8");
}
