// On a server that outlives its hosts, a key's new owner goes on with the turn that the last one left running.

import type { AdapterError } from "../../errors.js";
import type { Key } from "../../keys/key.js";
import type { Recovery } from "../../keys/recovery.js";
import type { Log } from "../../log.js";
import { catchUp } from "../../servers/reconnecting.js";
import type { Settings } from "../../settings/settings.js";
import type { TurnRecord } from "../../store/records.js";
import type { Library } from "../lineage/lineage.js";

/** Picks up the turn of a key that has just been taken. If it rejects, the turn is left for another try. */
export async function pickUp(library: Library, recovery: Recovery, log: Log, key: Key): Promise<void> {
  const left = await library.store.list("turn", key.name);
  const last = left.at(-1);
  if (!last) return;
  // A thread that is at work keeps the settings that it has. So any will do, and the key's next turn loads it afresh.
  const settings: Settings = { ...(await library.settings(key.name)), hash: "", onChange: "migrate" };
  const permanent = (err: AdapterError): undefined => {
    if (err.retryable || ["Store", "Unavailable", "Interrupted"].includes(err.kind)) throw err;
    log("error", { key: key.name, err }, "a turn that another host left could not be picked up");
  };
  const found = !last.givenUp && (await goOnWith(library, key, settings, last).catch(permanent));
  if (!found && key.records.conversation) {
    // Loading a thread stops a turn that nobody has.
    await key.thread.unload();
    await key.thread.reopen(settings).catch(permanent);
  }
  const over = found ? left.slice(0, -1) : left;
  if (over.length > 0) await recovery.cutOff(key.records, over);
}

async function goOnWith(
  { store, supervisor }: Library,
  key: Key,
  settings: Settings,
  record: TurnRecord,
): Promise<boolean> {
  const threadId = key.records.conversation?.threadId;
  const [session, calls] = await Promise.all([supervisor.session(), store.list("journal", key.name)]);
  const { seams } = session;
  if (!threadId || !seams) return false;
  seams.hold(threadId);
  try {
    const loaded = await key.thread.reopen(settings);
    const found = await loaded.thread.rejoining?.rejoin({
      turnId: record.turnId,
      receipts: key.turns.receiptsOf(record),
    });
    if (typeof found !== "object") return false;
    const begun = calls.filter(({ turnId }) => turnId === found.turnId).map(({ callId }) => callId);
    key.turns.inherit(loaded, found.turnId, record, new Set(begun));
    catchUp(session, seams, loaded.thread, found);
    return true;
  } finally {
    seams.mend(threadId);
  }
}
