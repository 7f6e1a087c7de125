import { createHash } from "node:crypto";
import * as z from "zod";
import { offered, unsupported } from "../../dialects/dialect.js";
import { AdapterError } from "../../errors.js";
import type { Key } from "../../keys/key.js";
import { placeIn } from "../../keys/server.js";
import { deleteSpares, spare } from "../../keys/spare-threads.js";
import { allThreads, ownThreads, unlessLost } from "../../keys/thread.js";
import { decode, isRecord, put } from "../../store/record-store.js";
import type { ConversationRecord, Records } from "../../store/records.js";
import { ignore } from "../../waiting.js";
import { isNeededByFork } from "../lineage/forks.js";
import { noConversation, refuseExisting } from "../lineage/lineage.js";
import { resultsOf, withResults } from "../long-results/long-results.js";

/** A conversation as plain JSON, to back up or to move. It holds all that was said, and no setting or credential. */
export interface Snapshot {
  version: number;
  /** Of `data`, to tell damage. It is no signature. */
  sha256: string;
  data: string;
}

const VERSION = 1;

/** The kinds of record that move with a conversation. */
const CARRIED = [
  "inbox",
  "journal",
  "receipt",
  "aside",
  "description",
  "past",
  "timed",
  "taken",
  "unrecorded",
] as const;

const envelope = z.object({ version: z.int().positive(), sha256: z.string(), data: z.string() });
const contents = z.object({
  dialect: z.string(),
  conversation: z.custom<ConversationRecord>((record) => isRecord("conversation", record)),
  /** Oldest first; the last is the one in use. A conversation that has recorded nothing has none. */
  threads: z.array(z.string()),
  /** The tool results that were too long for the model, by call id. */
  results: z.array(z.tuple([z.string(), z.string()])).optional(),
  records: z.array(
    z
      .object({ kind: z.enum(CARRIED), id: z.string(), record: z.custom<Records[(typeof CARRIED)[number]]>() })
      .refine(({ kind, record }) => isRecord(kind, record)),
  ),
});

/** A key's conversation, with its inbox, journal and idempotency keys. */
export function exportConversation(key: Key): Promise<Snapshot> {
  const { store, settings } = key.shared;
  const { name, records } = key;
  return key.whileIdle(async () => {
    // Loading the thread closes open deliveries. An open one could leave its entry both in the history and in the
    // inbox.
    if (records.deliveries.length > 0) await key.thread.load(await settings(name));
    const supervisor = await key.server.holding(records.conversation);
    const { client } = await supervisor.session();
    const { dialect } = supervisor.info;
    const archive = offered(client.archive, "snapshots", dialect);
    const record = records.conversation;
    if (!record) throw noConversation(name);
    const threads: string[] = [];
    for (const id of allThreads(record)) {
      const hasHistory = record.hasHistory && id === record.threadId;
      const text = await archive.exportThread(id).catch((error) => unlessLost({ ...record, hasHistory }, error));
      if (text) threads.push(text);
    }
    const rows = await Promise.all(
      CARRIED.map(async (kind) =>
        (await store.rows(kind, name)).map(({ id, value }) => ({ kind, id, record: decode(kind, name, value) })),
      ),
    );
    return pack({ dialect, conversation: record, threads, results: await resultsOf(key), records: rows.flat() });
  });
}

/** Gives a key the conversation in a snapshot. With `replace`, only its history, in place of any that it has. */
export function importConversation(key: Key, snapshot: Snapshot, replace: boolean): Promise<void> {
  const { dialect, conversation: given, threads, results, records } = unpack(snapshot);
  const { settings } = key.shared;
  return key.whileIdle(async () => {
    const { thread: own, server } = await settings(key.name);
    const supervisor = await key.server.use(server);
    const { client } = await supervisor.session();
    const { archive } = client;
    if (!archive || dialect !== supervisor.info.dialect) {
      throw unsupported(`snapshots of ${dialect} conversations`, supervisor.info.dialect);
    }
    if (!replace) refuseExisting(key);
    const taken = records.filter(({ kind }) => !replace || kind === "past" || kind === "unrecorded");
    const rows = [
      ...withResults(key, results),
      ...taken.map(({ kind, id, record }) => put(kind, key.name, id, record)),
    ];
    const replaced = key.records.conversation;
    const ids = await archive.importThreads(threads, await reservedIds(key, given));
    const formerThreads = ids.slice(0, -1).map((id) => ({ id, own: true }));
    const threadId = ids.at(-1);
    const unused = (replaced ? ownThreads(replaced) : []).filter((id) => !ids.includes(id)).reverse();
    try {
      // Having the server open each thread shows that it can, and lets it list their turns.
      for (const id of ids) {
        const opening = client.resumeThread(id, own, given.memo).then((thread) => thread.unload());
        // A former thread may need a provider that the key no longer has. The one in use then gets the current one.
        await opening.catch((error) => id === threadId && error.code !== "providerMissing" && Promise.reject(error));
      }
      // The server knows which fork continues a thread's file, but not which has a former thread in its history.
      const isShared = unused.length > 1 && (await isNeededByFork(key, unused));
      await key.records.setConversation(
        threadId ? { ...given, threadId, formerThreads, server: placeIn(supervisor) } : undefined,
        [
          ...(replaced ? await key.discard() : []),
          ...unused.map((id) => (isShared ? put("closed", key.name, id, { id }) : spare(key, id))),
          ...rows,
        ],
      );
    } catch (error) {
      for (const id of ids) await archive.deleteThread(id).catch(ignore);
      throw error;
    }
    await key.thread.unload();
    if (replaced) await key.erased();
    if (unused.length > 0) await deleteSpares(key, archive);
  });
}

/** The threads of other keys, which this home may not know: a store can be shared by several homes. */
async function reservedIds({ name, records, shared }: Key, given: ConversationRecord): Promise<Set<string>> {
  // A key that moves with its own thread takes nobody's, and is spared the scan.
  if (records.conversation?.threadId === given.threadId) return new Set();
  const stored = await shared.store.scan("conversation");
  return new Set(stored.flatMap((other) => (other.key === name ? [] : ownThreads(other.record))));
}

/** What is in a snapshot. */
export type Contents = z.output<typeof contents>;

/** The snapshot with these contents. */
export function pack(given: Contents): Snapshot {
  const data = JSON.stringify(given);
  return { version: VERSION, sha256: checksum(data), data };
}

/** The contents of a snapshot, once it is known to be sound. */
export function unpack(snapshot: Snapshot): Contents {
  const refuse = (why: string): AdapterError =>
    new AdapterError("InvalidArgument", `the snapshot ${why}. Nothing was written`);
  if (snapshot?.version > VERSION)
    throw refuse(`is in format ${snapshot.version}, and this codex-host reads format ${VERSION}. Upgrade codex-host`);
  if (!envelope.safeParse(snapshot).success)
    throw refuse("is not what exportConversation returns. If you stored it as JSON, parse it first");
  try {
    if (checksum(snapshot.data) === snapshot.sha256) return contents.parse(JSON.parse(snapshot.data));
  } catch {
    // The parser's message would quote the conversation.
  }
  throw refuse("is damaged. Use another copy, or export it again");
}

/** What tells damage to a text. */
export function checksum(data: string): string {
  return createHash("sha256").update(data).digest("hex");
}
