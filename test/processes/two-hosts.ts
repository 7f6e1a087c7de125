import { join } from "node:path";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { open, startCodex } from "../support/open.js";
import { otherHost } from "../support/other-host.js";
import { scratch } from "../support/scratch.js";

/**
 * Two processes on one SQLite store and one home: `here` is this one's adapter, and `there` calls a method of the
 * other's. `options` is a function of a `state`, as the other process makes its own.
 */
export async function twoHosts(script, options = (_state) => ({}), plain = {}) {
  const codex = await startCodex(script);
  const given = {
    path: join(scratch(), "store.sqlite"),
    plain: { ...codex.options, ...plain },
    options: String(options),
  };
  const other = otherHost();
  const state = {};
  const [here] = await Promise.all([
    open({ ...given.plain, ...options(state), store: sqliteStore(given.path) }),
    other.run(async ({ Adapter, sqliteStore, state }, { path, plain, options }) => {
      const own = new Function(`return ${options}`)()(state);
      state.adapter = await Adapter.open({ ...plain, ...own, store: sqliteStore(path) });
    }, given),
  ]);
  const there = (method, ...args) =>
    other.run(({ state }, [method, args]) => state.adapter[method](...args), [method, args]);
  /** Starts a turn there, and gives the promise of its result. */
  const startThere = async (...args) => {
    await other.run(async ({ state }, args) => {
      state.turn = await state.adapter.startTurn(...args);
    }, args);
    const result = other.run(({ state }) => state.turn.result());
    result.catch(() => {});
    return { result };
  };
  return { here, there, startThere, other, state, model: codex.model, path: given.path };
}
