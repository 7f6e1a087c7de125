// An outcome that Temporal would refuse goes into the store, and a failure that says so goes in its place.

import { AdapterError, asAdapterError } from "../../errors.js";
import type { Store, StoreSession } from "../../index.js";
import { seal, unseal } from "../../store/envelope.js";
import type { Outcome } from "./messages.js";
import { MAX_SETTLED } from "./state.js";

const KIND = "outcome";
const FORMAT = 1;
/** Temporal refuses a payload over 2 MiB. */
const MAX_BYTES = 2_000_000;
const CODE = "resultInStore";

/** What a worker tells the workflow of a message's outcome. */
export async function shrink(store: Store, key: string, id: string, outcome: Outcome): Promise<Outcome> {
  const value = seal(FORMAT, outcome);
  const bytes = Buffer.byteLength(value);
  if (bytes <= MAX_BYTES) return outcome;
  await using(store, (session) =>
    session.write([
      { op: "delete", kind: KIND, key, id },
      { op: "put", kind: KIND, key, id, value },
      { op: "trim", kind: KIND, key, keep: MAX_SETTLED },
    ]),
  );
  const message = `the turn has ended, but its result is ${bytes} bytes, which is too large for Temporal. It is in the store: give temporalConversation the workers' \`store\`, and ask for the result again`;
  return { failure: { kind: "LimitExceeded", code: CODE, message, retryable: outcome.failure?.retryable ?? false } };
}

/** Whether this only stands in for the true outcome. */
export function isInStore({ failure }: Outcome): boolean {
  return failure?.code === CODE;
}

/** The outcome that `shrink` stored. */
export async function readOutcome(store: Store, key: string, id: string): Promise<Outcome> {
  const row = await using(store, (session) => session.get(KIND, key, id));
  if (row !== undefined) return unseal(row, FORMAT, { kind: KIND, key }, (value) => value != null);
  const message = `the store has no result for the message ${JSON.stringify(id)}: its conversation was deleted, or this is not the workers' store`;
  throw new AdapterError("InvalidArgument", message, { code: "unknownMessage" });
}

async function using<Value>(store: Store, work: (session: StoreSession) => Promise<Value>): Promise<Value> {
  try {
    const session = await store.open();
    return await work(session).finally(() => session.close());
  } catch (error) {
    throw asAdapterError(error, "Store", "the store failed over a large result");
  }
}
