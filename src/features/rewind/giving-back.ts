// A turn that is run again should have the same input. So the inbox entries that the latest turns took are kept, and
// a rewind can put them back.

import type { Feature } from "../../keys/feature.js";
import type { Key } from "../../keys/key.js";
import { put, remove, trim } from "../../store/record-store.js";
import type { InboxEntry } from "../../store/records.js";
import type { Change } from "../../store/store.js";
import { ignore } from "../../waiting.js";

/** How many turns' entries are remembered. A turn that took none does not count. */
const KEPT_TURNS = 20;

/** Remembers which of the host's entries each turn took. */
export const remembering: Feature = {
  turn({ name, records }) {
    const entries: InboxEntry[] = [];
    return {
      took: (some) => void entries.push(...some.filter(({ result }) => !result)),
      after({ id }) {
        // If this fails, it is written later.
        if (id && entries[0])
          records.write("fact", [put("took", name, id, { entries }), trim("took", name, KEPT_TURNS)]).catch(ignore);
        return undefined;
      },
    };
  },
  discard: ({ name }) => [trim("took", name, 0)],
};

/** The changes that forget what these turns took and, with `giveBack`, put it ahead of the entries that wait. */
export async function dropTaken(
  { name, records, shared }: Key,
  turnIds: string[],
  giveBack: boolean,
): Promise<Change[]> {
  const rows = (await shared.store.scan("took", name)).filter(({ id }) => turnIds.includes(id));
  const forgotten = rows.map(({ id }) => remove("took", name, id));
  if (!giveBack || rows.length === 0) return forgotten;
  // They go with the next turn, and start none.
  const taken = rows.flatMap(({ record }) =>
    record.entries.map((entry): InboxEntry => ({ ...entry, deliver: "next" })),
  );
  const waiting = await records.inbox();
  const again = [...taken, ...waiting].map((entry) => put("inbox", name, entry.id, entry));
  return [...forgotten, ...waiting.map(({ id }) => remove("inbox", name, id)), ...again];
}
