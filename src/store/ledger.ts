import { AdapterError, asAdapterError } from "../errors.js";
import type { Records } from "./records.js";
import type { Change, Store, StoreSession } from "./store.js";

type Kind = keyof Records;

/** The version of the records' format, which every stored value carries. */
const FORMAT = 1;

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
      return value === undefined ? undefined : decode<K>(value);
    });
  }

  /** One key's records, oldest first. */
  list<K extends Kind>(kind: K, key: string): Promise<Records[K][]> {
    return attempt("read", async () => (await this.#session.list(kind, key)).map(({ value }) => decode<K>(value)));
  }

  /** Every key's records. */
  scan<K extends Kind>(kind: K): Promise<{ key: string; record: Records[K] }[]> {
    return attempt("read", async () =>
      (await this.#session.list(kind)).map(({ key, value }) => ({ key, record: decode<K>(value) })),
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
  return { op: "put", kind, key, id, value: JSON.stringify([FORMAT, record]) };
}

/** The change that deletes a record. */
export function remove(kind: Kind, key: string, id: string): Change {
  return { op: "delete", kind, key, id };
}

/** The change that keeps only the newest records of a kind. */
export function trim(kind: Kind, key: string, keep: number): Change {
  return { op: "trim", kind, key, keep };
}

function decode<K extends Kind>(value: string): Records[K] {
  const [format, record] = JSON.parse(value);
  if (format === FORMAT) return record;
  throw new AdapterError(
    "Store",
    `the store has a record in format ${format}, and this codex-host reads format ${FORMAT}. Upgrade codex-host`,
  );
}

async function attempt<Value>(verb: string, work: () => Promise<Value>): Promise<Value> {
  try {
    return await work();
  } catch (error) {
    throw asAdapterError(error, "Store", `the store could not be ${verb}`);
  }
}
