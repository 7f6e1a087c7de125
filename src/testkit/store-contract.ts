import assert from "node:assert/strict";
import type { Change, Store, StoreSession } from "../store/store.js";
import { deferred, within } from "../waiting.js";

/** One test of a store. `run` rejects if the store breaks the contract. */
export interface StoreCase {
  name: string;
  run(): Promise<void>;
}

/** The tests that every store must pass, for any test runner. `makeStore` gives a new, empty store for each. */
export function storeContract(makeStore: () => Store | Promise<Store>): StoreCase[] {
  return Object.entries(CASES).map(([name, check]) => ({
    name,
    async run() {
      const store = await makeStore();
      const sessions: StoreSession[] = [];
      const open = async () => {
        const session = await store.open();
        sessions.push(session);
        return session;
      };
      try {
        await check(await open(), open);
      } finally {
        await Promise.allSettled(sessions.map((session) => session.close()));
      }
    },
  }));
}

// Strings that databases tend to refuse, cut short, convert or take for one another.
const ODD = [
  ...["", " ", "a", "A", "a ", "a\0", "a\0b", "\0", "a\\u0000", "\ud800", "\udc00", "\ufffd", "\ufeffa", "😀"],
  ...["\u00e9", "e\u0301", "1", "01", "1.0", "null", "%", "_", "\\", "\n", "'; --", '"a"', "__proto__"],
  // Longer than an index entry may be in some databases, even when compressed.
  ...["x", "y"].map((end) => Array.from({ length: 3000 }, (_, n) => (n ** 3).toString(36)).join("") + end),
];

const CASES: Record<string, (session: StoreSession, open: () => Promise<StoreSession>) => Promise<void>> = {
  async "a new store is empty"(session) {
    assert.equal(await session.get("kind", "key", "a"), undefined);
    assert.deepEqual(await session.list("kind"), []);
    assert.deepEqual(await session.list("kind", "key"), []);
    assert.equal(await session.count("kind", "key"), 0);
  },
  async "rows are kept apart by kind, key and id"(session) {
    await session.write([put("a", "1"), put("b", "2"), put("a", "3", "other"), { ...put("a", "4"), kind: "other" }]);
    assert.equal(await session.get("kind", "key", "a"), "1");
    assert.equal(await session.get("other", "key", "a"), "4");
    assert.equal(await session.count("kind", "key"), 2);
    assert.deepEqual(await session.list("kind", "other"), [{ key: "other", id: "a", value: "3" }]);
    assert.deepEqual((await session.list("kind")).map(({ value }) => value).sort(), ["1", "2", "3"]);
  },
  async "rows come oldest first, and a replaced row keeps its place"(session) {
    await session.write([put("c"), put("x", "", "other"), put("a"), put("b")]);
    await session.write([put("c", "new")]);
    assert.deepEqual(await ids(session), ["c", "a", "b"]);
    assert.equal(await session.get("kind", "key", "c"), "new");
    const scanned = (await session.list("kind")).filter(({ key }) => key === "key");
    assert.deepEqual(scanned, await session.list("kind", "key"));
  },
  async "a row that is deleted and put again goes to the end"(session) {
    await session.write([put("a"), put("b"), put("c"), put("a", "", "other")]);
    await session.write([remove("a"), put("a"), remove("b"), remove("absent")]);
    assert.deepEqual(await ids(session), ["c", "a"]);
    assert.equal(await session.get("kind", "key", "b"), undefined);
    assert.equal(await session.count("kind", "other"), 1);
  },
  async "a trim keeps the newest rows of its own key and kind"(session) {
    await session.write([put("x", "", "other"), { ...put("x"), kind: "other" }, put("c"), put("b"), put("a")]);
    await session.write([put("c", "new"), trim(Number.POSITIVE_INFINITY), trim(4), trim(3)]);
    assert.deepEqual(await ids(session), ["c", "b", "a"]);
    await session.write([put("d"), trim(2)]);
    assert.deepEqual(await ids(session), ["a", "d"]);
    await session.write([trim(0)]);
    assert.deepEqual(await ids(session), []);
    assert.deepEqual([await session.count("kind", "other"), await session.count("other", "key")], [1, 1]);
  },
  async "any string may be a key, an id or a value"(session, open) {
    await session.write(ODD.flatMap((text) => [put(text, text), put("id", text, text)]));
    assert.deepEqual(await ids(session), ODD);
    const other = await open();
    for (const [index, text] of ODD.entries()) {
      assert.equal(await session.get("kind", "key", text), text);
      assert.deepEqual(await session.list("kind", text), [{ key: text, id: "id", value: text }]);
      assert.equal(await (index % 2 ? session : other).claim(text), true);
      assert.equal(await (index % 2 ? other : session).claim(text), false);
    }
  },
  async "keys gives a range in the order of code points"(session) {
    const keys = ["a", "a%", "a_", "ab", "a\u00e9", "a\ud800", "a\uffff", "a😀", "b"];
    await session.write([...keys.toReversed(), "A"].flatMap((key) => [put("1", "", key), put("2", "", key)]));
    await session.write([{ ...put("1", "", "aa"), kind: "other" }]);
    const range = (prefix: string, after: string, limit: number) => session.keys("kind", { prefix, after, limit });
    assert.deepEqual(await range("a", "", 100), keys.slice(0, -1));
    assert.deepEqual(await range("", "a_", 4), keys.slice(3, 7));
    assert.deepEqual(await range("a_", "", 100), ["a_"]);
  },
  async "a write that must be synced is applied like any other"(session, open) {
    await session.write([put("a", "1"), put("b", "2")], { sync: true });
    assert.deepEqual(await ids(await open()), ["a", "b"]);
  },
  async "notify, if it is there, reaches every session that listens, after the writes before it"(session, open) {
    assert.equal(typeof session.listen, typeof session.notify, "a store has both listen and notify, or neither");
    if (!session.notify) return;
    const readers = [session, await open()];
    const heard = readers.map(() => deferred<string[]>());
    for (const [index, reader] of readers.entries())
      await reader.listen?.((topic) => topic === "a-topic" && heard[index]?.resolve(ids(reader).catch(() => [])));
    await session.write([put("a")]);
    await session.notify("a-topic");
    const seen = Promise.all(heard.map(({ promise }) => promise));
    assert.ok(await within(seen, 30_000), "a listener did not hear the notice");
    assert.deepEqual(await seen, [["a"], ["a"]]);
  },
  async "a large value comes back whole"(session) {
    const value = "0123456789é".repeat(400_000);
    await session.write([put("a", value)]);
    assert.ok((await session.get("kind", "key", "a")) === value, "the value came back changed");
  },
  async "calls take effect in the order they are made"(session) {
    const reads = Array.from({ length: 20 }, (_, n) =>
      Promise.all([session.write([put("a", `${n}`)]), session.write([]), session.get("kind", "key", "a")]),
    );
    for (const [n, [, , value]] of (await Promise.all(reads)).entries()) assert.equal(value, `${n}`);
  },
  async "a write that fails changes nothing"(session) {
    await session.write([put("a", "old")]);
    const unreadable = Object.defineProperty(put("c"), "value", { get: () => assert.fail("an unreadable change") });
    await assert.rejects(async () => session.write([put("a", "new"), put("b"), unreadable]));
    assert.deepEqual(await session.list("kind", "key"), [{ key: "key", id: "a", value: "old" }]);
  },
  async "another session never sees half of a write"(session, open) {
    const reader = await open();
    for (let n = 0; n < 20; n++) {
      const [, seen] = await Promise.all([session.write([put(`a${n}`), put(`b${n}`)]), ids(reader)]);
      assert.equal(seen.length % 2, 0);
    }
    assert.equal(await reader.count("kind", "key"), 40);
  },
  async "rows outlast their session, with a write that was under way as it closed"(session, open) {
    await Promise.all([session.write([put("a", "kept")]), session.close()]);
    assert.equal(await (await open()).get("kind", "key", "a"), "kept");
  },
  async "a key has one owner, and only that one can release it"(session, open) {
    const other = await open();
    assert.deepEqual([await session.claim("key"), await session.claim("key")], [true, true]);
    await other.release("key");
    assert.deepEqual([await other.claim("key"), await other.claim("another")], [false, true]);
    await session.release("key");
    assert.deepEqual([await other.claim("key"), await session.claim("key")], [true, false]);
  },
  async "of sessions that claim a key at once, one gets it"(session, open) {
    const rivals = [session, ...(await Promise.all([open(), open(), open()]))];
    const claims = await Promise.all(rivals.map((rival) => rival.claim("key")));
    assert.equal(claims.filter(Boolean).length, 1);
  },
  async "closing frees that session's keys and no others, and is harmless twice"(session, open) {
    const [other, next] = [await open(), await open()];
    await Promise.all([session.claim("a"), session.claim("b"), other.claim("c")]);
    await session.close();
    assert.deepEqual([await next.claim("a"), await next.claim("b"), await next.claim("c")], [true, true, false]);
    await session.close();
    assert.equal(await other.claim("a"), false);
  },
  async "a closed session refuses to write or claim"(session, open) {
    await session.close();
    await assert.rejects(async () => session.write([put("a")]));
    await assert.rejects(async () => session.claim("key"));
    const next = await open();
    assert.deepEqual([await ids(next), await next.claim("key")], [[], true]);
  },
};

function put(id: string, value = "", key = "key"): Change {
  return { op: "put", kind: "kind", key, id, value };
}

function remove(id: string): Change {
  return { op: "delete", kind: "kind", key: "key", id };
}

function trim(keep: number): Change {
  return { op: "trim", kind: "kind", key: "key", keep };
}

async function ids(session: StoreSession): Promise<string[]> {
  return (await session.list("kind", "key")).map(({ id }) => id);
}
