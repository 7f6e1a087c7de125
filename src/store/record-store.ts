import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import { AdapterError, asAdapterError } from "../errors.js";
import type { Log } from "../log.js";
import { ignore } from "../waiting.js";
import { seal, unseal } from "./envelope.js";
import { LateWrites } from "./late-writes.js";
import { Notices } from "./notices.js";
import { firstKeys } from "./paging.js";
import type { KINDS, Records } from "./records.js";
import type { Change, KeyRange, Row, Store, StoreSession } from "./store.js";

type Kind = keyof Records;

/** The version of the records' format, which every stored value carries. */
const FORMAT = 1;

/** How many records are read before the event loop gets a turn. */
const SCAN_BATCH = 2000;

const [LOCK_POLL_MS, LOCK_TRIES] = [20, 500];

const anyObject = z.object({});
const withId = z.object({ id: z.string() });
const call = withId.extend({ callId: z.string(), name: z.string() });

/** The members that the adapter cannot do without. A record that lacks one is damaged. */
const SHAPES: Record<Kind, z.ZodType> = {
  conversation: z.object({ threadId: z.string(), fingerprint: anyObject, context: anyObject }),
  inbox: z.union([withId.extend({ input: z.array(z.unknown()) }), withId.extend({ result: anyObject })]),
  delivery: withId.extend({ threadId: z.string(), entries: z.array(z.string()) }),
  turn: withId.extend({ toolStarted: z.boolean() }),
  aside: withId.extend({ refused: z.string() }),
  closed: withId,
  approval: z.object({ request: withId.extend({ decisions: z.array(z.string()) }) }),
  decision: z.object({ decision: z.string() }),
  description: anyObject,
  rewinding: anyObject,
  repository: withId,
  discarded: withId,
  checkpoint: z.object({ turnId: z.string(), cwd: z.string(), before: z.string() }),
  timed: withId.extend({ at: z.number() }),
  taken: anyObject,
  result: z.object({ text: z.string() }),
  took: z.object({ entries: z.array(withId) }),
  usage: z.object({ report: anyObject }),
  past: withId.extend({ items: z.array(anyObject) }),
  left: z.object({ server: withId, threads: z.array(z.string()) }),
  history: z.object({ home: z.string(), threads: z.array(withId.extend({ length: z.number() })) }),
  lines: z.object({ thread: z.number(), text: z.string() }),
  unsaved: anyObject,
  copy: z.object({ threads: z.array(z.string()) }),
  doomed: z.object({ threads: z.array(z.string()) }),
  unrecorded: z.object({ turnId: z.string(), item: z.object({ type: z.string() }) }),
  wait: z.object({ for: z.string(), from: z.string() }),
  waker: anyObject,
  mail: z.object({ from: z.string() }),
  feed: anyObject,
  page: z.object({ log: z.string(), runs: z.array(anyObject) }),
  launch: call,
  journal: call,
  receipt: z.union([
    z.object({ outcome: anyObject }),
    z.object({ failure: anyObject }),
    z.object({ cutOff: anyObject }),
  ]),
};

/** A store session in terms of our records. Whatever goes wrong comes out as a `Store` error. */
export class RecordStore {
  readonly notices: Notices;
  readonly #session: StoreSession;
  readonly #log: Log;

  readonly #ms: number | undefined;
  readonly #locks = new Map<string, Promise<unknown>>();
  readonly #late = new LateWrites((changes) => this.write(changes));

  private constructor(session: StoreSession, log: Log, ms: number | undefined) {
    this.notices = new Notices(session);
    this.#session = session;
    this.#log = log;
    this.#ms = ms;
  }

  /** `ms` is the longest wait for one call, if there is one. */
  static async open(store: Store, log: Log, ms?: number): Promise<RecordStore> {
    const closeLate = (opening: Promise<StoreSession>): void => void opening.then((late) => late.close()).catch(ignore);
    return new RecordStore(await attempt("opened", ms, () => store.open(), closeLate), log, ms);
  }

  claim(key: string): Promise<boolean> {
    return attempt("written", this.#ms, () => this.#session.claim(key));
  }

  release(key: string): Promise<void> {
    return attempt("written", this.#ms, () => this.#session.release(key));
  }

  /** Hears of the keys that this process owned and has lost. Each stays closed to it until it is released. */
  onLost(listener: (keys: string[]) => void): void {
    this.#session.onLost?.(listener);
  }

  /** Runs `work` while no other work with the same lock runs, in this process or any other. It must be quick. */
  exclusively<Result>(lock: string, work: () => Promise<Result>): Promise<Result> {
    const name = `\0lock ${lock}`;
    const attempt = async (): Promise<Result> => {
      for (let tries = 0; !(await this.claim(name)); tries++) {
        if (tries === LOCK_TRIES)
          throw new AdapterError(
            "Timeout",
            "another process holds a lock in the store, and has not finished. Try again",
          );
        await sleep(LOCK_POLL_MS);
      }
      return work().finally(() => this.release(name).catch(ignore));
    };
    // A session can claim a lock that it has, so this process's own work goes in line.
    const done = (this.#locks.get(name) ?? Promise.resolve()).then(attempt);
    const over: Promise<unknown> = done
      .catch(ignore)
      .then(() => this.#locks.get(name) === over && this.#locks.delete(name));
    this.#locks.set(name, over);
    return done;
  }

  get<K extends Kind>(kind: K, key: string, id = ""): Promise<Records[K] | undefined> {
    return attempt("read", this.#ms, async () => {
      const value = await this.#session.get(kind, key, id);
      return value === undefined ? undefined : decode(kind, key, value);
    });
  }

  /** One key's records, oldest first. */
  list<K extends Kind>(kind: K, key: string): Promise<Records[K][]> {
    return attempt("read", this.#ms, async () =>
      (await this.#session.list(kind, key)).map(({ value }) => decode(kind, key, value)),
    );
  }

  /** The records of one key or of all, with where they are stored. One that cannot be read is logged and left out. */
  async scan<K extends Kind>(kind: K, only?: string): Promise<{ key: string; id: string; record: Records[K] }[]> {
    const found: { key: string; id: string; record: Records[K] }[] = [];
    for (const [index, { key, id, value }] of (await this.rows(kind, only)).entries()) {
      if (index % SCAN_BATCH === SCAN_BATCH - 1) await setImmediate();
      try {
        found.push({ key, id, record: decode(kind, key, value) });
      } catch (err) {
        this.#log("error", { key, err }, "a record cannot be read");
      }
    }
    return found;
  }

  /** The keys in a range that have records of a kind. */
  keys(kind: Kind, range: KeyRange): Promise<string[]> {
    const session = this.#session;
    const isPlain = [range.prefix, range.after].every((text) => text.isWellFormed() && !text.includes("\0"));
    return attempt("read", this.#ms, async () =>
      isPlain ? session.keys(kind, range) : firstKeys(new Set((await session.list(kind)).map(({ key }) => key)), range),
    );
  }

  /** Rows as they are stored. */
  rows(kind: Kind | (typeof KINDS)[number], key?: string): Promise<Row[]> {
    return attempt("read", this.#ms, () => this.#session.list(kind, key));
  }

  count(kind: Kind, key: string): Promise<number> {
    return attempt("read", this.#ms, () => this.#session.count(kind, key));
  }

  /** With `sync`, the changes must also survive a power cut. */
  write(changes: readonly Change[], sync = false): Promise<void> {
    const write = (): Promise<void> => {
      const landing = sync ? this.#session.write(changes, { sync }) : this.#session.write(changes);
      this.#late.note(changes, landing);
      return landing;
    };
    return attempt("written", this.#ms, write, (landing) => this.#late.follow(changes, landing));
  }

  close(): Promise<void> {
    this.notices.close();
    return attempt("closed", this.#ms, () => this.#session.close());
  }
}

/** The change that stores a record. */
export function put<K extends Kind>(kind: K, key: string, id: string, record: Records[K]): Change {
  return { op: "put", kind, key, id, value: seal(FORMAT, record) };
}

/** The change that deletes a record. */
export function remove(kind: Kind | (typeof KINDS)[number], key: string, id: string): Change {
  return { op: "delete", kind, key, id };
}

/** The change that keeps only the newest records of a kind. */
export function trim(kind: Kind | (typeof KINDS)[number], key: string, keep: number): Change {
  return { op: "trim", kind, key, keep };
}

/** The record in a stored text. */
export function decode<K extends Kind>(kind: K, key: string, value: string): Records[K] {
  return unseal(value, FORMAT, { kind, key }, (record) => isRecord(kind, record));
}

/** Whether a value has what a record of this kind needs. */
export function isRecord(kind: Kind, value: unknown): boolean {
  return SHAPES[kind].safeParse(value).success;
}

/** Whether an error is of a call that was given up on, and may yet take effect. */
export function isStoreTimeout(error: unknown): boolean {
  return error instanceof AdapterError && error.code === "storeTimeout";
}

/** The error for work on a key that this process has lost. */
export function keyLost(): AdapterError {
  const message = "this process lost the key while its connection to the store was down. Try again";
  return new AdapterError("Store", message, { code: "connectionLost", retryable: true });
}

async function attempt<Value>(
  verb: string,
  ms: number | undefined,
  work: () => Promise<Value>,
  late?: (work: Promise<Value>) => void,
): Promise<Value> {
  let timer: NodeJS.Timeout | undefined;
  try {
    const working = work();
    if (ms === undefined) return await working;
    return await new Promise<Value>((resolve, reject) => {
      Promise.resolve(working).then(resolve, reject);
      timer = setTimeout(() => {
        late?.(working);
        const message = `the store could not be ${verb} within ${ms} ms (timeouts.storeMs). Check that it is up, and that no other session holds its locks`;
        reject(new AdapterError("Store", message, { code: "storeTimeout" }));
      }, ms);
    });
  } catch (error) {
    throw asAdapterError(error, "Store", `the store could not be ${verb}`);
  } finally {
    clearTimeout(timer);
  }
}
