// Inbox entries are sent under a receipt, and leave the inbox only once the server is known to have recorded them.
// These pure functions say which deliveries are over, and how.

/** Inbox entries that were sent under one receipt, its `id`, and that the server may or may not have recorded. */
export interface Delivery {
  id: string;
  threadId: string;
  entries: string[];
  sentAt: number;
}

/** A delivery that is not over. What it has beside a `Delivery` is not stored. */
export interface OpenDelivery extends Delivery {
  /** The turn that the server has accepted it into. */
  turn?: unknown;
  /** The loaded thread that has it in memory, and could not write it to disk. */
  unsavedIn?: unknown;
}

/** A delivery that is over. The entries of one that was not `recorded` stay, to be sent again. */
export interface ClosedDelivery {
  delivery: Delivery;
  recorded: boolean;
}

/** The deliveries with these receipts, closed. */
export function closeByReceipt(
  open: readonly Delivery[],
  receipts: readonly unknown[],
  recorded: boolean,
): ClosedDelivery[] {
  return open.filter(({ id }) => receipts.includes(id)).map((delivery) => ({ delivery, recorded }));
}

/**
 * The deliveries that end with a turn, which is known by any of `names`. One that completed has recorded all that it
 * accepted. Where that is `unknown`, they stay open until the thread has been asked.
 */
export function closeWithTurn(
  open: readonly OpenDelivery[],
  names: readonly unknown[],
  input: "recorded" | "dropped" | "unknown",
): ClosedDelivery[] {
  if (input === "unknown") return [];
  return open
    .filter(({ turn }) => names.includes(turn))
    .map((delivery) => ({ delivery, recorded: input === "recorded" }));
}

/** The deliveries that a thread was asked about, and that are still open, closed by what it was `found` to have. */
export function closeAsFound(
  open: readonly Delivery[],
  asked: readonly Delivery[],
  found: readonly string[],
): ClosedDelivery[] {
  return open
    .filter((each) => asked.includes(each))
    .map((delivery) => ({ delivery, recorded: found.includes(delivery.id) }));
}

/** The entries that leave the inbox when these deliveries close. */
export function recordedEntries(closed: readonly ClosedDelivery[]): string[] {
  return closed.flatMap(({ delivery, recorded }) => (recorded ? delivery.entries : []));
}
