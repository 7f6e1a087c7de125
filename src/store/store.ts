/** One stored value. A store never looks inside `value`, and any string may be a key, an id or a value. */
export interface Row {
  key: string;
  id: string;
  value: string;
}

/** One step of a write. Rows are addressed by conversation key, kind and id. */
export type Change = { key: string; kind: string } & (
  | { op: "delete"; id: string }
  /** Adds a row at the end of its kind, or replaces a row's value in its place. */
  | { op: "put"; id: string; value: string }
  /** Deletes all but the newest `keep` rows of this key and kind. `keep` may be `Infinity`. */
  | { op: "trim"; keep: number }
);

/** The first `limit` keys that start with `prefix` and come after `after`, by code point. Both texts are well-formed. */
export interface KeyRange {
  prefix: string;
  after: string;
  limit: number;
}

/** Where conversations are kept. Implement it for your own database; the test kit has the contract's tests. */
export interface Store {
  /** The store's file or folder on this machine, if it has one, which `isolation` keeps keys away from. */
  readonly path?: string;
  /** Set where machines that do not share a `CODEX_HOME` use this store. It then holds each key's history too. */
  readonly keepsHistory?: boolean;
  /** Opens a session for one adapter. */
  open(): Promise<StoreSession>;
}

/** One owner's use of a store. Calls take effect in the order they are made. */
export interface StoreSession {
  /** Makes this session the key's owner. False if another live session is; a dead owner's keys are free at once. */
  claim(key: string): Promise<boolean>;
  /** Gives a key up, if this session owns it. */
  release(key: string): Promise<void>;
  get(kind: string, key: string, id: string): Promise<string | undefined>;
  /** The rows of one kind, for one key or all keys. A key's rows come oldest first. */
  list(kind: string, key?: string): Promise<Row[]>;
  /** The keys in a range that have rows of a kind, in order. */
  keys(kind: string, range: KeyRange): Promise<string[]>;
  count(kind: string, key: string): Promise<number>;
  /**
   * Applies all of the changes or none. When it resolves they survive the death of the process and, with `sync`, a
   * power cut too.
   */
  write(changes: readonly Change[], options?: { sync: boolean }): Promise<void>;
  /** Tells every session that listens, in any process, about a topic: up to 64 letters, digits and dashes. */
  notify?(topic: string): Promise<void>;
  /**
   * Hears each `notify` until the session closes. With no topic, the listener is told that it may have missed some.
   * A store that cannot push leaves out both methods, and is polled twice a second.
   */
  listen?(listener: (topic?: string) => void): Promise<void>;
  /**
   * For a session that can outlast its connection: hears of the keys that it owned and may have lost. From then on the
   * session refuses to write to or claim each of them, until it is told to `release` it.
   */
  onLost?(listener: (keys: string[]) => void): void;
  /** Releases every key of this session, which then refuses to write or claim. Harmless twice. */
  close(): Promise<void>;
}
