// A turn or a launch has a record for as long as it runs. One that a key's new owner finds was cut off.

import { defined } from "../defined.js";
import { put, remove } from "../store/ledger.js";
import type { JournalEntry, TurnRecord } from "../store/records.js";
import type { Change } from "../store/store.js";
import type { Core } from "./core.js";
import { closeLaunch } from "./journal.js";

const LOST =
  "the job was lost: its host stopped while it ran, so it may or may not have had its effect. It was not run again";

/** Notes, for `recovered()`, what dead owners left behind. It changes nothing, so another crash loses no report. */
export async function survey(core: Core): Promise<void> {
  const { ledger } = core;
  const open = [...(await ledger.scan("turn")), ...(await ledger.scan("launch"))];
  for (const key of new Set(open.map(({ key }) => key))) {
    if (!(await ledger.claim(key))) continue;
    await leftovers(core, key);
    await ledger.release(key);
  }
}

/** Closes the books on what a key's last owner left behind. The model is told of its lost jobs. */
export async function recover(core: Core, key: string): Promise<void> {
  const [turns, launches] = await leftovers(core, key);
  if (turns.length + launches.length === 0) return;
  await core.ledger.write([
    ...turns.flatMap((turn): Change[] => [
      remove("turn", key, turn.id),
      ...(turn.idempotencyKey === undefined ? [] : [put("receipt", key, turn.idempotencyKey, { cutOff: turn })]),
    ]),
    ...launches.flatMap((launch) => {
      const { id, name, callId, background } = launch;
      const result = { name, callId, success: false, output: LOST };
      const report = background ? [put("inbox", key, id, { id, deliver: "next", result })] : [];
      return [...closeLaunch(core, key, launch, "unknown"), ...report];
    }),
  ]);
}

async function leftovers({ ledger, cutOff }: Core, key: string): Promise<[TurnRecord[], JournalEntry[]]> {
  const [turns, launches] = await Promise.all([ledger.list("turn", key), ledger.list("launch", key)]);
  for (const { id, ...turn } of turns) cutOff.turns.set(id, defined({ key, ...turn }));
  for (const { id, status, ...launch } of launches) cutOff.launches.set(id, { key, ...launch });
  return [turns, launches];
}
