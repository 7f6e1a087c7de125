import { z } from "zod";
import { asAdapterError } from "../errors.js";
import { seal, unseal } from "./envelope.js";
import type { KINDS, Records } from "./records.js";
import type { Change, Store, StoreSession } from "./store.js";

type Kind = keyof Records;

/** The version of the records' format, which every stored value carries. */
const FORMAT = 1;

const anyObject = z.object({});
const withId = z.object({ id: z.string() });
const call = withId.extend({ callId: z.string(), name: z.string() });

/** The members that the adapter cannot do without. A record that lacks one is damaged. */
const SHAPES: Record<Kind, z.ZodType> = {
  conversation: z.object({ threadId: z.string(), fingerprint: anyObject, context: anyObject }),
  inbox: z.union([withId.extend({ input: z.array(z.unknown()) }), withId.extend({ result: anyObject })]),
  delivery: withId.extend({ threadId: z.string(), entries: z.array(z.string()) }),
  turn: withId.extend({ toolStarted: z.boolean() }),
  launch: call,
  journal: call,
  receipt: z.union([
    z.object({ outcome: anyObject }),
    z.object({ failure: anyObject }),
    z.object({ cutOff: anyObject }),
  ]),
};

/** A store session in terms of our records. Whatever goes wrong comes out as a `Store` error. */
export class Ledger {
  readonly #session: StoreSession;

  private constructor(session: StoreSession) {
    this.#session = session;
  }

  static async open(store: Store): Promise<Ledger> {
    return new Ledger(await attempt("opened", () => store.open()));
  }

  claim(key: string): Promise<boolean> {
    return attempt("written", () => this.#session.claim(key));
  }

  release(key: string): Promise<void> {
    return attempt("written", () => this.#session.release(key));
  }

  get<K extends Kind>(kind: K, key: string, id = ""): Promise<Records[K] | undefined> {
    return attempt("read", async () => {
      const value = await this.#session.get(kind, key, id);
      return value === undefined ? undefined : decode(kind, key, value);
    });
  }

  /** One key's records, oldest first. */
  list<K extends Kind>(kind: K, key: string): Promise<Records[K][]> {
    return attempt("read", async () =>
      (await this.#session.list(kind, key)).map(({ value }) => decode(kind, key, value)),
    );
  }

  /** The records of one key or of all, with where they are stored. */
  scan<K extends Kind>(kind: K, only?: string): Promise<{ key: string; id: string; record: Records[K] }[]> {
    return attempt("read", async () =>
      (await this.#session.list(kind, only)).map(({ key, id, value }) => ({
        key,
        id,
        record: decode(kind, key, value),
      })),
    );
  }

  count(kind: Kind, key: string): Promise<number> {
    return attempt("read", () => this.#session.count(kind, key));
  }

  write(changes: readonly Change[]): Promise<void> {
    return attempt("written", () => this.#session.write(changes));
  }

  close(): Promise<void> {
    return attempt("closed", () => this.#session.close());
  }
}

/** The change that stores a record. */
export function put<K extends Kind>(kind: K, key: string, id: string, record: Records[K]): Change {
  return { op: "put", kind, key, id, value: seal(FORMAT, record) };
}

/** The change that deletes a record. */
export function remove(kind: Kind, key: string, id: string): Change {
  return { op: "delete", kind, key, id };
}

/** The change that keeps only the newest records of a kind. */
export function trim(kind: (typeof KINDS)[number], key: string, keep: number): Change {
  return { op: "trim", kind, key, keep };
}

/** Whether a value has what a record of this kind needs. */
export function isRecord(kind: Kind, value: unknown): boolean {
  return SHAPES[kind].safeParse(value).success;
}

function decode<K extends Kind>(kind: K, key: string, value: string): Records[K] {
  return unseal(value, FORMAT, { kind, key }, (record) => isRecord(kind, record));
}

async function attempt<Value>(verb: string, work: () => Promise<Value>): Promise<Value> {
  try {
    return await work();
  } catch (error) {
    throw asAdapterError(error, "Store", `the store could not be ${verb}`);
  }
}
