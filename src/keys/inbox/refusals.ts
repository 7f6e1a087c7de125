// The server refuses a turn's input as a whole, and the only way to ask about a part is to send it. So a turn whose
// waiting entries may be at fault is sent again with fewer of them, until it is accepted and shows which.

/** Up to this many entries, each is left out in turn, so that all the others go with this very turn. */
const FEW = 16;

/** Some of the entries, and the one that is at fault if the server accepts these. */
export interface Trial<Entry> {
  entries: Entry[];
  culprit: Entry | undefined;
}

/** The selections to try, in order, after all of `entries` were refused. The last has none. */
export function trials<Entry>(entries: Entry[]): Trial<Entry>[] {
  const few = entries.length > 1 && entries.length <= FEW ? entries : [];
  const found: Trial<Entry>[] = few.map((culprit) => ({
    entries: entries.filter((entry) => entry !== culprit),
    culprit,
  }));
  // Otherwise the first half goes, and the rest wait. The next turn narrows it down.
  for (let refused = entries.length; refused > 0; refused >>= 1) {
    const kept = refused >> 1;
    found.push({ entries: entries.slice(0, kept), culprit: refused === kept + 1 ? entries[kept] : undefined });
  }
  return found;
}
