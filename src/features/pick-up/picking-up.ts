// On a server that outlives its hosts, a key's new owner goes on with the turn that the last one left running.

import type { AdapterError } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { Key, Shared } from "../../keys/key.js";
import { takeOver } from "../../keys/resuming.js";
import { TurnRequest } from "../../keys/turn/request.js";
import { catchUp } from "../../servers/reconnecting.js";
import type { Settings } from "../../settings/settings.js";
import type { TurnRecord } from "../../store/records.js";
import { answerFormat } from "../../tools/answer-format.js";
import { toJsonSchema } from "../../tools/schema.js";

const TOPIC = "turns";
/** How often the host of another's running turn is checked for being alive. */
const CHECK_MS = 500;

/** Stores what another host needs to go on with a turn, and goes on with those that others have left. */
export const pickingUp: Feature = {
  owned: pickUp,
  turn: ({ records, shared }, request) => ({
    async before({ session }) {
      if (!session.outlivesHosts) return;
      const { budget, outputSchema } = request.options;
      const schema = outputSchema && toJsonSchema(outputSchema, "outputSchema");
      request.note({ outlives: true, budget, context: request.storeContext(), outputSchema: schema });
    },
    named(turn) {
      if (!turn.session.outlivesHosts) return;
      request.note({ outlives: true });
      records.saveTurn(request.record).then(
        () => shared.store.notices.send(TOPIC),
        (error) => turn.stop(error),
      );
    },
    // This host may have given the turn up, and left its record.
    settled: ({ error }) => void (error && request.record.outlives && shared.store.notices.send(TOPIC)),
  }),
};

/** Takes the keys whose turns have lost their host, now and whenever one does, until the adapter closes. */
export async function followTurns(shared: Shared): Promise<void> {
  const { store, keys } = shared;
  let timer: NodeJS.Timeout | undefined;
  const look = async (): Promise<void> => {
    if (shared.state !== "open") return;
    const names = new Set(
      (await store.scan("turn")).flatMap(({ key, record }) => (outlives(shared, record) ? key : [])),
    );
    const others = [...names].filter((key) => !keys.peek(key)?.ownership.owned);
    for (const key of others) void takeOver(shared, key);
    if (others.length > 0) lookSoon();
  };
  const lookSoon = (): void => {
    if (timer) return;
    timer = setTimeout(() => {
      timer = undefined;
      look().catch(lookSoon);
    }, CHECK_MS).unref();
  };
  store.notices.on(TOPIC, lookSoon);
  await look();
}

/** Picks up the turn of a key that has just been taken. If it rejects, the turn is left for another try. */
async function pickUp(key: Key): Promise<void> {
  const { store, log, recovery } = key.shared;
  const left = (await store.list("turn", key.name)).filter((turn) => outlives(key.shared, turn));
  const last = left.at(-1);
  if (!last) return;
  // A thread that is at work keeps the settings that it has. So any will do, and the key's next turn loads it afresh.
  const settings: Settings = { ...(await key.shared.settings(key.name)), hash: "", onChange: "migrate" };
  const permanent = (err: AdapterError): undefined => {
    if (err.retryable || ["Store", "Unavailable", "Interrupted"].includes(err.kind)) throw err;
    log("error", { key: key.name, err }, "a turn that another host left could not be picked up");
  };
  const found = !last.givenUp && (await goOnWith(key, settings, last).catch(permanent));
  if (!found && key.records.conversation) {
    // Loading a thread stops a turn that nobody has.
    await key.thread.unload();
    await key.thread.reopen(settings).catch(permanent);
  }
  const over = found ? left.slice(0, -1) : left;
  if (over.length > 0) await recovery.cutOff(key.records, over);
}

/** A record from before keys could name a server does not say, and its turn ran on the adapter's own. */
function outlives({ servers }: Shared, record: TurnRecord): boolean {
  return record.outlives ?? servers.own.outlivesHosts;
}

async function goOnWith(key: Key, settings: Settings, record: TurnRecord): Promise<boolean> {
  const { store } = key.shared;
  const supervisor = await key.server.named(settings);
  const threadId = key.records.conversation?.threadId;
  const [session, calls, format] = await Promise.all([
    supervisor.session(),
    store.list("journal", key.name),
    record.outputSchema && answerFormat(record.outputSchema),
  ]);
  const { replayFilter } = session;
  if (!threadId || !replayFilter) return false;
  replayFilter.hold(threadId);
  try {
    const loaded = await key.thread.reopen(settings);
    const found = await loaded.thread.rejoining?.rejoin({
      turnId: record.turnId,
      receipts: key.turns.receiptsOf(record),
    });
    if (typeof found !== "object") return false;
    const begun = calls.filter(({ turnId }) => turnId === found.turnId);
    const request = new TurnRequest(key, { input: [], options: { budget: record.budget } }, record);
    key.turns.inherit(request, loaded, found.turnId, format, new Set(begun.map(({ callId }) => callId)));
    // The budget counts the server's own tools as their items are replayed. The host's tools have no items.
    for (const { name, parentId } of begun)
      if (parentId || settings.toolbox.has(name)) request.running?.countWork(false);
    catchUp(session, replayFilter, loaded.thread, found);
    return true;
  } finally {
    replayFilter.release(threadId);
  }
}
