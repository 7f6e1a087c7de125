import { open } from "node:fs/promises";
import { AdapterError } from "../../errors.js";
import { lockWaiter } from "../lock-wait.js";
import { firstKeys } from "../paging.js";
import type { Change, Row, StoreSession } from "../store.js";
import { BUSY_MS, CODE, codeOf, explain, transaction } from "./connection.js";
import { type Database, openDatabase } from "./database.js";
import { listenIn, notifyIn } from "./notices.js";
import { folderOf, holdPresence, isPresent, type Presence } from "./presence.js";
import type { Component } from "./schema.js";

/** The store's own tables. */
export const STORE: Component = {
  name: "store",
  migrations: [
    `CREATE TABLE records (
       position INTEGER PRIMARY KEY, kind ANY NOT NULL, key ANY NOT NULL, id ANY NOT NULL, value ANY NOT NULL,
       UNIQUE (kind, key, id)
     ) STRICT;
     CREATE INDEX records_in_order ON records (kind, key, position);
     CREATE TABLE owners (key ANY PRIMARY KEY, holder TEXT NOT NULL) STRICT, WITHOUT ROWID`,
  ],
};

/** How long after a write the log is synced, folded into the file and emptied. */
const FLUSH_MS = 1000;

/** A string as it is stored. */
type Cell = string | Uint8Array;

/** Opens the file at `path` for one owner. */
export async function openSession(path: string, scanBytes?: number): Promise<StoreSession> {
  const database = await openDatabase(path, [STORE], scanBytes);
  let presence: Presence | undefined;
  try {
    // A wait inside SQLite would stop the event loop.
    database.db.exec("PRAGMA busy_timeout = 0");
    presence = holdPresence(database.file);
    freeDeadOwnersKeys(database);
    return session(database, presence);
  } catch (error) {
    presence?.release();
    database.db.close();
    throw explain(error, path);
  }
}

function session(database: Database, presence: Presence): StoreSession {
  const { db, file } = database;
  const ofKey = "FROM records WHERE kind = ?1 AND key = ?2";
  const sql = {
    owner: db.prepare("SELECT holder FROM owners WHERE key = ?"),
    claim: db.prepare("INSERT OR REPLACE INTO owners VALUES (?, ?)"),
    release: db.prepare("DELETE FROM owners WHERE key = ? AND holder = ?"),
    get: db.prepare(`SELECT value ${ofKey} AND id = ?3`),
    list: db.prepare(`SELECT key, id, value ${ofKey} ORDER BY position`),
    scan: db.prepare("SELECT key, id, value FROM records WHERE kind = ? ORDER BY key, position"),
    // No UTF-8 has the byte ff, and blobs come after all text.
    keys: db.prepare(`SELECT DISTINCT key FROM records WHERE kind = ?1 AND key >= max(?2, ?3) AND key <> ?3
      AND key < CAST(?2 || x'ff' AS TEXT) ORDER BY key LIMIT ?4`),
    oddKeys: db.prepare("SELECT DISTINCT key FROM records WHERE kind = ? AND key >= x''"),
    count: db.prepare(`SELECT count(*) AS count ${ofKey}`),
    put: db.prepare(`INSERT INTO records (kind, key, id, value) VALUES (?, ?, ?, ?)
      ON CONFLICT (kind, key, id) DO UPDATE SET value = excluded.value`),
    delete: db.prepare(`DELETE ${ofKey} AND id = ?3`),
    trim: db.prepare(`DELETE ${ofKey} AND position <= (SELECT position ${ofKey} ORDER BY position DESC LIMIT ?3, 1)`),
  };
  let timer: NodeJS.Timeout | undefined;
  const listening: (() => void)[] = [];

  const flushSoon = (): void => {
    timer ??= setTimeout(() => {
      timer = undefined;
      if (!flush(database)) flushSoon();
    }, FLUSH_MS).unref();
  };

  const unlocked = lockWaiter<void>(
    (step) => step(),
    (error) => codeOf(error) === CODE.busy,
    BUSY_MS,
  );
  const use = <Value>(work: () => Value): Promise<Value> =>
    unlocked([file], () => {
      if (!db.isOpen) throw new AdapterError("Store", `this session of the store ${file} is closed. Open another`);
      return work();
    }).catch((error) => Promise.reject(explain(error, file)));

  const write = <Value>(work: () => Value): Promise<Value> =>
    use(() => {
      flushSoon();
      return transaction(db, "IMMEDIATE", work);
    });

  const apply = (change: Change): void => {
    const place = [toCell(change.kind), toCell(change.key)];
    if (change.op === "put") sql.put.run(...place, toCell(change.id), toCell(change.value));
    else if (change.op === "delete") sql.delete.run(...place, toCell(change.id));
    else sql.trim.run(...place, Math.min(change.keep, Number.MAX_SAFE_INTEGER));
  };

  return {
    claim: (key) =>
      write(() => {
        const holder: string | undefined = sql.owner.get(toCell(key))?.holder;
        if (holder === presence.id) return true;
        if (holder !== undefined && isPresent(file, holder)) return false;
        sql.claim.run(toCell(key), presence.id);
        return true;
      }),
    release: (key) => write(() => void sql.release.run(toCell(key), presence.id)),
    get: (kind, key, id) =>
      use(() => {
        const row = sql.get.get(toCell(kind), toCell(key), toCell(id));
        return row ? fromCell(row.value) : undefined;
      }),
    list: (kind, key) =>
      use(() => (key === undefined ? sql.scan.all(toCell(kind)) : sql.list.all(toCell(kind), toCell(key))).map(toRow)),
    keys: (kind, range) =>
      use(() => {
        const plain = sql.keys.all(toCell(kind), range.prefix, range.after, range.limit);
        return firstKeys(
          [...plain, ...sql.oddKeys.all(toCell(kind))].map(({ key }) => fromCell(key)),
          range,
        );
      }),
    count: (kind, key) => use(() => sql.count.get(toCell(kind), toCell(key)).count),
    write(changes, options) {
      const written = changes.length === 0 ? use(() => {}) : write(() => changes.forEach(apply));
      return options?.sync ? written.then(() => syncLog(file)) : written;
    },
    notify: (topic) => use(() => notifyIn(folderOf(file), topic)),
    listen: (listener) => use(() => void listening.push(listenIn(folderOf(file), listener))),
    async close() {
      if (!db.isOpen) return;
      clearTimeout(timer);
      for (const stop of listening) stop();
      presence.release();
      freeDeadOwnersKeys(database);
      flush(database);
      db.close();
    },
  };
}

/** The names with this prefix that live sessions of the store have claimed. Unlike a `claim`, it changes nothing. */
export function claimsIn({ db, file }: Database, prefix: string): string[] {
  if (!db.prepare("SELECT 1 FROM store.sqlite_schema WHERE name = 'owners'").get()) return [];
  const claims = db.prepare("SELECT key, holder FROM owners WHERE instr(key, ?) = 1").all(prefix);
  return claims.filter(({ holder }) => isPresent(file, holder)).map(({ key }) => key);
}

function freeDeadOwnersKeys({ db, file }: Database): void {
  try {
    for (const { holder } of db.prepare("SELECT DISTINCT holder FROM owners").all()) {
      if (!isPresent(file, holder)) db.prepare("DELETE FROM owners WHERE holder = ?").run(holder);
    }
  } catch {
    // Their keys are free either way, so a full disk need not stop anyone from opening or closing.
  }
}

/**
 * Puts every commit so far on the disk, without blocking the event loop as SQLite's own sync would. SQLite holds no
 * lock on the log file, so closing it here is safe. On macOS, Node also has the drive empty its cache.
 */
async function syncLog(file: string): Promise<void> {
  try {
    const log = await open(`${file}-wal`, "r+");
    await log.datasync().finally(() => log.close());
  } catch (error) {
    throw explain(error, file);
  }
}

/** Bounds what a power cut can lose, and how long deleted content stays in the log. False if it must be tried again. */
function flush({ db }: Database): boolean {
  try {
    return db.prepare("PRAGMA store.wal_checkpoint(TRUNCATE)").get().busy === 0;
  } catch {
    // The log still holds every commit, and the next write reports a disk that is full or failing.
    return false;
  }
}

// SQLite's text ends at a NUL and cannot hold a lone surrogate, so such strings go in as UTF-16 blobs.
function toCell(text: string): Cell {
  return text.isWellFormed() && !text.includes("\0") ? text : Buffer.from(text, "utf16le");
}

function fromCell(cell: Cell): string {
  return typeof cell === "string" ? cell : Buffer.from(cell).toString("utf16le");
}

function toRow({ key, id, value }: Record<keyof Row, Cell>): Row {
  return { key: fromCell(key), id: fromCell(id), value: fromCell(value) };
}
