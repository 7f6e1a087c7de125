import { createHash } from "node:crypto";
import { z } from "zod";
import { unsupported } from "../dialects/dialect.js";
import { AdapterError } from "../errors.js";
import { isRecord, put, trim } from "../store/ledger.js";
import type { ConversationRecord, Records } from "../store/records.js";
import type { Change } from "../store/store.js";
import { ignore } from "../waiting.js";
import type { Conversation } from "./conversation.js";
import type { Core } from "./core.js";
import { allThreads, noConversation, ownThreads, refuseExisting } from "./lineage.js";
import { whileIdle } from "./ownership.js";
import { loadThread, unlessLost } from "./threads.js";

/** A conversation as plain JSON, to back up or to move. It holds all that was said, and no setting or credential. */
export interface Snapshot {
  version: number;
  /** Of `data`, to tell damage. It is no signature. */
  sha256: string;
  data: string;
}

const VERSION = 1;
const CARRIED = ["inbox", "journal", "receipt"] as const;

const envelope = z.object({ version: z.int().positive(), sha256: z.string(), data: z.string() });
const contents = z.object({
  dialect: z.string(),
  conversation: z.custom<ConversationRecord>((record) => isRecord("conversation", record)),
  /** Oldest first; the last is the one in use. A conversation that has recorded nothing has none. */
  threads: z.array(z.string()),
  records: z.array(
    z
      .object({ kind: z.enum(CARRIED), id: z.string(), record: z.custom<Records[(typeof CARRIED)[number]]>() })
      .refine(({ kind, record }) => isRecord(kind, record)),
  ),
});

/** A key's conversation, with its inbox, journal and idempotency keys. */
export function exportConversation(core: Core, key: string): Promise<Snapshot> {
  return whileIdle(core, key, async (conversation) => {
    const { client } = await core.supervisor.link();
    const { dialect } = core.supervisor.info;
    if (!client.exportThread) throw unsupported("snapshots", dialect);
    // Or an entry might be both in the history and in the inbox.
    if (conversation.deliveries.length > 0) await loadThread(core, conversation, await core.settings(key));
    const { record } = conversation;
    if (!record) throw noConversation(key);
    const threads: string[] = [];
    for (const id of allThreads(record)) {
      const hasHistory = record.hasHistory && id === record.threadId;
      const text = await client.exportThread(id).catch((error) => unlessLost({ ...record, hasHistory }, error));
      if (text) threads.push(text);
    }
    const rows = await Promise.all(
      CARRIED.map(async (kind) => (await core.ledger.scan(kind, key)).map(({ id, record }) => ({ kind, id, record }))),
    );
    const data = JSON.stringify({ dialect, conversation: record, threads, records: rows.flat() });
    return { version: VERSION, sha256: checksum(data), data };
  });
}

/** Gives a key the conversation in a snapshot. With `replace`, only its history, in place of any that it has. */
export function importConversation(core: Core, key: string, snapshot: Snapshot, replace: boolean): Promise<void> {
  const { dialect, conversation: given, threads, records } = read(snapshot);
  return whileIdle(core, key, async (conversation) => {
    const { client } = await core.supervisor.link();
    if (!client.importThreads || dialect !== core.supervisor.info.dialect) {
      throw unsupported(`snapshots of ${dialect} conversations`, core.supervisor.info.dialect);
    }
    if (!replace) refuseExisting(conversation);
    const replaced = conversation.record;
    const ids = await client.importThreads(threads, await reservedIds(core, conversation, given));
    const formerThreads = ids.slice(0, -1).map((id) => ({ id, own: true }));
    const threadId = ids.at(-1);
    const record = threadId === undefined ? undefined : { ...given, threadId, formerThreads };
    try {
      await index(core, conversation, ids, given.memo);
      const carried = replace ? [] : records.map(({ kind, id, record }) => put(kind, key, id, record));
      const pointer: Change = record ? put("conversation", key, "", record) : trim("conversation", key, 0);
      await core.ledger.write([pointer, ...carried]);
    } catch (error) {
      for (const id of ids) await client.deleteThread?.(id).catch(ignore);
      throw error;
    }
    conversation.record = record;
    await core.keys.unload(conversation);
    for (const id of replaced ? ownThreads(replaced) : [])
      if (!ids.includes(id)) await client.deleteThread?.(id).catch(ignore);
  });
}

/** The threads of other keys, which this home may not know: a store can be shared by several homes. */
async function reservedIds(core: Core, { key, record }: Conversation, given: ConversationRecord): Promise<Set<string>> {
  // A key that moves with its own thread takes nobody's, and is spared the scan.
  if (record?.threadId === given.threadId) return new Set();
  const stored = await core.ledger.scan("conversation");
  return new Set(stored.flatMap((other) => (other.key === key ? [] : ownThreads(other.record))));
}

/** Has the server open each thread, which shows that it can and lets it list their turns. */
async function index(core: Core, { key }: Conversation, ids: string[], memo: string | undefined): Promise<void> {
  const [{ client }, settings] = await Promise.all([core.supervisor.link(), core.settings(key)]);
  for (const id of ids) {
    const opening = client.resumeThread(id, settings.thread, memo).then((thread) => thread.unload());
    // A former thread may need a provider that the key no longer has. Only `history` would miss it.
    await (id === ids.at(-1) ? opening : opening.catch(ignore));
  }
}

function read(snapshot: Snapshot): z.output<typeof contents> {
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

function checksum(data: string): string {
  return createHash("sha256").update(data).digest("hex");
}
