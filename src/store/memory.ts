import { AdapterError } from "../errors.js";
import { firstKeys } from "./paging.js";
import type { Change, Row, Store, StoreSession } from "./store.js";

/** A store that lasts as long as the process. Adapters that are given the same one share its conversations. */
export function memoryStore(): Store {
  const kinds = new Map<string, Map<string, Map<string, string>>>();
  const owners = new Map<string, StoreSession>();
  const listeners = new Map<(topic: string) => void, StoreSession>();

  const apply = (change: Change): void => {
    const keys = kinds.get(change.kind) ?? new Map<string, Map<string, string>>();
    const rows = keys.get(change.key) ?? new Map<string, string>();
    // JSON.stringify leaves a string in pieces, which take half as much again. Measuring it joins them.
    if (change.op === "put" && change.id === "") Buffer.byteLength(change.value);
    if (change.op === "put") rows.set(change.id, change.value);
    else if (change.op === "delete") rows.delete(change.id);
    else for (const id of rows.keys()) if (rows.size <= change.keep || !rows.delete(id)) break;
    if (rows.size > 0) keys.set(change.key, rows);
    else keys.delete(change.key);
    kinds.set(change.kind, keys);
  };

  const list = (kind: string, key: string): Row[] =>
    Array.from(kinds.get(kind)?.get(key) ?? [], ([id, value]) => ({ key, id, value }));

  return {
    async open() {
      let closed = false;
      const requireOpen = (): void => {
        if (closed) throw new AdapterError("Store", "this session of the store is closed. Open another");
      };
      const session: StoreSession = {
        async claim(key) {
          requireOpen();
          if (!owners.has(key)) owners.set(key, session);
          return owners.get(key) === session;
        },
        async release(key) {
          if (owners.get(key) === session) owners.delete(key);
        },
        get: async (kind, key, id) => kinds.get(kind)?.get(key)?.get(id),
        list: async (kind, key) =>
          key === undefined
            ? [...(kinds.get(kind)?.keys() ?? [])].flatMap((each) => list(kind, each))
            : list(kind, key),
        keys: async (kind, range) => firstKeys(kinds.get(kind)?.keys() ?? [], range),
        count: async (kind, key) => kinds.get(kind)?.get(key)?.size ?? 0,
        async write(changes) {
          requireOpen();
          // Copied first, so that a change that cannot be read fails before any is applied.
          changes.map((change) => ({ ...change })).forEach(apply);
        },
        async notify(topic) {
          for (const listener of listeners.keys()) listener(topic);
        },
        listen: async (listener) => void listeners.set(listener, session),
        async close() {
          closed = true;
          for (const [listener, its] of listeners) if (its === session) listeners.delete(listener);
          for (const [key, owner] of owners) if (owner === session) owners.delete(key);
        },
      };
      return session;
    },
  };
}
